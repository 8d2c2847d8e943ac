package blob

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

// A Key is what stat says of a file. Once it is Settled, it changes whenever the contents do.
type Key struct {
	dev, ino     uint64
	Size         int64
	mtime, ctime unix.Timespec
	inMemory     bool // on tmpfs, a store through a mapping leaves the times alone
}

// KeyOf returns the key of a regular file.
func KeyOf(f *os.File) (Key, error) {
	var st unix.Stat_t
	if err := unix.Fstat(int(f.Fd()), &st); err != nil {
		return Key{}, err
	}
	if st.Mode&unix.S_IFMT != unix.S_IFREG {
		return Key{}, errors.New("not a regular file")
	}
	var fs unix.Statfs_t
	inMemory := unix.Fstatfs(int(f.Fd()), &fs) == nil && fs.Type == unix.TMPFS_MAGIC
	return Key{st.Dev, st.Ino, st.Size, st.Mtim, st.Ctim, inMemory}, nil
}

// Settled reports whether any later change to the file will change its key.
func (k Key) Settled() bool {
	return !k.inMemory && time.Since(time.Unix(k.ctime.Unix())) > settleTime &&
		time.Since(time.Unix(k.mtime.Unix())).Abs() > settleTime
}

// Name is the key as a file name.
func (k Key) Name() string {
	return fmt.Sprintf("%s%x-%x-%x-%x-%x", keyPrefix, k.dev, k.ino, k.Size, k.mtime.Nano(), k.ctime.Nano())
}

// Each new hard link changes a copy's ctime, so its stat key never settles.
// Instead the nanoseconds of its mtime are set to a hash of its identity,
// which any write destroys. The seconds stay true, since GDB compares them
// with those of source files.
func (k Key) sealNanos(id ID) int64 {
	return int64(xxh3.HashString(fmt.Sprintf("%s %d %d %d", id, k.ino, k.Size, k.mtime.Sec)) % 1e9)
}

// Sealed reports whether the file is a copy of id that nothing has written to.
func (k Key) Sealed(id ID) bool { return k.mtime.Nsec == k.sealNanos(id) }

// seal is best effort: a copy without a seal is hashed when it is checked.
func seal(f *os.File, id ID) {
	if k, err := KeyOf(f); err == nil {
		_ = os.Chtimes(f.Name(), time.Time{}, time.Unix(k.mtime.Sec, k.sealNanos(id)))
	}
}

// OpenRegular opens a file that may have been replaced by a FIFO or a device, without hanging on it.
func OpenRegular(path string) (*os.File, Key, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, Key{}, err
	}
	key, err := KeyOf(f)
	if err != nil {
		_ = f.Close()
		return nil, Key{}, fmt.Errorf("%s: %w", path, err)
	}
	return f, key, nil
}

// Check returns an error unless the file at path has the contents that id names.
func Check(path string, id ID, cache Cache) error {
	f, key, err := OpenRegular(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	settled := key.Settled()
	if key.Sealed(id) || settled && cache.Lookup(key) == id {
		return nil
	}
	got, err := scan(f, key.Size, nil)
	if err != nil {
		return err
	}
	if got != id {
		return fmt.Errorf("its file %s changed after recording", id)
	}
	if settled {
		cache.Remember(key, id)
	}
	return nil
}
