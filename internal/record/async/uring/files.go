package uring

import (
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/async"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// We have to know which file each write changes, in case it is mapped. A registered file has no descriptor to ask.

// anyIndex has the kernel choose the index of a registered file.
const anyIndex = 1<<32 - 1

// installation is the files that a request registers: one that it opens, or else a list.
type installation struct {
	opens    *async.File
	index    uint32 // of that one, or anyIndex
	replaces *async.File
	listed   []*async.File
	list     linux.Addr // where the kernel puts their indexes
}

// setFile notes the registered file at an index. f is nil if there is none, or if writes to it do not matter.
func (r *core) setFile(index uint32, f *async.File) {
	if old := r.files[index]; old != f && old.IsWritable() {
		for _, i := range r.inFlight() {
			if slot := r.Slots[i]; slot.Kind == agent.SlotWriteRegistered && slot.Len == index {
				r.adoptWrite(i, old)
			}
		}
	}
	delete(r.files, index)
	if f != nil {
		r.files[index], r.HoldsFiles, r.Careful = f, r.HoldsFiles || f.IsWritable(), r.Careful || r.common.IsWatched(f)
	}
}

// adoptWrite describes a write that the agent has submitted, unless that has been done. The agent may still complete it.
func (r *core) adoptWrite(index uint32, f *async.File) {
	slot := r.Slots[index]
	if q := r.tracked[index]; q == nil || q.token != slot.Token {
		r.tracked[index] = &tracked{Work: async.Work{Space: r.owner, Target: &async.Target{File: f, Offset: int64(slot.User)}}, token: slot.Token}
	}
}

// AppendWrites lists the requests in flight that may change a file. The owner may be running.
func (r *ring) AppendWrites(list []*async.Work, file tracee.Inode) []*async.Work {
	for _, i := range r.inFlight() {
		slot := r.Slots[i]
		if slot.Kind == agent.SlotWrite && uint64(slot.Len) == agent.WatchBit(file.Ino) {
			r.adoptWrite(i, &async.File{Inode: file})
		} else if slot.Kind == agent.SlotWriteRegistered && r.files[slot.Len].IsWritable() {
			r.adoptWrite(i, r.files[slot.Len])
		}
		if q := r.tracked[i]; q != nil && q.token == slot.Token && q.Changes(file) {
			list, r.Careful = append(list, &q.Work), r.Careful || slot.Kind == agent.SlotWriteRegistered
		}
	}
	return list
}

// prepareOpen sees to a request that opens a file, and may register it. args are those of openat.
func (r *ring) prepareOpen(t *proc.Task, q *linux.Request, args linux.Args, work *tracked) {
	// Writes to a file that is only read will fail, so the one that it replaces can stand for it.
	if q.FileIndex == 0 || args[2]&unix.O_ACCMODE == unix.O_RDONLY {
		return
	}
	work.installs = &installation{opens: async.Expect(t, args), index: anyIndex}
	if q.FileIndex != anyIndex { // linked requests may use it
		work.installs.index, work.installs.replaces = q.FileIndex-1, r.files[q.FileIndex-1]
		r.setFile(work.installs.index, work.installs.opens)
	}
}

// install notes the files that a request of s has registered, by its result.
func (r *core) install(in *installation, s *proc.Space, result int64) {
	switch {
	case result < 0:
		if in.opens != nil && r.files[in.index] == in.opens { // what was there stays
			r.setFile(in.index, in.replaces)
		}
	case in.opens == nil:
		indexes := s.Mem.Peek(in.list, 4*min(int(result), len(in.listed)))
		for i := range len(indexes) / 4 {
			r.setFile(le.Uint32(indexes[4*i:]), in.listed[i])
		}
	case in.index == anyIndex:
		r.common.Opened(in.opens)
		r.setFile(uint32(result), in.opens)
	default: // a later request may have replaced it
		r.common.Opened(in.opens)
		r.setFile(in.index, r.files[in.index])
	}
}

// abandon is install for a request that has no completion if it succeeds.
func (r *core) abandon(work *tracked) {
	if in := work.installs; in != nil && in.opens != nil {
		r.common.Opened(in.opens)
		work.installs = nil
	}
}

// noteFiles learns the registered files from first on, from a list of descriptors. The agent cannot tell what such a file is.
func (r *ring) noteFiles(t *proc.Task, first, count uint32, list linux.Addr) {
	const unchanged = -2 // IORING_REGISTER_FILES_SKIP
	fds := r.space.Mem.Peek(list, 4*int(count))
	for index := first; len(fds) >= 4; index, fds = index+1, fds[4:] {
		fd := int32(le.Uint32(fds))
		if fd != unchanged {
			r.setFile(index, r.common.Identify(t, fd))
		}
	}
}

// noteMappedFile is told that t is about to map a file, which may be a registered one.
func (p *Proxy) noteMappedFile(t *proc.Task, fd int32) {
	var st unix.Stat_t
	if len(p.rings) == 0 || t.Tid.StatFd(fd, &st) != nil {
		return
	}
	for s, rings := range p.rings {
		for _, r := range rings {
			if r.owner == s {
				r.watch(proc.InodeOf(&st))
			}
		}
	}
}

func (r *core) watch(inode tracee.Inode) {
	for _, f := range r.files {
		f.Look()
		r.Careful = r.Careful || f.Inode == inode
	}
}

// prepareFilesUpdate sees to a request that changes the registered files. If the kernel is to choose their indexes, it writes those to the list.
func (r *ring) prepareFilesUpdate(t *proc.Task, q *linux.Request, work *tracked) error {
	const mostFiles = 1 << 20
	if q.Len > mostFiles {
		return errUnsupported
	} else if uint32(q.Offset) != anyIndex {
		r.noteFiles(t, uint32(q.Offset), q.Len, linux.Addr(q.Addr))
		return nil
	}
	work.installs = &installation{list: linux.Addr(q.Addr)}
	for fds := r.space.Mem.Peek(linux.Addr(q.Addr), 4*int(q.Len)); len(fds) >= 4; fds = fds[4:] {
		work.installs.listed = append(work.installs.listed, r.common.Identify(t, int32(le.Uint32(fds))))
	}
	var (
		args linux.Args
		err  error
	)
	row := &linux.Call{Out: []linux.Out{{Kind: linux.Fixed, Size: 4 * int(q.Len)}}}
	args, work.Outputs, err = r.common.Mirror(r.space).Redirect(t, row, linux.Args{q.Addr})
	q.Addr = args[0]
	return err
}
