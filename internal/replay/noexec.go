package replay

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/trace"
)

// Hardened machines limit where code may come from: by mounting /tmp or /home noexec, and by vm.memfd_noexec.

// memoryCopies holds files of traces on noexec mounts, for all hosts. An ID names the contents.
var memoryCopies = struct {
	sync.Mutex
	files map[trace.FileID]*os.File
}{files: map[trace.FileID]*os.File{}}

// copyPrefix makes the ID the last part of a copy's name in /proc/pid/maps, as it is of the file's.
const copyPrefix = "reprise-copy/"

// mappable returns a path to a trace's file that can be mapped for execution, as any mapping may be asked to later.
func mappable(path string, id trace.FileID) (string, error) {
	var fs unix.Statfs_t
	if unix.Statfs(path, &fs) != nil || fs.Flags&unix.ST_NOEXEC == 0 {
		return path, nil //nolint:nilerr // opening it says more
	}
	memoryCopies.Lock()
	defer memoryCopies.Unlock()
	if memoryCopies.files[id] == nil {
		from, err := os.Open(path)
		if err != nil {
			return "", err
		}
		defer from.Close() //nolint:errcheck // read-only
		to, err := newMemfd(copyPrefix + string(id))
		if err != nil {
			return "", err
		}
		if err := copyData(to, from); err != nil {
			_ = to.Close()
			return "", fmt.Errorf("cannot copy %s from its noexec mount into memory: %w; move the trace to another mount", path, err)
		}
		memoryCopies.files[id] = to
	}
	return objectPath(memoryCopies.files[id]), nil
}

// executableFile returns a file with no name that holds program, and that exec accepts.
func executableFile(program []byte) (*os.File, error) {
	fd, err := unix.MemfdCreate("reprise", unix.MFD_CLOEXEC|unix.MFD_EXEC)
	if errors.Is(err, unix.EINVAL) { // before Linux 6.3, every memfd is executable
		fd, err = unix.MemfdCreate("reprise", unix.MFD_CLOEXEC)
	}
	if err != nil {
		return temporaryExecutable(program)
	}
	file := os.NewFile(uintptr(fd), "reprise")
	if _, err := file.Write(program); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

func temporaryExecutable(program []byte) (*os.File, error) {
	const explanation = "vm.memfd_noexec or a filter forbids executable memfds, and %s cannot hold a program either: %w; set TMPDIR to a folder that can"
	// Another host's child, forked meanwhile, would hold the file open for writing, and exec would refuse it.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	file, err := os.CreateTemp("", "reprise-")
	if err != nil {
		return nil, fmt.Errorf(explanation, os.TempDir(), err)
	}
	defer os.Remove(file.Name()) //nolint:errcheck // a few kilobytes
	_, err = file.Write(program)
	if err = cmp.Or(err, file.Chmod(0o700), file.Close(), unix.Access(file.Name(), unix.X_OK)); err != nil {
		return nil, fmt.Errorf(explanation, os.TempDir(), err)
	}
	return os.Open(file.Name())
}
