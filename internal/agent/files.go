package agent

import "github.com/reprise-dev/reprise/internal/linux"

// Watched is the set of files whose writes must stop for the tracer: the
// recording's stdout and stderr, and files that a process has mapped. It hashes
// inode numbers, so it also holds some others.
type Watched [1 << 16 / 8]byte

// MemoryFiles is the inode number under which the agent looks up every /proc/pid/mem and /proc/pid/comm.
const MemoryFiles = 0

// WatchBit returns the place of a file in a Watched, which other files share.
func WatchBit(inode uint64) uint64 { return inode%65535 + 1 }

// Add puts a file in the set, and reports whether that changed the set.
func (w *Watched) Add(inode uint64) bool {
	bit := WatchBit(inode)
	old := w[bit/8]
	w[bit/8] |= 1 << (bit % 8)
	return w[bit/8] != old
}

// Has reports whether writes to a file are stopped.
func (w *Watched) Has(inode uint64) bool {
	bit := WatchBit(inode)
	return w[bit/8]>>(bit%8)&1 != 0
}

// Watch updates the agent's copy of w after inode was added.
func (c Control) Watch(w *Watched, inode uint64) error {
	i := WatchBit(inode) / 8
	return c.Mem.Write(watched+linux.Addr(i), w[i:i+1])
}

// WatchAll gives an agent its copy of w.
func (c Control) WatchAll(w *Watched) error { return c.Mem.Write(watched, w[:]) }

func (c Control) setDescriptor(fd uint32, class uint32) error {
	if fd >= numFds {
		return nil
	}
	var b [4]byte
	return c.Mem.Write(fds+linux.Addr(4*fd), le.AppendUint32(b[:0], class))
}

// Forget drops what the agent knows about a descriptor that is being closed.
func (c Control) Forget(fd uint32) error { return c.setDescriptor(fd, 0) }

// Exempt lets the agent write to fd, which never blocks, although its file is watched.
func (c Control) Exempt(fd uint32) error {
	const promptAndUnwatched = 1 << 16
	return c.setDescriptor(fd, promptAndUnwatched)
}

// ForgetAll drops what the agent knows about every descriptor.
func (c Control) ForgetAll() error { return c.Mem.Write(fds, make([]byte, 4*numFds)) }
