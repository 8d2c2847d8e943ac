package tracee

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Without CAP_SYS_PTRACE, which root lacks in a default Docker container, even a tracer may look at a process only
// if it has that process's user and group. So when a tracee has dropped ours, one thread of ours takes its ids for
// the length of one operation. Every look into a tracee's /proc folder has to go through this file.

// ErrLockedOut means that not even a tracee's own ids let us look at it.
var ErrLockedOut = errors.New("without CAP_SYS_PTRACE reprise cannot look at a process whose real, effective and saved ids differ, " +
	"or whose program it may not read; in a container, use --cap-add=SYS_PTRACE")

// borrower holds the ids and capabilities that we go back to.
type borrower struct {
	uid, gid int
	header   unix.CapUserHeader
	caps     [2]unix.CapUserData
}

// ourselves is nil if we have no need to borrow ids, or no right to.
var ourselves = sync.OnceValue(func() *borrower {
	b := &borrower{uid: os.Geteuid(), gid: os.Getegid(), header: unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}}
	const setIDs = 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID
	if unix.Capget(&b.header, &b.caps[0]) != nil || b.caps[0].Effective&(setIDs|1<<unix.CAP_SYS_PTRACE) != setIDs {
		return nil
	}
	return b
})

// become sets the effective ids of this thread alone, which package syscall would not do.
// It keeps the capabilities, since the kernel wants us to have all that the tracee has.
func (b *borrower) become(uid, gid int) {
	const unchanged = ^uintptr(0)
	_, _, _ = unix.RawSyscall(unix.SYS_SETRESGID, unchanged, uintptr(gid), unchanged)
	_, _, _ = unix.RawSyscall(unix.SYS_SETRESUID, unchanged, uintptr(uid), unchanged)
	_ = unix.Capset(&b.header, &b.caps[0]) // if any of these fails, so does the operation
}

// AsOwner calls op, which acts on the thread. If that is not permitted, it calls op again with the thread's ids.
func (tid Tid) AsOwner(op func() error) error {
	err := op()
	var folder unix.Stat_t
	if err == nil || !errors.Is(err, fs.ErrPermission) || ourselves() == nil || unix.Stat(tid.Path(""), &folder) != nil {
		return err
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	b := ourselves()
	b.become(int(folder.Uid), int(folder.Gid))
	err = op()
	b.become(b.uid, b.gid)
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0) // a change of ids clears it, which would lock out "reprise save"
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w: %w", err, ErrLockedOut)
	}
	return err
}

// LockedOut reports whether the thread has changed its ids so that we cannot look at it.
func (tid Tid) LockedOut() bool {
	if ourselves() == nil {
		return false
	}
	_, err := Readlink(tid.Path("exe"))
	return errors.Is(err, ErrLockedOut)
}

// Signal sends sig to the thread's process.
func (tid Tid) Signal(sig unix.Signal) error {
	return tid.AsOwner(func() error { return unix.Kill(int(tid), sig) })
}

// Reach calls op, which uses path. If that leads through a thread's /proc folder, it does so as AsOwner would.
func Reach(path string, op func() error) error {
	first, _, _ := strings.Cut(strings.TrimPrefix(path, "/proc/"), "/")
	if tid, err := strconv.Atoi(first); err == nil {
		return Tid(tid).AsOwner(op)
	}
	return op()
}

// Stat is unix.Stat by way of Reach.
func Stat(path string, st *unix.Stat_t) error {
	return Reach(path, func() error { return unix.Stat(path, st) })
}

// Readlink is os.Readlink by way of Reach.
func Readlink(path string) (target string, err error) {
	err = Reach(path, func() error {
		target, err = os.Readlink(path)
		return err
	})
	return target, err
}

// Open opens a file for reading, by way of Reach. It does not wait, should the file turn out to be a FIFO.
func Open(path string) (file *os.File, err error) {
	err = Reach(path, func() error {
		file, err = os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
		return err
	})
	return file, err
}

func open(path string, access int) (fd int, err error) {
	err = Reach(path, func() error {
		fd, err = unix.Open(path, access|unix.O_CLOEXEC, 0)
		return err
	})
	return fd, err
}

// SoftLimit returns one of the thread's resource limits, or RLIM_INFINITY if it is dead.
func (tid Tid) SoftLimit(resource int) uint64 {
	var limit unix.Rlimit
	if unix.Prlimit(int(tid), resource, nil, &limit) == nil {
		return limit.Cur
	}
	// prlimit wants our real ids to be the thread's. Anyone may read this table, which has a row for each resource.
	const valueColumn = 26
	text, _ := tid.Read("limits")
	if rows := strings.Split(string(text), "\n"); resource+2 < len(rows) {
		value, _, _ := strings.Cut(rows[resource+1][valueColumn:], " ")
		if n, err := strconv.ParseUint(value, 10, 64); err == nil {
			return n
		}
	}
	return unix.RLIM_INFINITY
}
