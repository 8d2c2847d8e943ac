package trace

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"
)

// This file holds the two ways to know a file's contents without reading it:
// a stat key for other people's files, and a seal for our own copies.

// settleTime covers the coarsest timestamps in use (FAT's two seconds): a file
// changed more recently could change again and keep its key.
const settleTime = 2 * time.Second

type statKey struct {
	dev, ino     uint64
	size         int64
	mtime, ctime unix.Timespec
	inMemory     bool // on tmpfs, a store through a mapping leaves the times alone
}

func keyOf(f *os.File) (statKey, error) {
	var st unix.Stat_t
	if err := unix.Fstat(int(f.Fd()), &st); err != nil {
		return statKey{}, err
	}
	if st.Mode&unix.S_IFMT != unix.S_IFREG {
		return statKey{}, errors.New("not a regular file")
	}
	var fs unix.Statfs_t
	inMemory := unix.Fstatfs(int(f.Fd()), &fs) == nil && fs.Type == unix.TMPFS_MAGIC
	return statKey{st.Dev, st.Ino, st.Size, st.Mtim, st.Ctim, inMemory}, nil
}

// settled reports whether any later change to the file will change its key.
func (k statKey) settled() bool {
	return !k.inMemory && time.Since(time.Unix(k.ctime.Unix())) > settleTime &&
		time.Since(time.Unix(k.mtime.Unix())).Abs() > settleTime
}

func (k statKey) name() string {
	return fmt.Sprintf("%s%x-%x-%x-%x-%x", keyPrefix, k.dev, k.ino, k.size, k.mtime.Nano(), k.ctime.Nano())
}

// Each new hard link changes a copy's ctime, so its stat key never settles.
// Instead the nanoseconds of its mtime are set to a hash of its identity,
// which any write destroys. The seconds stay true, since GDB compares them
// with those of source files.
func (k statKey) sealNanos(id FileID) int64 {
	return int64(xxh3.HashString(fmt.Sprintf("%s %d %d %d", id, k.ino, k.size, k.mtime.Sec)) % 1e9)
}

func (k statKey) sealed(id FileID) bool { return k.mtime.Nsec == k.sealNanos(id) }

// seal is best effort: a copy without a seal is hashed when it is checked.
func seal(f *os.File, id FileID) {
	if k, err := keyOf(f); err == nil {
		_ = os.Chtimes(f.Name(), time.Time{}, time.Unix(k.mtime.Sec, k.sealNanos(id)))
	}
}

// openRegular opens a file that may have been replaced by a FIFO or a device, without hanging on it.
func openRegular(path string) (*os.File, statKey, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, statKey{}, err
	}
	key, err := keyOf(f)
	if err != nil {
		_ = f.Close()
		return nil, statKey{}, fmt.Errorf("%s: %w", path, err)
	}
	return f, key, nil
}

// checkCopy returns an error unless the file at path has the contents that id names.
func checkCopy(path string, id FileID, cache store) error {
	f, key, err := openRegular(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	settled := key.settled()
	if key.sealed(id) || settled && cache.lookup(key) == id {
		return nil
	}
	got, err := scan(f, key.size, nil)
	if err != nil {
		return err
	}
	if got != id {
		return fmt.Errorf("its file %s changed after recording", id)
	}
	if settled {
		cache.remember(key, id)
	}
	return nil
}
