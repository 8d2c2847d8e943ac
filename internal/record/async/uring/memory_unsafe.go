package uring

import (
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/async"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// shared is memory that we have mapped both here and in the program.
type shared struct {
	ours   []byte
	theirs linux.Range
}

// share maps a part of the file that t, which is at the entry to a call, has as fd, and we as ours.
func share(t *proc.Task, fd uint64, ours int, hint linux.Addr, offset, size uint64) (m shared, err error) {
	m.ours, err = unix.Mmap(ours, int64(offset), int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err == nil {
		m.theirs, err = async.Map(t, hint, size, unix.MAP_SHARED, fd, offset)
	}
	if err != nil {
		m.close()
	}
	return m, err
}

// close unmaps our side.
func (m *shared) close() {
	if m.ours != nil {
		_ = unix.Munmap(m.ours)
	}
	m.ours = nil
}

// unmap unmaps the program's side. inject is one of t's own methods.
func (m *shared) unmap(t *proc.Task, inject func(...agent.Call) (uint64, error)) error {
	area := m.theirs
	m.theirs = linux.Range{}
	if area.Len() == 0 || !t.Space.Scratch.Drop(area) {
		return nil
	}
	_, err := inject(agent.Call{Nr: unix.SYS_MUNMAP, Args: linux.Args{uint64(area.Start), area.Len()}})
	return err
}

func (m *shared) word(offset uint32) *atomic.Uint32 {
	return (*atomic.Uint32)(unsafe.Pointer(&m.ours[offset]))
}

func (m *shared) ring() *agent.Ring { return (*agent.Ring)(unsafe.Pointer(&m.ours[0])) }

func asRequest(b []byte) *linux.Request {
	return (*linux.Request)(unsafe.Pointer(&b[:linux.RequestSize][0]))
}

// copyDescriptor gives us a descriptor for one of t's files. Only so can a ring be opened.
func copyDescriptor(t *proc.Task, fd uint64) (ours int, err error) {
	const ofThread = unix.O_EXCL // PIDFD_THREAD, from Linux 6.9
	pidfd, err := unix.PidfdOpen(int(t.Tid), ofThread)
	if err != nil {
		if pidfd, err = unix.PidfdOpen(int(t.Process.Tgid), 0); err != nil {
			return -1, err
		}
	}
	defer unix.Close(pidfd) //nolint:errcheck // nothing is lost
	err = t.Tid.AsOwner(func() (err error) {
		ours, err = unix.PidfdGetfd(pidfd, int(fd), 0)
		return err
	})
	if err != nil {
		return -1, err
	}
	var got, want unix.Stat_t // the thread's descriptors may not be its leader's
	if unix.Fstat(ours, &got) != nil || tracee.Stat(t.Tid.FdPath(int32(fd)), &want) != nil || proc.InodeOf(&got) != proc.InodeOf(&want) {
		_ = unix.Close(ours)
		return -1, unix.EBADF
	}
	return ours, nil
}
