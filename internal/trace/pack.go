package trace

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/klauspost/compress/zstd"
	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"
)

const (
	// packMagic opens a skippable zstd frame of 16 bytes, which the u64 size of all members completes.
	packMagic    = "\x50\x2a\x4d\x18\x10\x00\x00\x00reprise1"
	unpackedName = ".unpacked"
	// mostMembers bounds the inodes that tiny members can use up.
	mostMembers = 100000
	// announced is the size from which unpacking is worth a word.
	announced = 1 << 30
)

func isMember(name string) bool {
	return name == eventsName || name == clonedName || FileID(name).valid()
}

// Pack writes the whole trace to one new file.
func (t *Trace) Pack(path string) (err error) {
	entries, err := os.ReadDir(t.Dir)
	if err != nil {
		return err
	}
	var members []fs.FileInfo
	var size uint64
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() && isMember(entry.Name()) {
			members, size = append(members, info), size+uint64(info.Size())
		}
	}
	out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s already exists; name a new file", path)
	} else if err != nil {
		return err
	}
	if _, err = out.Write(le.AppendUint64([]byte(packMagic), size)); err == nil {
		err = t.writeMembers(out, members)
	}
	if err = errors.Join(err, out.Close()); err != nil {
		_ = os.Remove(path)
	}
	return err
}

func (t *Trace) writeMembers(out io.Writer, members []fs.FileInfo) error {
	compressor, err := zstd.NewWriter(out)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(compressor)
	for _, info := range members {
		in, err := os.Open(filepath.Join(t.Dir, info.Name()))
		if err != nil {
			return err
		}
		if err = archive.WriteHeader(&tar.Header{Name: info.Name(), Size: info.Size(), Mode: 0o500}); err == nil {
			_, err = io.CopyN(archive, in, info.Size())
		}
		if err := errors.Join(err, in.Close()); err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), compressor.Close())
}

// Unpack returns the folder for a path that Find gave. If that is a pack, the
// folder is a copy under Root, which is made once and lasts until PruneUnpacked.
func Unpack(path string, announce func(bytes uint64)) (string, error) {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
		return path, nil //nolint:nilerr // Open says what is wrong
	}
	in, err := os.Open(path)
	if err != nil {
		return "", openError(path, err)
	}
	defer in.Close() //nolint:errcheck // read-only
	header := make([]byte, len(packMagic)+8)
	if _, err := io.ReadFull(in, header); err != nil || !bytes.HasPrefix(header, []byte(packMagic)) {
		return path, nil //nolint:nilerr // likewise
	}
	home := filepath.Join(Root(), unpackedName)
	dir := filepath.Join(home, fmt.Sprintf("%x", xxh3.Hash128(fmt.Append(nil, st.Dev, st.Ino, st.Size, st.Mtim, st.Ctim)).Bytes()))
	if err := os.MkdirAll(home, 0o700); err != nil || hasEvents(dir) {
		return dir, err
	}
	var disk unix.Statfs_t
	size := le.Uint64(header[len(packMagic):])
	if unix.Statfs(home, &disk) == nil && size > disk.Bavail*uint64(disk.Bsize)/10*9 {
		return "", &Error{path, fmt.Sprintf("it unpacks to %d MB, which would fill the disk", size>>20), "free some space, or set REPRISE_TRACE_DIR"}
	} else if size >= announced {
		announce(size)
	}
	temp, err := os.MkdirTemp(home, tempPrefix)
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(temp) //nolint:errcheck // gone, if all went well
	if err := readMembers(in, temp, size); err != nil {
		if _, local := errors.AsType[*fs.PathError](err); local {
			return "", fmt.Errorf("cannot unpack %s: %w", path, err)
		}
		return "", damaged(path, "%v", err)
	}
	if err := os.Rename(temp, dir); err != nil && !hasEvents(dir) {
		return "", err
	}
	return dir, nil
}

func readMembers(in io.Reader, dir string, left uint64) error {
	decompressor, err := zstd.NewReader(in, zstd.WithDecoderMaxWindow(32<<20))
	if err != nil {
		return err
	}
	defer decompressor.Close()
	for archive, count := tar.NewReader(decompressor), 0; ; {
		member, err := archive.Next()
		if errors.Is(err, io.EOF) && left == 0 {
			return nil
		} else if err != nil {
			return err
		}
		count++
		if member.Typeflag != tar.TypeReg || !isMember(member.Name) || exists(filepath.Join(dir, member.Name)) ||
			uint64(member.Size) > left || count > mostMembers {
			return fmt.Errorf("it has no place for %q, of %d bytes", member.Name, member.Size)
		}
		left -= uint64(member.Size)
		out, err := os.OpenFile(filepath.Join(dir, member.Name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o500)
		if err != nil {
			return err
		}
		_, err = io.Copy(out, archive)
		if err := errors.Join(err, out.Close()); err != nil {
			return err
		}
	}
}

// PruneUnpacked removes the copies that Unpack made.
func PruneUnpacked() error { return os.RemoveAll(filepath.Join(Root(), unpackedName)) }
