// Package store manages the folders that hold traces: naming, finding and listing them, packs,
// removal and garbage collection. It never removes a folder that reprise did not make.
package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/blob"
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
	return fallbackRoot()
}

func fallbackRoot() string { return inTempDir("reprise") }

// inTempDir is the path of a folder of this user's, for when there is no better place.
func inTempDir(name string) string {
	return filepath.Join(os.TempDir(), fmt.Sprintf("%s-%d", name, os.Geteuid()))
}

// isPrivate reports whether dir is a real folder that no other user can have written in.
func isPrivate(dir string) bool {
	var st unix.Stat_t
	return unix.Lstat(dir, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFDIR &&
		int(st.Uid) == os.Geteuid() && st.Mode&0o077 == 0
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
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
	temp := blob.TempName(root)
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
		path = inRoot
		if !exists(path) {
			return "", &trace.Error{Dir: path, Cause: "there is no latest trace", Remedy: `name a trace, or make one with "reprise record"`}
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
		return "", trace.OpenError(path, err)
	}
	return abs, nil
}

// Open opens the trace or pack that a user named, as Find understands names. For announce, see Unpack.
func Open(name string, announce func(bytes uint64)) (*trace.Trace, error) {
	dir, err := Find(name)
	if err == nil {
		dir, err = Unpack(dir, announce)
	}
	if err != nil {
		return nil, err
	}
	t, err := trace.Open(dir)
	if err == nil {
		t.Cache = cmp.Or(existingCaches()...)
	}
	return t, err
}

func hasEvents(dir string) bool { return exists(filepath.Join(dir, trace.EventsName)) }

// List returns the paths of the folders in root that look like traces, sorted by name.
func List(root string) ([]string, error) {
	entries, err := os.ReadDir(root)
	var dirs []string
	for _, e := range entries {
		if dir := filepath.Join(root, e.Name()); e.IsDir() && trace.IsTrace(dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs, err
}

// CompareNames puts make-9 before make-10.
func CompareNames(a, b string) int {
	const digits = "0123456789"
	return cmp.Or(cmp.Compare(strings.TrimRight(a, digits), strings.TrimRight(b, digits)),
		cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
}

// Size is that of a pack, or of the files in a trace's folder less their holes.
func Size(path string) (size int64) {
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
		return info.Size()
	}
	for _, st := range statFiles(path) {
		size += min(st.Size, st.Blocks*512)
	}
	return size
}

func statFiles(dir string) (stats []unix.Stat_t) {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		var st unix.Stat_t
		if unix.Lstat(filepath.Join(dir, e.Name()), &st) == nil {
			stats = append(stats, st)
		}
	}
	return stats
}

// Move moves a finished trace to dir, which must not exist.
func Move(from, dir string) error {
	// An empty folder claims the name, and is the only kind that a rename replaces.
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	err := unix.Rename(from, dir)
	if err != nil {
		_ = os.Remove(dir)
	}
	return err
}

// Adopt moves a finished trace into Root, names it for the program, and makes it the latest.
func Adopt(from, program string) (string, error) { return moveNumbered(from, Root(), program, true) }

func moveNumbered(from, root, name string, makeLatest bool) (string, error) {
	dir, err := firstFree(root, name, func(dir string) error { return Move(from, dir) })
	if err == nil && makeLatest {
		_ = setLatest(root, filepath.Base(dir)) // the trace is worth having without the link
	}
	return dir, err
}

// firstFree calls create with NAME-0, NAME-1 and so on in root, until it reaches one that does not exist.
func firstFree(root, name string, create func(dir string) error) (string, error) {
	for n := 0; ; n++ {
		dir := filepath.Join(root, fmt.Sprintf("%s-%d", baseName(name), n))
		if err := create(dir); !errors.Is(err, fs.ErrExist) {
			return dir, err
		}
	}
}

func baseName(program string) string {
	base := filepath.Base(program)
	return base[:min(len(base), maxBaseName)]
}
