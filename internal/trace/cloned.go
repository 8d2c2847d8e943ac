package trace

import (
	"os"
	"path/filepath"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
)

// clonedName is the file that holds the blocks behind large reads.
const clonedName = "cloned"

// CanClone reports whether the trace's file system shares blocks between files. A window could not drop them.
func (w *Writer) CanClone() bool {
	var fs unix.Statfs_t
	return w.window == nil && unix.Statfs(w.dir, &fs) == nil && (fs.Type == unix.XFS_SUPER_MAGIC || fs.Type == unix.BTRFS_SUPER_MAGIC)
}

// Clone returns an effect that equals write, whose data was read from a file at
// offset, but which shares that file's blocks. It reports false if it cannot.
func (w *Writer) Clone(write Op, from *os.File, offset uint64) (Op, bool) {
	to, err := os.OpenFile(filepath.Join(w.dir, clonedName), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return write, false
	}
	defer to.Close() //nolint:errcheck // nothing was written
	var source, target unix.Stat_t
	if unix.Fstat(int(from.Fd()), &source) != nil || unix.Fstat(int(to.Fd()), &target) != nil {
		return write, false
	}
	block := uint64(target.Blksize)
	up := func(n uint64) uint64 { return (n + block - 1) / block * block }
	start, at := offset/block*block, up(uint64(target.Size))
	end := min(up(offset+uint64(len(write.Data))), uint64(source.Size))
	if end <= start || unix.IoctlFileCloneRange(int(to.Fd()),
		&unix.FileCloneRange{Src_fd: int64(from.Fd()), Src_offset: start, Src_length: end - start, Dest_offset: at}) != nil {
		return write, false
	}
	return Op{Kind: OpCloned, Addr: write.Addr, Len: uint64(len(write.Data)), Offset: at + offset - start,
		To: linux.Addr(xxh3.Hash(write.Data))}, true
}

// Cloned returns the data of an OpCloned.
func (t *Trace) Cloned(op *Op) ([]byte, error) {
	f, err := os.OpenFile(filepath.Join(t.Dir, clonedName), os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, Damaged(t.Dir, "its file %s cannot be opened", clonedName)
	}
	defer f.Close() //nolint:errcheck // read-only
	const longestRead = 1 << 31
	if info, err := f.Stat(); err == nil && info.Mode().IsRegular() && op.Len <= min(uint64(info.Size()), longestRead) {
		data := make([]byte, op.Len)
		if _, err := f.ReadAt(data, int64(op.Offset)); err == nil && xxh3.Hash(data) == uint64(op.To) {
			return data, nil
		}
	}
	return nil, Damaged(t.Dir, "its file %s does not hold what was read, at byte %d", clonedName, op.Offset)
}
