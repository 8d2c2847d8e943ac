// Package blob copies files into traces under names that hash their contents, and shares those copies
// between traces. Holes and blocks of zeroes cost nothing.
package blob

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"
)

// BlockSize is the unit in which zeroes are left out.
const BlockSize = 4096

// ID names a file by its contents: 32 hex digits of their hash.
type ID string

var (
	le          = binary.LittleEndian
	zeroBlock   [BlockSize]byte
	scanBuffers = sync.Pool{New: func() any { return new([32 * BlockSize]byte) }}
)

// Valid reports whether id is safe to use as a file name.
func (id ID) Valid() bool {
	return len(id) == 32 && strings.Trim(string(id), "0123456789abcdef") == ""
}

// Hash returns the ID of the first size bytes of f.
func Hash(f *os.File, size int64) (ID, error) { return scan(f, size, nil) }

// scan hashes the first size bytes of f, and copies them to dst unless that is
// nil. Blocks of zeroes are left out of both, so holes cost nothing.
func scan(f *os.File, size int64, dst *os.File) (ID, error) {
	// Seeking over holes needs our own descriptor: f's offset may be the program's.
	own, err := os.Open(SelfPath(f))
	if err == nil {
		defer func() { _ = own.Close() }()
		f = own
	}
	buf := scanBuffers.Get().(*[32 * BlockSize]byte)
	defer scanBuffers.Put(buf)
	sum := contentSum{hash: xxh3.New()}
	for offset := int64(0); ; offset += int64(len(buf)) {
		if own != nil {
			offset = nextData(own, offset, size)
		}
		if offset >= size {
			return sum.finish(size), nil
		}
		b := buf[:min(int64(len(buf)), size-offset)]
		n, err := f.ReadAt(b, offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return "", err
		}
		clear(b[n:]) // the file shrank
		if err := sum.add(b, offset, dst); err != nil {
			return "", err
		}
	}
}

// nextData returns the first block at or after offset that is not in a hole.
func nextData(f *os.File, offset, size int64) int64 {
	next, err := f.Seek(offset, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return size
	} else if err != nil {
		return offset
	}
	return max(offset, next&^(BlockSize-1))
}

type contentSum struct {
	hash *xxh3.Hasher
	word [8]byte
}

func (s *contentSum) addNumber(n int64) {
	le.PutUint64(s.word[:], uint64(n))
	_, _ = s.hash.Write(s.word[:])
}

// add takes in the blocks of b that are not all zero, and writes each run of them to dst.
func (s *contentSum) add(b []byte, offset int64, dst *os.File) error {
	for start := 0; start < len(b); {
		end := start
		for end < len(b) {
			block := b[end:min(end+BlockSize, len(b))]
			if bytes.Equal(block, zeroBlock[:len(block)]) {
				break
			}
			s.addNumber(offset + int64(end))
			_, _ = s.hash.Write(block)
			end += len(block)
		}
		if dst != nil && end > start {
			if _, err := dst.WriteAt(b[start:end], offset+int64(start)); err != nil {
				return err
			}
		}
		start = end + BlockSize
	}
	return nil
}

func (s *contentSum) finish(size int64) ID {
	s.addNumber(size)
	sum := s.hash.Sum128().Bytes()
	return ID(hex.EncodeToString(sum[:]))
}

// clone fills the empty file dst from src, by reflink where the file system
// has them. The ID describes the copy, even if src changes meanwhile.
func clone(dst, src *os.File, size int64) (ID, error) {
	reflinked := unix.IoctlFileClone(int(dst.Fd()), int(src.Fd())) == nil
	if err := dst.Truncate(size); err != nil {
		return "", err
	}
	if reflinked {
		return scan(dst, size, nil)
	}
	return scan(src, size, dst)
}

// Copy puts the first size bytes of f into dir, under their ID.
func Copy(dir string, f *os.File, size int64) (ID, error) {
	dst, err := os.OpenFile(TempName(dir), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o500)
	if err != nil {
		return "", err
	}
	defer func() { _ = os.Remove(dst.Name()) }()
	id, err := clone(dst, f, size)
	if err != nil {
		_ = dst.Close()
		return "", err
	}
	seal(dst, id)
	if err := dst.Close(); err != nil {
		return "", err
	}
	path := filepath.Join(dir, string(id))
	if _, err := os.Lstat(path); err == nil {
		return id, nil
	}
	return id, os.Rename(dst.Name(), path)
}

// Extract writes size bytes of in to a new file. If that is named by an ID, it checks the contents.
func Extract(path string, in io.Reader, size int64) error {
	out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o500)
	if err != nil {
		return err
	}
	defer out.Close() //nolint:errcheck // closed below, if all goes well
	buf := scanBuffers.Get().(*[32 * BlockSize]byte)
	defer scanBuffers.Put(buf)
	sum := contentSum{hash: xxh3.New()}
	for offset := int64(0); offset < size; offset += int64(len(buf)) {
		b := buf[:min(int64(len(buf)), size-offset)]
		if _, err := io.ReadFull(in, b); err != nil {
			return err
		}
		if err := sum.add(b, offset, out); err != nil {
			return err
		}
	}
	if err := out.Truncate(size); err != nil {
		return err
	}
	if id := ID(filepath.Base(path)); id.Valid() {
		if sum.finish(size) != id {
			return fmt.Errorf("its file %s has other contents than were packed", id)
		}
		seal(out, id)
	}
	return out.Close()
}

// DataSize is how much of a file is not in holes.
func DataSize(f *os.File, size int64) (data int64) {
	own, err := os.Open(SelfPath(f)) // f's offset may be the program's
	if err != nil {
		return size
	}
	defer own.Close() //nolint:errcheck // read-only
	for at := nextData(own, 0, size); at < size; {
		end, err := own.Seek(at, unix.SEEK_HOLE)
		if err != nil || end <= at {
			return data + size - at
		}
		data, at = data+end-at, nextData(own, RoundUp(end), size)
	}
	return data
}

// SelfPath is a path that opens f anew, with an offset of its own.
func SelfPath(f *os.File) string { return fmt.Sprintf("/proc/self/fd/%d", f.Fd()) }

// RoundUp rounds a size up as file systems do.
func RoundUp(size int64) int64 { return (size + BlockSize - 1) &^ (BlockSize - 1) }
