package patch

import (
	"bytes"
	"debug/elf"
	"iter"

	"github.com/reprise-dev/reprise/internal/linux"
)

// Fields of moduledata, and of pcHeader after its first 8 bytes, in words. From runtime/symtab.go in Go 1.18 and later.
const (
	pcHeaderCount     = 0
	pcHeaderFunctions = 7
	pcHeaderWords     = 8
	moduleMinPC       = 20
	moduleMaxPC       = 21
)

// goTable lists a Go program's functions from the runtime's own table, which
// survives stripping. Each extent includes the padding after the function.
func (m *image) goTable() table {
	for _, name := range []string{".gopclntab", ".data.rel.ro.gopclntab"} {
		if t, ok := m.goTableAt(m.section(name).addr); ok {
			return t
		}
	}
	// An external linker may have merged the table into another section.
	if m.section(".go.buildinfo").data != nil {
		r := m.section(".data.rel.ro")
		for at := range occurrences(r.data, []byte("\xff\xff\xff\x00\x00\x01")) {
			if t, ok := m.goTableAt(r.addr + linux.Addr(at) - 1); ok {
				return t
			}
		}
	}
	return table{}
}

func (m *image) goTableAt(header linux.Addr) (table, bool) {
	h, word := m.at(header).data, linux.Arch(m.mode).Word()
	if uint64(len(h)) < 8+pcHeaderWords*word || le.Uint64(h)&^1 != word<<56|0x0001_0000_fffffff0 {
		return table{}, false
	}
	count := int(uint32(m.word(h[8:], pcHeaderCount)))
	entries := slice(h, m.word(h[8:], pcHeaderFunctions), uint64(count)*8+4)
	if entries == nil {
		return table{}, false
	}
	entry := func(i int) linux.Addr { return linux.Addr(le.Uint32(entries[8*i:])) }
	// Entries count from the start of Go's text, which with cgo is not that of the
	// section. Since Go 1.26 only moduledata has it.
	for text := range m.goTextRanges(header) {
		if text.End-text.Start != entry(count)-entry(0) || !m.executable(text.Start) {
			continue
		}
		start := func(i int) linux.Addr { return text.Start - entry(0) + entry(i) }
		extent := func(i int) linux.Range { return linux.Range{Start: start(i), End: start(i + 1)} }
		return table{count, start, extent}, true
	}
	return table{}, false
}

// goTextRanges yields minpc and maxpc from whatever could be moduledata,
// which starts with a pointer to the header.
func (m *image) goTextRanges(header linux.Addr) iter.Seq[linux.Range] {
	arch := linux.Arch(m.mode)
	word := arch.Word()
	return func(yield func(linux.Range) bool) {
		for _, s := range m.segments {
			if s.flags&elf.PF_W == 0 {
				continue
			}
			for at := range occurrences(s.data, arch.Append(nil, uint64(header))) {
				c := cursor{data: s.data[at:]}
				c.take(moduleMinPC * word)
				if !yield(linux.Range{Start: linux.Addr(c.fixed(word)), End: linux.Addr(c.fixed(word))}) {
					return
				}
			}
		}
		// Some linkers leave the pointers of a position-independent file blank.
		for module, value := range m.relocations {
			if value == header {
				yield(linux.Range{Start: m.relocated(module + 8*moduleMinPC), End: m.relocated(module + 8*moduleMaxPC)})
				return
			}
		}
	}
}

// relocations yields the address and value of each pointer that the loader rebases.
func (m *image) relocations(yield func(addr, value linux.Addr) bool) {
	const relaLen = 24 // Elf64_Rela
	for _, s := range m.sections {
		for r := s.data; s.kind == elf.SHT_RELA && len(r) >= relaLen; r = r[relaLen:] {
			if le.Uint64(r[8:]) == uint64(elf.R_X86_64_RELATIVE) &&
				!yield(linux.Addr(le.Uint64(r)), linux.Addr(le.Uint64(r[16:]))) {
				return
			}
		}
	}
}

func (m *image) relocated(pointer linux.Addr) linux.Addr {
	for addr, value := range m.relocations {
		if addr == pointer {
			return value
		}
	}
	return 0
}

// occurrences yields each index of pattern in data.
func occurrences(data, pattern []byte) iter.Seq[int] {
	return func(yield func(int) bool) {
		for at := 0; ; at++ {
			n := bytes.Index(data[at:], pattern)
			if n < 0 || !yield(at+n) {
				return
			}
			at += n
		}
	}
}
