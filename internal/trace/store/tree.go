package store

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/blob"
)

const (
	treeName = "tree"
	// relativeBase is deep, to leave room for names that begin with "..".
	relativeBase = "/.relative/_/_/_/_/_/_/_"
	// maxFolders bounds the room that a hostile list of names can take.
	maxFolders = 20000
)

// Tree is a pack's attachments under the names by which debuggers look for them.
// It is a subfolder of the unpacked copy that holds only links, and is made when first needed.
type Tree struct {
	// Debug is a folder of debug files, as /usr/lib/debug is. It is "" if there are none.
	Debug string
	// Sources stands for the root, and Relative for the folder that relative names start from. Both are "" without sources.
	Sources, Relative string
	// Moved lists the paths that debuggers should look for under Sources. None needs more than double quotes in a command.
	Moved []string

	dir   string
	debug []trace.DebugFile
}

// TreeOf lays out the attachments. Whatever cannot be laid out is left for the debugger to miss.
func TreeOf(t *trace.Trace) Tree {
	a, tree := t.Attachments(), Tree{dir: filepath.Join(t.Dir, treeName)}
	// A folder that we did not unpack may hold anything under that name.
	if !isUnpacked(t.Dir) || !quotable(t.Dir) || !exists(tree.dir) && buildTree(t, a, tree.dir) != nil {
		return Tree{}
	}
	if len(a.Debug) > 0 {
		tree.Debug, tree.debug = filepath.Join(tree.dir, "debug"), a.Debug
	}
	if len(a.Sources) > 0 {
		tree.Sources, tree.Moved = filepath.Join(tree.dir, "sources"), sourceFolders(a)
		tree.Relative = tree.Sources + relativeBase
	}
	return tree
}

// File returns a path by the given base name to one of the trace's files, with its debug file beside it, or "" if it has none.
func (tree Tree) File(id trace.FileID, name string) string {
	dir := filepath.Join(tree.dir, "files", string(id))
	if tree.dir == "" || !id.Valid() || !exists(dir) {
		return ""
	}
	path := filepath.Join(dir, filepath.Base(name))
	if err := os.Link(filepath.Join(filepath.Dir(tree.dir), string(id)), path); err != nil && !errors.Is(err, fs.ErrExist) {
		return ""
	}
	return path
}

// Beside returns the debug file that lies at path, beside one that File gave, or "".
func (tree Tree) Beside(path string) trace.FileID {
	for _, d := range tree.debug {
		if path == filepath.Join(tree.dir, "files", string(d.For), filepath.Base(d.Link)) {
			return d.File
		}
	}
	return ""
}

func quotable(path string) bool {
	return !strings.ContainsFunc(path, func(r rune) bool { return !unicode.IsPrint(r) || strings.ContainsRune("\"\\`", r) })
}

// sourceFolders returns the fewest folders that hold all the sources and no more than they must.
func sourceFolders(a *trace.Attachments) []string {
	paths := map[string]bool{}
	for name := range a.Sources {
		if dir := filepath.Dir(name); dir != "/" {
			name = dir
		}
		paths[name] = true
	}
	for _, dir := range a.Folders {
		paths[filepath.Clean(dir)] = true
	}
	maps.DeleteFunc(paths, func(path string, _ bool) bool {
		return !filepath.IsAbs(path) || path == "/" || path != filepath.Clean(path) || !quotable(path)
	})
	return slices.DeleteFunc(slices.Sorted(maps.Keys(paths)), func(path string) bool {
		for path != "/" {
			path = filepath.Dir(path)
			if paths[path] {
				return true
			}
		}
		return false
	})
}

// treeBuilder makes a tree. Every name is taken as rooted, so that none leads out of it.
type treeBuilder struct {
	*trace.Trace
	top     string
	folders map[string]bool
}

func buildTree(t *trace.Trace, a *trace.Attachments, dir string) error {
	top, err := os.MkdirTemp(t.Dir, blob.TempPrefix)
	if err != nil {
		return err
	}
	defer os.RemoveAll(top) //nolint:errcheck // gone, if all went well
	b := treeBuilder{t, top, map[string]bool{top: true}}
	for _, d := range a.Debug {
		// GDB runs the scripts that it finds in a folder of debug files, or inside the files there.
		// So no script's name is allowed, and the links are symbolic: it judges those by where they lead.
		if ext := filepath.Ext(d.Path); ext == ".debug" || ext == ".dwo" || ext == ".dwp" {
			b.link(symlinkUp, d.File, b.at("debug", d.Path))
		}
		if d.For.Valid() && d.Link != "" {
			b.link(os.Link, d.File, b.at(filepath.Join("files", string(d.For)), filepath.Base(d.Link)))
		}
	}
	for name, id := range a.Sources {
		b.link(os.Link, id, b.source(name))
	}
	for _, name := range a.Folders {
		b.makeFolder(b.source(name))
	}
	b.makeFolder(b.source("."))
	if err := os.Rename(top, dir); !exists(dir) {
		return err
	}
	return nil
}

func (b treeBuilder) at(part, name string) string {
	return filepath.Join(b.top, part, filepath.Clean("/"+name))
}

func (b treeBuilder) source(name string) string {
	if !filepath.IsAbs(name) {
		name = filepath.Join(relativeBase, name)
	}
	return b.at("sources", name)
}

func (b treeBuilder) makeFolder(dir string) bool {
	if !b.folders[dir] && len(dir) < 4096 && b.makeFolder(filepath.Dir(dir)) && len(b.folders) < maxFolders && os.Mkdir(dir, 0o700) == nil {
		b.folders[dir] = true
	}
	return b.folders[dir]
}

func (b treeBuilder) link(link func(from, to string) error, id trace.FileID, to string) {
	if from, err := b.Path(id); err == nil && b.makeFolder(filepath.Dir(to)) {
		_ = link(from, to)
	}
}

// symlinkUp makes a link that stays right when the trace is moved.
func symlinkUp(from, to string) error {
	target, err := filepath.Rel(filepath.Dir(to), from)
	if err != nil {
		return err
	}
	return os.Symlink(target, to)
}
