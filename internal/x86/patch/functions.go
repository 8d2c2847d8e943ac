package patch

import (
	"cmp"
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
)

// Functions lists the functions that an ELF file's unwind tables or Go's function table describe, as ranges of offsets in order.
func Functions(file []byte) (list []linux.Range) {
	m, ok := parseImage(file)
	if !ok {
		return nil
	}
	texts := m.text()
	for _, t := range []table{m.goTable(), m.unwindTable()} {
		for i := range t.count {
			extent := t.extent(i)
			for _, text := range texts {
				if r := text.cut(extent); len(r.data) > 0 && r.addr == extent.Start {
					list = append(list, linux.Span(linux.Addr(r.offset), uint64(len(r.data))))
				}
			}
		}
	}
	slices.SortFunc(list, func(a, b linux.Range) int { return cmp.Compare(a.Start, b.Start) })
	return slices.CompactFunc(list, func(a, b linux.Range) bool { return a.Start == b.Start })
}
