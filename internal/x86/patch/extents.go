package patch

import (
	"cmp"
	"debug/elf"
	"slices"
	"sort"

	"github.com/reprise-dev/reprise/internal/linux"
)

// A table lists functions by ascending start. Entries are read on demand,
// since a scan looks at a few hundred out of as many as 100,000.
type table struct {
	count  int
	start  func(i int) linux.Addr
	extent func(i int) linux.Range
}

func tableOf(functions []linux.Range) table {
	slices.SortFunc(functions, func(a, b linux.Range) int {
		return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.End, b.End))
	})
	return table{
		count:  len(functions),
		start:  func(i int) linux.Addr { return functions[i].Start },
		extent: func(i int) linux.Range { return functions[i] },
	}
}

// locate returns the function that holds addr, from the first table that has one.
// Failing that, it returns the gap around addr, which is at most bounds.
func locate(tables []table, addr linux.Addr, bounds linux.Range) (extent linux.Range, known bool) {
	gap := bounds
	for _, t := range tables {
		next := sort.Search(t.count, func(i int) bool { return t.start(i) > addr })
		if next > 0 {
			f := t.extent(next - 1)
			if f.Contains(addr) {
				return f, true
			}
			if f.End <= addr {
				gap.Start = max(gap.Start, f.End)
			}
		}
		if next < t.count {
			gap.End = min(gap.End, t.start(next))
		}
	}
	return gap, false
}

// symbolTable lists the sized function symbols that overlap the gaps, which must be
// in order. Sorting all the symbols of a large program would take longer than the scan.
func (m *image) symbolTable(gaps []linux.Range) table {
	var functions []linux.Range
	for _, s := range m.sections {
		if len(gaps) == 0 || s.kind != elf.SHT_SYMTAB && s.kind != elf.SHT_DYNSYM {
			continue
		}
		for sym := s.data; uint64(len(sym)) >= m.symbolLen; sym = sym[m.symbolLen:] {
			f := linux.Span(linux.Addr(m.word(sym[m.symbolValue:], 0)), m.word(sym[m.symbolValue:], 1))
			if elf.ST_TYPE(sym[m.symbolInfo]) != elf.STT_FUNC || le.Uint16(sym[m.symbolInfo+2:]) == 0 || f.End <= f.Start {
				continue
			}
			i := sort.Search(len(gaps), func(i int) bool { return gaps[i].End > f.Start })
			if i < len(gaps) && gaps[i].Overlaps(f) {
				functions = append(functions, f)
			}
		}
	}
	return tableOf(functions)
}
