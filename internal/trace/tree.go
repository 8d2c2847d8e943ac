package trace

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
)

const (
	treeName = "tree"
	// mostFolders bounds the room that a hostile list of names can take.
	mostFolders = 20000
)

// Tree is a pack's attachments under the names by which debuggers look for them.
// It is a subfolder of the unpacked copy that holds only links, and is made when first needed.
type Tree struct {
	// Debug is a folder of debug files, as /usr/lib/debug is, and Sources stands for the root. Either may be "".
	Debug, Sources string
	// Moved lists the paths that debuggers should look for under Sources. None needs more than double quotes in a command.
	Moved []string

	dir string
}

// Tree lays out the attachments. Whatever cannot be laid out is left for the debugger to miss.
func (t *Trace) Tree() Tree {
	a, tree := t.Attachments(), Tree{dir: filepath.Join(t.Dir, treeName)}
	// A folder that we did not unpack may hold anything under that name.
	if !isUnpacked(t.Dir) || !quotable(t.Dir) || !exists(tree.dir) && t.plant(a, tree.dir) != nil {
		return Tree{}
	}
	if len(a.Debug) > 0 {
		tree.Debug = filepath.Join(tree.dir, "debug")
	}
	if len(a.Sources) > 0 {
		tree.Sources, tree.Moved = filepath.Join(tree.dir, "sources"), a.moved()
	}
	return tree
}

// File returns a path by the given base name to one of the trace's files, with its debug file beside it, or "" if it has none.
func (tree Tree) File(id FileID, name string) string {
	dir := filepath.Join(tree.dir, "files", string(id))
	if tree.dir == "" || !id.valid() || !exists(dir) {
		return ""
	}
	path := filepath.Join(dir, filepath.Base(name))
	if err := os.Link(filepath.Join(filepath.Dir(tree.dir), string(id)), path); err != nil && !errors.Is(err, fs.ErrExist) {
		return ""
	}
	return path
}

func quotable(path string) bool {
	return !strings.ContainsFunc(path, func(r rune) bool { return !unicode.IsPrint(r) || strings.ContainsRune("\"\\`", r) })
}

// moved returns the fewest folders that hold all the sources and no more than they must.
func (a *Attachments) moved() []string {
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
			if path = filepath.Dir(path); paths[path] {
				return true
			}
		}
		return false
	})
}

// planter makes a tree. Every name is taken as rooted, so that none leads out of it.
type planter struct {
	*Trace
	top     string
	folders map[string]bool
}

func (t *Trace) plant(a *Attachments, dir string) error {
	top, err := os.MkdirTemp(t.Dir, tempPrefix)
	if err != nil {
		return err
	}
	defer os.RemoveAll(top) //nolint:errcheck // gone, if all went well
	p := planter{t, top, map[string]bool{top: true}}
	for _, d := range a.Debug {
		// GDB runs the scripts that it finds in a folder of debug files, or inside the files there.
		// So no script's name is allowed, and the links are symbolic: it judges those by where they lead.
		if ext := filepath.Ext(d.Path); ext == ".debug" || ext == ".dwo" {
			p.link(symlinkUp, d.File, p.at("debug", d.Path))
		}
		if d.For.valid() && d.Link != "" {
			p.link(os.Link, d.File, p.at(filepath.Join("files", string(d.For)), filepath.Base(d.Link)))
		}
	}
	for name, id := range a.Sources {
		p.link(os.Link, id, p.at("sources", name))
	}
	for _, name := range a.Folders {
		p.makeFolder(p.at("sources", name))
	}
	if err := os.Rename(top, dir); !exists(dir) {
		return err
	}
	return nil
}

func (p planter) at(part, name string) string {
	return filepath.Join(p.top, part, filepath.Clean("/"+name))
}

func (p planter) makeFolder(dir string) bool {
	if !p.folders[dir] && len(dir) < 4096 && p.makeFolder(filepath.Dir(dir)) && len(p.folders) < mostFolders && os.Mkdir(dir, 0o700) == nil {
		p.folders[dir] = true
	}
	return p.folders[dir]
}

func (p planter) link(link func(from, to string) error, id FileID, to string) {
	if from, err := p.Path(id); err == nil && p.makeFolder(filepath.Dir(to)) {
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
