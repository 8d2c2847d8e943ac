package carry

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// systemDebug is where distributions install debug files. The search follows
// "Debugging Information in Separate Files" in GDB's manual.
const systemDebug = "/usr/lib/debug"

// object is what an ELF file says about where its debug information is.
type object struct {
	isELF, hasDWARF bool
	maySplit        bool // into .dwo files
	buildID         string
	link            string
	linkCRC         uint32
	// The supplement holds what dwz found several files to have in common.
	supplement, supplementID string
}

func readObject(path string) (o object) {
	defer func() { _ = recover() }() // debug/elf may panic on a damaged file
	if !isRegular(path) {
		return o
	}
	f, err := elf.Open(path)
	if err != nil {
		return o
	}
	defer f.Close() //nolint:errcheck // read-only
	section := func(name string) (data []byte) {
		if s := f.Section(name); s != nil && s.Type != elf.SHT_NOBITS {
			data, _ = io.ReadAll(io.LimitReader(s.Open(), 8<<10))
		}
		return data
	}
	o.isELF, o.maySplit = true, f.Section(".debug_addr") != nil
	o.hasDWARF = f.Section(".debug_info") != nil || f.Section(".zdebug_info") != nil
	const noteHeader = 16 // three words and "GNU"
	if note := section(".note.gnu.build-id"); len(note) > noteHeader {
		o.buildID = hex.EncodeToString(note[noteHeader:])
	}
	if name, rest, _ := bytes.Cut(section(".gnu_debuglink"), []byte{0}); len(rest) >= 4 {
		o.link, o.linkCRC = filepath.Base(string(name)), binary.LittleEndian.Uint32(rest[len(rest)-4:])
	}
	name, id, _ := bytes.Cut(section(".gnu_debugaltlink"), []byte{0})
	o.supplement, o.supplementID = string(name), hex.EncodeToString(id)
	return o
}

func buildIDPath(id string) string {
	if len(id) <= 2 {
		return ""
	}
	return filepath.Join(".build-id", id[:2], id[2:]+".debug")
}

// FindDebugFile returns this machine's separate debug file for the program
// or library at path, which was installed as name, or "".
func FindDebugFile(path, name string) string { return readObject(path).findDebugFile(name) }

func (o object) findDebugFile(name string) string {
	if o.hasDWARF {
		return ""
	}
	if path := withBuildID(o.buildID); path != "" || o.link == "" {
		return path
	}
	dir := filepath.Dir(name)
	// Where /lib leads to /usr/lib, packages may still go by the former.
	for _, dir := range []string{dir, filepath.Join(dir, ".debug"), systemDebug + dir, systemDebug + strings.TrimPrefix(dir, "/usr")} {
		if path := filepath.Join(dir, o.link); hasCRC(path, o.linkCRC) {
			return path
		}
	}
	return ""
}

// findSupplement takes the name of the file that o was read from.
func (o object) findSupplement(name string) string {
	if target, err := filepath.EvalSymlinks(name); err == nil {
		name = target
	}
	return withBuildID(o.supplementID, resolve(filepath.Dir(name), o.supplement))
}

// withBuildID returns the first file that has the ID, among paths and then the system's debug files.
func withBuildID(id string, paths ...string) string {
	for _, path := range append(paths, filepath.Join(systemDebug, buildIDPath(id))) {
		if id != "" && readObject(path).buildID == id {
			return path
		}
	}
	return ""
}

func hasCRC(path string, want uint32) bool {
	if !readObject(path).isELF {
		return false
	}
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close() //nolint:errcheck // read-only
	sum := crc32.NewIEEE()
	_, err = io.Copy(sum, f)
	return err == nil && sum.Sum32() == want
}
