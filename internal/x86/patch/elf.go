package patch

import (
	"bytes"
	"cmp"
	"debug/elf"
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
)

// elfLayout has the sizes of the structures of <elf.h>, and the offsets of those fields that we read and that move with the class.
type elfLayout struct {
	ident                                                string
	machine                                              elf.Machine
	fileLen, segmentLen, sectionLen, symbolLen           uint64
	segmentFlags, segmentOffset, symbolValue, symbolInfo uint64
}

var elfLayouts = [...]elfLayout{
	linux.AMD64: {elf.ELFMAG + "\x02\x01", elf.EM_X86_64, 64, 56, 64, 24, 4, 8, 8, 4},
	linux.I386:  {elf.ELFMAG + "\x01\x01", elf.EM_386, 52, 32, 40, 16, 24, 4, 4, 12},
}

// A region is a part of a file, and the address it is loaded at.
type region struct {
	data   []byte
	offset uint64
	addr   linux.Addr
}

func (r region) span() linux.Range { return linux.Span(r.addr, uint64(len(r.data))) }

// cut returns the part of r that lies in s.
func (r region) cut(s linux.Range) region {
	start, end := max(s.Start, r.addr), min(s.End, r.span().End)
	if start >= end {
		return region{}
	}
	return region{r.data[start-r.addr : end-r.addr], r.offset + uint64(start-r.addr), start}
}

type segment struct {
	region
	flags elf.ProgFlag
}

type section struct {
	region
	name  string
	kind  elf.SectionType
	flags elf.SectionFlag
}

// An image is an ELF file, less any part that its headers place out of bounds.
// It stands in for elf.File, which copies what it reads and may panic on damage.
type image struct {
	file []byte
	mode Mode
	elfLayout
	segments    []segment // the loadable ones
	sections    []section
	frameHeader region
}

func parseImage(file []byte) (*image, bool) {
	for arch, l := range elfLayouts {
		if uint64(len(file)) < l.fileLen || string(file[:len(l.ident)]) != l.ident || elf.Machine(le.Uint16(file[18:])) != l.machine {
			continue
		}
		// Three words follow the version, and four counts and sizes end the header.
		m, counts := &image{file: file, mode: Mode(arch), elfLayout: l}, file[l.fileLen-8:]
		m.readSegments(slice(file, m.word(file[24:], 1), uint64(le.Uint16(counts))*l.segmentLen))
		m.readSections(slice(file, m.word(file[24:], 2), uint64(le.Uint16(counts[4:]))*l.sectionLen), uint64(le.Uint16(counts[6:])))
		return m, true
	}
	return nil, false
}

// word returns word i of b.
func (m *image) word(b []byte, i int) uint64 { return linux.Arch(m.mode).Get(b, i) }

func (m *image) region(offset, addr, size uint64) region {
	if addr+size < addr {
		return region{}
	}
	return region{slice(m.file, offset, size), offset, linux.Addr(addr)}
}

func (m *image) readSegments(table []byte) {
	for h := range slices.Chunk(table, int(m.segmentLen)) {
		words := h[m.segmentOffset:]
		r := m.region(m.word(words, 0), m.word(words, 1), m.word(words, 3))
		switch elf.ProgType(le.Uint32(h)) {
		case elf.PT_LOAD:
			m.segments = append(m.segments, segment{r, elf.ProgFlag(le.Uint32(h[m.segmentFlags:]))})
		case elf.PT_GNU_EH_FRAME:
			m.frameHeader = r
		}
	}
}

func (m *image) readSections(table []byte, namesIndex uint64) {
	var names []byte
	if h := slice(table, namesIndex*m.sectionLen, m.sectionLen); h != nil {
		names = slice(m.file, m.word(h[8:], 2), m.word(h[8:], 3))
	}
	for h := range slices.Chunk(table, int(m.sectionLen)) {
		s := section{kind: elf.SectionType(le.Uint32(h[4:])), flags: elf.SectionFlag(m.word(h[8:], 0))}
		if s.kind == elf.SHT_NOBITS {
			continue
		}
		s.region = m.region(m.word(h[8:], 2), m.word(h[8:], 1), m.word(h[8:], 3))
		name := names[min(int(le.Uint32(h)), len(names)):]
		const longestName = 32 // of those we look up
		name, _, _ = bytes.Cut(name[:min(len(name), longestName)], []byte{0})
		s.name = string(name)
		m.sections = append(m.sections, s)
	}
}

// section returns the section of that name, or an empty region.
func (m *image) section(name string) region {
	for _, s := range m.sections {
		if s.name == name {
			return s.region
		}
	}
	return region{}
}

// at returns a cursor on what is loaded from addr to the end of its segment.
func (m *image) at(addr linux.Addr) cursor {
	for _, s := range m.segments {
		if s.span().Contains(addr) {
			return cursor{data: s.data[addr-s.addr:], addr: addr}
		}
	}
	return cursor{failed: true}
}

// text returns the executable parts of the file, in order and disjoint. Sections
// narrow the segments, in which some linkers put read-only data as well.
func (m *image) text() []region {
	var found []region
	for _, seg := range m.segments {
		if seg.flags&elf.PF_X == 0 {
			continue
		}
		before := len(found)
		for _, s := range m.sections {
			if r := seg.cut(s.span()); s.flags&elf.SHF_EXECINSTR != 0 && len(r.data) > 0 {
				found = append(found, r)
			}
		}
		if len(found) == before {
			found = append(found, seg.region)
		}
	}
	slices.SortFunc(found, func(a, b region) int { return cmp.Compare(a.offset, b.offset) })
	var text []region
	var end uint64
	for _, r := range found {
		if r.offset >= end && len(r.data) > 0 {
			text, end = append(text, r), r.offset+uint64(len(r.data))
		}
	}
	return text
}

// executable reports whether addr lies in an executable segment.
func (m *image) executable(addr linux.Addr) bool {
	return slices.ContainsFunc(m.segments, func(s segment) bool {
		return s.flags&elf.PF_X != 0 && s.span().Contains(addr)
	})
}
