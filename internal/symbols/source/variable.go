package source

import (
	"debug/elf"
	"fmt"
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
)

// DescribeAddress names the variable at an address, if it is one of the executable at path, whose code was mapped at text.
func DescribeAddress(path string, text, addr linux.Addr) string {
	file, err := elf.Open(path)
	if err != nil {
		return addr.String()
	}
	defer file.Close() //nolint:errcheck // read-only
	code := slices.IndexFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_LOAD && p.Flags&elf.PF_X != 0 })
	symbols, _ := file.Symbols() // it may be stripped
	for i := 0; code >= 0 && i < len(symbols); i++ {
		s := &symbols[i]
		if offset := uint64(addr-text+linux.Addr(file.Progs[code].Vaddr).PageDown()) - s.Value; elf.ST_TYPE(s.Info) == elf.STT_OBJECT && offset < s.Size {
			return fmt.Sprintf("%v, in %s", addr, Demangle(s.Name))
		}
	}
	return addr.String()
}
