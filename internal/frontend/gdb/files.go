package gdb

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/blob"
	"github.com/reprise-dev/reprise/internal/trace/store"
)

// Files gives debuggers local paths that hold the recorded contents of files.
// The original path serves while it does, so that debug files and scripts are
// found beside it. Otherwise a link of the same name leads into the trace.
type Files struct {
	// Disposable gives programs by their paths in the trace, with no link. Delve
	// kills its server, which would leave the links behind.
	Disposable bool

	trace   *trace.Trace
	tree    store.Tree
	dir     *tempDir // made when first needed
	paths   map[trace.FileID]string
	given   map[string]trace.FileID
	library *source.Library
}

// NewFiles prepares to name a session's files.
func NewFiles(s *session.Session) *Files {
	return &Files{trace: s.Trace, tree: store.TreeOf(s.Trace), library: s.Library, paths: map[trace.FileID]string{}, given: map[string]trace.FileID{}}
}

// Close removes the links.
func (f *Files) Close() {
	if f.dir != nil {
		f.dir.Close()
	}
}

// Executable returns a path to an address space's program.
func (f *Files) Executable(s *trace.Space) string {
	if path := f.tree.File(s.File, s.Exe); path != "" {
		f.given[path] = s.File
		return path
	}
	if path, err := f.trace.Path(s.File); err == nil && f.Disposable && !f.library.File(s.File, s.Exe).HasSection(".gnu_debuglink") {
		f.given[path] = s.File
		return path
	}
	return f.Path(s.File, s.Exe)
}

// Path returns a path to a file that was recorded under any of the given names.
func (f *Files) Path(id trace.FileID, names ...string) string {
	if path, ok := f.paths[id]; ok {
		return path
	}
	path, err := f.trace.Path(id)
	if err != nil {
		return ""
	}
	file := f.library.File(id, names[0])
	// The user's own files may be rebuilt while the debugger is open, which then reads them again.
	stable := func(name string) bool { return system(name) || file.HasSection(".gnu_debuglink") || hasScript(name) }
	original, packed := slices.IndexFunc(names, func(name string) bool { return stable(name) && f.unchanged(id, name) }), f.tree.File(id, names[0])
	// Scripts such as pretty-printers go by the original path, and GDB finds the system's debug files by build ID.
	if original >= 0 && (packed == "" || system(names[original]) && file.HasSection(".note.gnu.build-id")) {
		path = names[original]
	} else if packed != "" {
		path = packed
	} else if link, err := f.tempPath(string(id[:8]), filepath.Base(names[0])); err == nil && os.Symlink(path, link) == nil {
		path = link
	}
	f.paths[id], f.given[path] = path, id
	return path
}

func system(path string) bool {
	return strings.HasPrefix(path, "/usr/") || strings.HasPrefix(path, "/lib")
}

// hasScript reports whether GDB would auto-load a script for a file, which it finds by the file's real path.
func hasScript(path string) bool {
	path, err := filepath.EvalSymlinks(path)
	for _, folder := range []string{"", "/usr/share/gdb/auto-load", "/usr/lib/debug"} {
		for _, suffix := range []string{"-gdb.py", "-gdb.gdb", "-gdb.scm"} {
			if err == nil && unix.Access(folder+path+suffix, unix.F_OK) == nil {
				return true
			}
		}
	}
	return false
}

func (f *Files) tempPath(folder, name string) (path string, err error) {
	if f.dir == nil {
		f.dir, err = newTempDir()
		if err != nil {
			return "", err
		}
	}
	return filepath.Join(f.dir.path, folder, name), os.MkdirAll(filepath.Join(f.dir.path, folder), 0o700)
}

// unchanged reports whether name still holds the recorded contents.
func (f *Files) unchanged(id trace.FileID, name string) bool {
	path, pathErr := f.trace.Path(id)
	then, thenErr := os.Stat(path)
	now, nowErr := os.Stat(name)
	return errors.Join(pathErr, thenErr, nowErr) == nil && filepath.IsAbs(name) && now.Mode().IsRegular() &&
		now.Size() == then.Size() && blob.Check(name, id, "") == nil
}

// loadersUnchanged reports whether p's programs still have their dynamic loaders,
// which GDB opens by the name in the executable and not by one that we give.
func (f *Files) loadersUnchanged(p *trace.Process) bool {
	for _, id := range p.Spaces {
		s := f.trace.Space(id)
		for hops := len(f.trace.Spaces); s != nil && s.Forked && s.First >= f.trace.First && hops > 0; hops-- {
			s = f.trace.Space(s.Parent)
		}
		if s == nil {
			continue
		}
		for _, op := range f.trace.FirstOps(s.ID) {
			if op.Kind == trace.OpMap && op.File != "" && op.File != s.File && op.Offset == 0 && filepath.IsAbs(op.Name) && !f.unchanged(op.File, op.Name) {
				return false
			}
		}
	}
	return true
}
