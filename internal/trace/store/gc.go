package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Unpacked copies and the work of a hunt are scratch folders: a process holds a shared
// lock on each that it uses, and any process may remove those that nobody holds.

const (
	scratchPrefix = ".hunt"
	// sweptSuffix renames a folder before removal. It is a digit, so that if the removal is cut short, the next one still matches the name.
	sweptSuffix = "0"
)

// lockFolder returns a descriptor that holds a lock on what is at dir now, or -1.
func lockFolder(dir string, how int) int {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1
	}
	// On a file system without locks, the folder counts as nobody's.
	var locked, named unix.Stat_t
	if unix.Flock(fd, how) == unix.EWOULDBLOCK || unix.Fstat(fd, &locked) != nil || unix.Lstat(dir, &named) != nil || locked.Ino != named.Ino {
		_ = unix.Close(fd)
		return -1
	}
	return fd
}

// hold locks dir against removal for as long as this process lives, and reports whether it exists.
func hold(dir string) bool { return lockFolder(dir, unix.LOCK_SH) >= 0 }

func holdNew(parent, prefix string) (string, error) {
	for {
		dir, err := os.MkdirTemp(parent, prefix)
		if err != nil || hold(dir) {
			return dir, err
		}
		if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) { // otherwise another process has just removed it
			return "", &fs.PathError{Op: "open", Path: dir, Err: unix.EACCES}
		}
	}
}

// Scratch makes a folder in parent for traces that may not be kept. If this process
// dies before it has removed the folder, the next Scratch there or Collect does.
func Scratch(parent string) (string, error) {
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return "", err
	}
	sweepScratch(parent)
	return holdNew(parent, scratchPrefix)
}

func sweepScratch(parent string) (freed int64) {
	entries, _ := os.ReadDir(parent)
	for _, e := range entries {
		dir := filepath.Join(parent, e.Name())
		if number, ok := strings.CutPrefix(e.Name(), scratchPrefix); ok && number != "" && strings.Trim(number, "0123456789") == "" && isPrivate(dir) {
			freed += sweep(dir)
		}
	}
	return freed
}

// sweep removes dir unless a process holds it, and returns the bytes that this freed.
func sweep(dir string) (freed int64) {
	fd := lockFolder(dir, unix.LOCK_EX|unix.LOCK_NB)
	if fd < 0 {
		return 0
	}
	defer unix.Close(fd) //nolint:errcheck // read-only
	// Half a copy must not pass for a whole one.
	if aside := dir + sweptSuffix; os.Rename(dir, aside) == nil {
		dir = aside
	}
	_ = filepath.WalkDir(dir, func(path string, e fs.DirEntry, err error) error {
		if err == nil && e.Type().IsRegular() {
			freed += removeFile(path)
		}
		return nil
	})
	_ = os.RemoveAll(dir) // what remains is tried again by the next sweep
	return freed
}

// removeFile returns the bytes that removing a file freed.
func removeFile(path string) int64 {
	var st unix.Stat_t
	if unix.Lstat(path, &st) != nil || os.Remove(path) != nil || st.Nlink > 1 {
		return 0
	}
	return st.Blocks * 512
}

// Collect frees all that no trace and no running reprise uses, and returns how many bytes that was.
func Collect() int64 {
	freed := sweepScratch(Root()) + sweepAnswers()
	for _, home := range unpackDirs() {
		if isPrivate(home) {
			freed += sweepCopies(home, 0)
		}
	}
	return freed + Prune()
}

// Prune frees the cached files that no trace links to, and returns how many bytes that was.
func Prune() (freed int64) {
	for _, cache := range existingCaches() {
		for path := range cache.Unused {
			freed += removeFile(path)
		}
	}
	return freed
}
