package trace

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

const (
	latestName  = "latest-trace"
	maxBaseName = 200 // leaves room for a number under NAME_MAX
)

// Root is the folder that holds traces by default. It may not exist yet.
func Root() string {
	if dir := cmp.Or(os.Getenv("REPRISE_TRACE_DIR"), os.Getenv("_RR_TRACE_DIR")); dir != "" {
		return dir
	}
	// The XDG specification says to ignore a relative path.
	if dir := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "reprise")
	}
	if home := os.Getenv("HOME"); home != "" {
		return filepath.Join(home, ".local", "share", "reprise")
	}
	return homelessRoot()
}

func homelessRoot() string {
	return filepath.Join(os.TempDir(), fmt.Sprintf("reprise-%d", os.Geteuid()))
}

// CreateIn makes a trace in Root, named for the program, and makes it the latest.
func CreateIn(program string, h Header) (*Writer, error) {
	root := Root()
	if err := os.MkdirAll(root, 0o700); err != nil {
		return nil, createError(err)
	}
	if root == homelessRoot() && !private(root) {
		return nil, createError(fmt.Errorf("%s is open to other users", root))
	}
	for n := 0; ; n++ {
		w, err := Create(filepath.Join(root, traceName(program, n)), h)
		if errors.Is(err, fs.ErrExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		// A recording is still worth having where the link cannot be made.
		w.name, w.previous = baseName(program), latest(root)
		w.linked = setLatest(root, filepath.Base(w.dir)) == nil
		return w, nil
	}
}

// latest returns the target of root's latest-trace link, or "".
func latest(root string) string {
	target, _ := os.Readlink(filepath.Join(root, latestName))
	return target
}

// setLatest replaces the link atomically, or removes it if name is empty.
func setLatest(root, name string) error {
	link := filepath.Join(root, latestName)
	if info, err := os.Lstat(link); err == nil && info.Mode()&fs.ModeSymlink == 0 {
		return fmt.Errorf("%s is not a symbolic link", link)
	}
	if name == "" {
		return os.Remove(link)
	}
	temp := tempName(root)
	if err := os.Symlink(name, temp); err != nil {
		return err
	}
	err := os.Rename(temp, link)
	if err != nil {
		_ = os.Remove(temp)
	}
	return err
}

// Find returns the real, absolute path of the trace that a user named. An
// empty name means the latest; a bare name is tried here, then in Root.
func Find(name string) (string, error) {
	path := name
	inRoot := filepath.Join(Root(), cmp.Or(name, latestName))
	switch {
	case name == "":
		if path = inRoot; !exists(path) {
			return "", &Error{path, "there is no latest trace", `name a trace, or make one with "reprise record"`}
		}
	case strings.Contains(name, "/") || name == "." || name == "..":
	case !hasEvents(name) && exists(inRoot):
		path = inRoot
	}
	abs, err := filepath.Abs(path)
	if err == nil {
		abs, err = filepath.EvalSymlinks(abs)
	}
	if err != nil {
		return "", openError(path, err)
	}
	return abs, nil
}

func hasEvents(dir string) bool { return exists(filepath.Join(dir, eventsName)) }

// List returns the paths of the folders in root that look like traces, sorted by name.
func List(root string) ([]string, error) {
	entries, err := os.ReadDir(root)
	var dirs []string
	for _, e := range entries {
		if dir := filepath.Join(root, e.Name()); e.IsDir() && ours(dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs, err
}

// Adopt moves a finished trace to dir, which must not exist. If dir is empty,
// the trace is named for the program in Root, and becomes the latest.
func Adopt(from, dir, program string) (string, error) {
	// An empty folder claims the name, and is the only kind that a rename replaces.
	move := func(to string) error {
		if err := os.Mkdir(to, 0o700); err != nil {
			return err
		}
		err := syscall.Rename(from, to)
		if err != nil {
			_ = os.Remove(to)
		}
		return err
	}
	if dir != "" {
		return dir, move(dir)
	}
	for n := 0; ; n++ {
		dir = filepath.Join(Root(), traceName(program, n))
		if err := move(dir); !errors.Is(err, fs.ErrExist) {
			if err == nil {
				_ = setLatest(Root(), filepath.Base(dir)) // the trace is worth having without the link
			}
			return dir, err
		}
	}
}

func baseName(program string) string {
	base := filepath.Base(program)
	return base[:min(len(base), maxBaseName)]
}

func traceName(program string, n int) string { return fmt.Sprintf("%s-%d", baseName(program), n) }
