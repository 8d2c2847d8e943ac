package trace

import (
	"bytes"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"strings"
	"sync"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"
)

const blockSize = 4096

var (
	zeroBlock   [blockSize]byte
	scanBuffers = sync.Pool{New: func() any { return new([32 * blockSize]byte) }}
)

// valid reports whether id is safe to use as a file name.
func (id FileID) valid() bool {
	return len(id) == 32 && strings.Trim(string(id), "0123456789abcdef") == ""
}

// scan hashes the first size bytes of f, and copies them to dst unless that is
// nil. Blocks of zeroes are left out of both, so holes cost nothing.
func scan(f *os.File, size int64, dst *os.File) (FileID, error) {
	// Seeking over holes needs our own descriptor: f's offset may be the program's.
	own, err := os.Open(selfPath(f))
	if err == nil {
		defer func() { _ = own.Close() }()
		f = own
	}
	buf := scanBuffers.Get().(*[32 * blockSize]byte)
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
	return max(offset, next&^(blockSize-1))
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
			block := b[end:min(end+blockSize, len(b))]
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
		start = end + blockSize
	}
	return nil
}

func (s *contentSum) finish(size int64) FileID {
	s.addNumber(size)
	sum := s.hash.Sum128().Bytes()
	return FileID(hex.EncodeToString(sum[:]))
}

// clone fills the empty file dst from src, by reflink where the file system
// has them. The ID describes the copy, even if src changes meanwhile.
func clone(dst, src *os.File, size int64) (FileID, error) {
	reflinked := unix.IoctlFileClone(int(dst.Fd()), int(src.Fd())) == nil
	if err := dst.Truncate(size); err != nil {
		return "", err
	}
	if reflinked {
		return scan(dst, size, nil)
	}
	return scan(src, size, dst)
}
