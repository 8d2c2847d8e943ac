package patch

import (
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
)

// The opcodes that read the time-stamp counter.
const (
	RdtscCode  = "\x0f\x31"
	RdtscpCode = "\x0f\x01\xf9"
)

// Opcodes finds the instructions with the given opcodes in code, which is a process's
// copy of an ELF file from an offset on, and returns where in code their opcodes are.
// Unlike Scan it overlooks nothing: it reports false unless the file shows
// every other occurrence of those bytes to be part of another instruction.
func Opcodes(code, file []byte, offset uint64, opcodes ...string) (found []int, sure bool) {
	m, ok := parseImage(file)
	if !ok {
		return nil, false
	}
	tables := []table{m.goTable(), m.unwindTable()}
	f := function{mode: m.mode}
	for _, opcode := range opcodes {
		for at := range occurrences(code, []byte(opcode)) {
			place := offset + uint64(at)
			if string(slice(file, place, uint64(len(opcode)))) != opcode || !f.loadAround(m, tables, place) {
				return nil, false
			}
			within := int(place - f.offset)
			if s := &f.steps[f.index(f.addr+linux.Addr(within))]; s.at+int(s.opcodeAt) == within {
				found = append(found, at)
			}
		}
	}
	slices.Sort(found)
	return found, true
}

// loadAround loads the function at an offset into the file, if a table lists one and nothing in it looks like data.
func (f *function) loadAround(m *image, tables []table, offset uint64) bool {
	for _, text := range m.text() {
		if offset-text.offset >= uint64(len(text.data)) {
			continue
		}
		extent, known := locate(tables, text.addr+linux.Addr(offset-text.offset), text.span())
		return known && f.load(text.cut(extent), true) && !f.odd
	}
	return false
}
