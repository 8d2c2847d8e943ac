package trace

import (
	"archive/tar"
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
)

const (
	unpackedName = ".unpacked"
	// mostMembers bounds the inodes that tiny members can use up.
	mostMembers = 100000
	// announced is the size from which unpacking is worth a word.
	announced = 1 << 30
	// keptCopies is how many unpacked copies outlive their use.
	keptCopies = 4
)

// A pack is open at its first member.
type pack struct {
	*os.File
	key  statKey
	size uint64 // of all members, as it claims
}

// openPack returns nil for anything but a pack. Open can say what is wrong with that.
func openPack(path string) *pack {
	f, key, err := openRegular(path)
	if err != nil {
		return nil
	}
	header := make([]byte, len(packMagic)+8)
	if _, err := io.ReadFull(f, header); err != nil || string(header[:len(packMagic)]) != packMagic {
		_ = f.Close()
		return nil
	}
	return &pack{f, key, le.Uint64(header[len(packMagic):])}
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
	return filepath.Join(home, fmt.Sprintf("%x", xxh3.HashString128(p.key.name()).Bytes()))
}

// unpackedHomes lists where copies go. The second serves a user who cannot write in Root.
func unpackedHomes() []string {
	return []string{filepath.Join(Root(), unpackedName), filepath.Join(os.TempDir(), fmt.Sprintf("reprise-unpacked-%d", os.Geteuid()))}
}

func unpackedHome() (string, error) {
	for _, home := range unpackedHomes() {
		if os.MkdirAll(home, 0o700) == nil && private(home) && unix.Access(home, unix.W_OK) == nil {
			return home, nil
		}
	}
	return "", fmt.Errorf("there is no private folder to be had in %s or %s; set REPRISE_TRACE_DIR", Root(), os.TempDir())
}

func isUnpacked(dir string) bool {
	parent, _ := os.Stat(filepath.Dir(dir))
	return slices.ContainsFunc(unpackedHomes(), func(home string) bool {
		info, _ := os.Stat(home)
		return os.SameFile(parent, info) && private(home)
	})
}

// Unpack returns the folder for a path that Find gave. If that is a pack, the
// folder is a copy, which is made once and lasts at least as long as this process.
func Unpack(path string, announce func(bytes uint64)) (string, error) {
	p := openPack(path)
	if p == nil {
		if err := unix.Access(path, unix.R_OK); errors.Is(err, fs.ErrPermission) {
			return "", openError(path, err)
		}
		return path, nil
	}
	defer p.Close() //nolint:errcheck // read-only
	home, err := unpackedHome()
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
	_ = os.Chtimes(dir, time.Time{}, time.Now()) // only orders the sweep
	return dir, nil
}

func (p *pack) extract(dir string, announce func(bytes uint64)) error {
	home := filepath.Dir(dir)
	var disk unix.Statfs_t
	if unix.Statfs(home, &disk) == nil && p.size > disk.Bavail*uint64(disk.Bsize)/10*9 {
		return &Error{p.Name(), fmt.Sprintf("it unpacks to %d MB, which would fill the disk", p.size>>20), "free some space, or set REPRISE_TRACE_DIR"}
	} else if p.size >= announced {
		announce(p.size)
	}
	temp, err := holdNew(home, tempPrefix)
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
		return damaged(p.Name(), "%v", err)
	}
	return nil
}

func (p *pack) readMembers(dir string) error {
	decompressor, err := zstd.NewReader(io.NewSectionReader(p, 0, p.key.size), zstd.WithDecoderMaxWindow(32<<20))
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
		if m.Typeflag != tar.TypeReg || !isMember(m.Name) || exists(path) || uint64(m.Size) > left || count > mostMembers {
			return fmt.Errorf("it has no place for %.80q, of %d bytes", m.Name, m.Size)
		}
		left -= uint64(m.Size)
		if err := extractFile(path, archive, m.Size); err != nil {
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

// extractFile leaves holes for zeroes, and checks a file that is named for its contents.
func extractFile(path string, in io.Reader, size int64) error {
	out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o500)
	if err != nil {
		return err
	}
	defer out.Close() //nolint:errcheck // closed below, if all goes well
	buf := scanBuffers.Get().(*[32 * blockSize]byte)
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
	if id := FileID(filepath.Base(path)); id.valid() {
		if sum.finish(size) != id {
			return fmt.Errorf("its file %s has other contents than were packed", id)
		}
		seal(out, id)
	}
	return out.Close()
}

// sweepCopies removes the copies in home that no process holds, but for the keep that were used last.
func sweepCopies(home string, keep int) (freed int64) {
	entries, _ := os.ReadDir(home)
	var copies []fs.FileInfo
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), tempPrefix) {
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
	for _, home := range unpackedHomes() {
		if private(home) {
			sweep(p.copyIn(home))
		}
	}
	return os.Remove(p.Name())
}
