package source

import (
	"bytes"
	"debug/elf"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
)

const debugRoot = "/usr/lib/debug"

// findDebugFile looks where GDB does. It returns nil if f needs no separate file, or has none.
func (f *File) findDebugFile() (*elf.File, error) {
	if hasSection(f.ELF, "info") {
		return nil, nil
	}
	var paths []string
	id := buildID(f.ELF)
	if len(id) > 1 {
		paths = append(paths, fmt.Sprintf("%s/.build-id/%x/%x.debug", debugRoot, id[:1], id[1:]))
	}
	link, sum := debugLink(f.ELF)
	if dir := filepath.Dir(f.Name); link != "" {
		paths = append(paths, filepath.Join(dir, link), filepath.Join(dir, ".debug", link), filepath.Join(debugRoot, dir, link))
	}
	for _, path := range paths {
		file, err := openRegular(path)
		if err != nil {
			continue
		}
		// A file of another build would give wrong lines.
		e, err := elf.NewFile(file)
		if err == nil && hasSection(e, "info") && (len(id) > 0 && bytes.Equal(buildID(e), id) || len(id) == 0 && checksum(file) == sum) {
			f.library.open = append(f.library.open, file)
			return e, nil
		}
		_ = file.Close() // read-only
	}
	return nil, nil
}

func sectionData(e *elf.File, name string) []byte {
	if s := e.Section(name); s != nil {
		data, _ := s.Data()
		return data
	}
	return nil
}

func buildID(e *elf.File) []byte {
	const header = 16 // three words and "GNU\0"
	note := sectionData(e, ".note.gnu.build-id")
	return note[min(header, len(note)):]
}

func debugLink(e *elf.File) (name string, sum uint32) {
	data := sectionData(e, ".gnu_debuglink")
	link, rest, _ := bytes.Cut(data, []byte{0})
	if len(rest) < 4 {
		return "", 0
	}
	return string(link), le.Uint32(rest[len(rest)-4:])
}

func checksum(file *os.File) uint32 {
	hash := crc32.NewIEEE()
	_, _ = io.Copy(hash, file) // a short read gives a sum that does not match
	return hash.Sum32()
}
