package store

import (
	"archive/tar"
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/blob"
)

// packMagic opens a skippable zstd frame of 16 bytes, which the u64 size of all members completes.
const packMagic = "\x50\x2a\x4d\x18\x10\x00\x00\x00reprise1"

// member is a file on its way into a pack. It has either a path or data.
type member struct {
	path string
	data []byte
	size int64
}

// isMember reports whether a pack may hold a file of this name.
func isMember(name string) bool {
	return filepath.IsLocal(name) && name != "." && len(name) <= maxBaseName && !strings.Contains(name, "/") &&
		name != treeName && !strings.HasPrefix(name, blob.TempPrefix)
}

// Pack writes the whole trace and its attachments to one new file.
func Pack(t *trace.Trace, path string, attached *trace.Attachments) error {
	members, err := listMembers(t, attached)
	if err != nil {
		return err
	}
	var size uint64
	for _, m := range members {
		size += uint64(m.size)
	}
	out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s already exists; name a new file", path)
	} else if err != nil {
		return fmt.Errorf("cannot write the pack: %w", err)
	}
	if _, err = out.Write(binary.LittleEndian.AppendUint64([]byte(packMagic), size)); err == nil {
		err = writeMembers(out, members)
	}
	if err = cmp.Or(err, out.Close()); err != nil {
		_ = os.Remove(path)
		return fmt.Errorf("cannot write the pack: %w", err)
	}
	return nil
}

func listMembers(t *trace.Trace, attached *trace.Attachments) (map[string]member, error) {
	members := map[string]member{}
	// If the recording goes on, the second listing has every file that the events in the first refer to.
	for range 2 {
		entries, err := os.ReadDir(t.Dir)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			name := entry.Name()
			info, err := entry.Info()
			if _, listed := members[name]; listed || err != nil || !info.Mode().IsRegular() || !isMember(name) {
				continue
			}
			if id := trace.FileID(name); id.Valid() {
				if err := t.Verify(id); err != nil {
					return nil, err
				}
			}
			members[name] = member{path: filepath.Join(t.Dir, name), size: info.Size()}
		}
	}
	if len(members)+len(attached.Outside) >= maxMembers {
		return nil, fmt.Errorf("a pack holds fewer than %d files; copy the trace's folder instead", maxMembers)
	}
	for id, path := range attached.Outside {
		info, err := os.Stat(path)
		if err != nil {
			return nil, err
		}
		members[string(id)] = member{path: path, size: info.Size()}
	}
	list, err := json.Marshal(attached)
	members[trace.AttachmentsName] = member{data: list, size: int64(len(list))}
	return members, err
}

func writeMembers(out io.Writer, members map[string]member) error {
	compressor, err := zstd.NewWriter(out)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(compressor)
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if err := members[name].write(archive, name); err != nil {
			return err
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return compressor.Close()
}

func (m member) write(archive *tar.Writer, name string) error {
	var in io.Reader = bytes.NewReader(m.data)
	if m.path != "" {
		f, _, err := blob.OpenRegular(m.path)
		if err != nil {
			return err
		}
		defer f.Close() //nolint:errcheck // read-only
		in = f
	}
	if err := archive.WriteHeader(&tar.Header{Name: name, Size: m.size, Mode: 0o500}); err != nil {
		return err
	}
	_, err := io.CopyN(archive, in, m.size)
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("%s changed meanwhile", m.path)
	}
	return err
}
