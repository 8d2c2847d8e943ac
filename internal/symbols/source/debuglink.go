package source

import (
	"bytes"
	"debug/elf"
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

// DebugLinks is what an ELF file says about where its debug information is.
type DebugLinks struct {
	IsELF, hasDWARF bool
	MaySplit        bool // into .dwo files
	BuildID         string
	Link            string
	linkCRC         uint32
	// The supplement holds what dwz found several files to have in common.
	supplement, SupplementID string
}

// ReadDebugLinks gives the zero value for anything but an ELF file.
func ReadDebugLinks(path string) (o DebugLinks) {
	defer func() { _ = recover() }()                                        // debug/elf may panic on a damaged file
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() { // Opening a pipe would block.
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
	o.IsELF, o.MaySplit = true, f.Section(".debug_addr") != nil
	o.hasDWARF = f.Section(".debug_info") != nil || f.Section(".zdebug_info") != nil
	const noteHeader = 16 // three words and "GNU"
	if note := section(".note.gnu.build-id"); len(note) > noteHeader {
		o.BuildID = hex.EncodeToString(note[noteHeader:])
	}
	if name, rest, _ := bytes.Cut(section(".gnu_debuglink"), []byte{0}); len(rest) >= 4 {
		o.Link, o.linkCRC = filepath.Base(string(name)), le.Uint32(rest[len(rest)-4:])
	}
	name, id, _ := bytes.Cut(section(".gnu_debugaltlink"), []byte{0})
	o.supplement, o.SupplementID = string(name), hex.EncodeToString(id)
	// DWARF 5's form has a version, a flag that marks the supplement itself, a name, and an ID after its length.
	if sup := section(".debug_sup"); len(sup) > 0 {
		name, id, _ = bytes.Cut(sup[3:], []byte{0})
		if sup[2] != 0 {
			o.BuildID = hex.EncodeToString(id[1:])
		} else {
			o.supplement, o.SupplementID = string(name), hex.EncodeToString(id[1:])
		}
	}
	return o
}

// BuildIDPath is where a debug file lies within a debug directory, or "".
func BuildIDPath(id string) string {
	if len(id) <= 2 {
		return ""
	}
	return filepath.Join(".build-id", id[:2], id[2:]+".debug")
}

// FindDebugFile returns this machine's separate debug file for a file that was installed as name, or "".
func (o DebugLinks) FindDebugFile(name string) string {
	if o.hasDWARF {
		return ""
	}
	if path := withBuildID(o.BuildID); path != "" || o.Link == "" {
		return path
	}
	for _, path := range o.linkedPaths(name) {
		if hasCRC(path, o.linkCRC) {
			return path
		}
	}
	return ""
}

// linkedPaths lists where the debug link of a file that was installed as name may lead.
func (o DebugLinks) linkedPaths(name string) (paths []string) {
	dir := filepath.Dir(name)
	// Where /lib leads to /usr/lib, packages may still go by the former.
	for _, dir := range []string{dir, filepath.Join(dir, ".debug"), systemDebug + dir, systemDebug + strings.TrimPrefix(dir, "/usr")} {
		if o.Link != "" {
			paths = append(paths, filepath.Join(dir, o.Link))
		}
	}
	return paths
}

// FindSupplement returns the dwz file, or "". It takes the name of the file that o was read from.
func (o DebugLinks) FindSupplement(name string) string {
	if target, err := filepath.EvalSymlinks(name); err == nil {
		name = target
	}
	if filepath.IsAbs(o.supplement) {
		return withBuildID(o.SupplementID, o.supplement)
	}
	return withBuildID(o.SupplementID, filepath.Join(filepath.Dir(name), o.supplement))
}

// withBuildID returns the first file that has the ID, among paths and then the system's debug files.
func withBuildID(id string, paths ...string) string {
	for _, path := range append(paths, filepath.Join(systemDebug, BuildIDPath(id))) {
		if id != "" && ReadDebugLinks(path).BuildID == id {
			return path
		}
	}
	return ""
}

func hasCRC(path string, want uint32) bool {
	if !ReadDebugLinks(path).IsELF {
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
