package store

import (
	"archive/tar"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/blob"
)

const (
	unpackedName = ".unpacked"
	// maxMembers bounds the inodes that tiny members can use up.
	maxMembers = 100000
	// largePack is the size from which the user is told of unpacking.
	largePack = 1 << 30
	// keptCopies is how many unpacked copies outlive their use.
	keptCopies = 4
)

// A pack is open at its first member.
type pack struct {
	*os.File
	key  blob.Key
	size uint64 // of all members, as it claims
}

// openPack returns nil for anything but a pack. Open can say what is wrong with that.
func openPack(path string) *pack {
	f, key, err := blob.OpenRegular(path)
	if err != nil {
		return nil
	}
	header := make([]byte, len(packMagic)+8)
	if _, err := io.ReadFull(f, header); err != nil || string(header[:len(packMagic)]) != packMagic {
		_ = f.Close()
		return nil
	}
	return &pack{f, key, binary.LittleEndian.Uint64(header[len(packMagic):])}
}

// IsPack reports whether path is a file that Pack wrote.
func IsPack(path string) bool {
	p := openPack(path)
	if p != nil {
		_ = p.Close()
	}
	return p != nil
}

func (p *pack) copyIn(home string) string {
	return filepath.Join(home, fmt.Sprintf("%x", xxh3.HashString128(p.key.Name()).Bytes()))
}

// unpackDirs lists where copies go. The second serves a user who cannot write in Root.
func unpackDirs() []string {
	return []string{filepath.Join(Root(), unpackedName), inTempDir("reprise-unpacked")}
}

func unpackDir() (string, error) {
	for _, home := range unpackDirs() {
		if os.MkdirAll(home, 0o700) == nil && isPrivate(home) && unix.Access(home, unix.W_OK) == nil {
			return home, nil
		}
	}
	return "", fmt.Errorf("there is no private folder to be had in %s or %s; set REPRISE_TRACE_DIR", Root(), os.TempDir())
}

func isUnpacked(dir string) bool {
	parent, _ := os.Stat(filepath.Dir(dir))
	return slices.ContainsFunc(unpackDirs(), func(home string) bool {
		info, _ := os.Stat(home)
		return os.SameFile(parent, info) && isPrivate(home)
	})
}

// Unpack returns the folder for a path that Find gave. If that is a pack, the
// folder is a copy, which is made once and lasts at least as long as this process.
// announce is called before a large one is made.
func Unpack(path string, announce func(bytes uint64)) (string, error) {
	p := openPack(path)
	if p == nil {
		if err := unix.Access(path, unix.R_OK); errors.Is(err, fs.ErrPermission) {
			return "", trace.OpenError(path, err)
		}
		return path, nil
	}
	defer p.Close() //nolint:errcheck // read-only
	home, err := unpackDir()
	if err != nil {
		return "", fmt.Errorf("cannot unpack %s: %w", path, err)
	}
	dir := p.copyIn(home)
	// Another process may get there first, and yet another may sweep its copy away.
	for tries := 0; !hold(dir); tries++ {
		if tries == 3 {
			return "", fmt.Errorf("cannot open %s, the copy of %s; remove that folder", dir, path)
		}
		sweepCopies(home, keptCopies-1)
		if err := p.extract(dir, announce); err != nil {
			return "", err
		}
	}
	_ = os.Chtimes(dir, time.Time{}, time.Now()) // the least recently used copies are removed first
	return dir, nil
}

func (p *pack) extract(dir string, announce func(bytes uint64)) error {
	home := filepath.Dir(dir)
	var disk unix.Statfs_t
	if unix.Statfs(home, &disk) == nil && p.size > disk.Bavail*uint64(disk.Bsize)/10*9 {
		return &trace.Error{Dir: p.Name(), Cause: fmt.Sprintf("it unpacks to %d MB, which would fill the disk", p.size>>20), Remedy: "free some space, or set REPRISE_TRACE_DIR"}
	} else if p.size >= largePack {
		announce(p.size)
	}
	temp, err := holdNew(home, blob.TempPrefix)
	if err != nil {
		return fmt.Errorf("cannot unpack %s: %w", p.Name(), err)
	}
	defer os.RemoveAll(temp) //nolint:errcheck // gone, if all went well
	if err = p.readMembers(temp); err == nil {
		if err = unix.Rename(temp, dir); errors.Is(err, fs.ErrExist) {
			return nil
		}
	}
	if _, local := errors.AsType[unix.Errno](err); local {
		return fmt.Errorf("cannot unpack %s: %w; free some space, or set REPRISE_TRACE_DIR", p.Name(), err)
	} else if err != nil {
		return trace.Damaged(p.Name(), "%v", err)
	}
	return nil
}

func (p *pack) readMembers(dir string) error {
	decompressor, err := zstd.NewReader(io.NewSectionReader(p, 0, p.key.Size), zstd.WithDecoderMaxWindow(32<<20))
	if err != nil {
		return err
	}
	defer decompressor.Close()
	archive, left := tar.NewReader(decompressor), p.size
	for count := 1; ; count++ {
		m, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		path := filepath.Join(dir, m.Name)
		if m.Typeflag != tar.TypeReg || !isMember(m.Name) || exists(path) || uint64(m.Size) > left || count > maxMembers {
			return fmt.Errorf("it has no place for %.80q, of %d bytes", m.Name, m.Size)
		}
		left -= uint64(m.Size)
		if err := blob.Extract(path, archive, m.Size); err != nil {
			return err
		}
	}
	// The checksum comes last.
	if _, err := decompressor.Read(make([]byte, 1)); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if left > 0 || !hasEvents(dir) {
		return errors.New("some of its files are missing")
	}
	return nil
}

// sweepCopies removes the copies in home that no process holds, but for the keep that were used last.
func sweepCopies(home string, keep int) (freed int64) {
	entries, _ := os.ReadDir(home)
	var copies []fs.FileInfo
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), blob.TempPrefix) {
			freed += sweep(filepath.Join(home, e.Name()))
		} else if info, err := e.Info(); err == nil {
			copies = append(copies, info)
		}
	}
	slices.SortFunc(copies, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, info := range copies[min(keep, len(copies)):] {
		freed += sweep(filepath.Join(home, info.Name()))
	}
	return freed
}

// removePack deletes a pack and its unpacked copy.
func removePack(p *pack) error {
	defer p.Close() //nolint:errcheck // read-only
	for _, home := range unpackDirs() {
		if isPrivate(home) {
			sweep(p.copyIn(home))
		}
	}
	return os.Remove(p.Name())
}
