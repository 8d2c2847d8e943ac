package source

import (
	"debug/elf"
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
)

// Relocation is a slot that the loader fills.
type Relocation struct {
	Slot, Addend uint64
	Kind         uint32      // an elf.R_X86_64 or an elf.R_386
	Symbol       *elf.Symbol // or nil
}

// Relocations lists those of the loader. It panics if the file is damaged, so callers go through Guard.
func (f *File) Relocations() (list []Relocation) {
	arch := f.Arch()
	symbols, _ := f.ELF.DynamicSymbols() // a static executable has none
	for _, s := range f.ELF.Sections {
		words := map[elf.SectionType]uint64{elf.SHT_REL: 2, elf.SHT_RELA: 3}[s.Type]
		if words == 0 || s.Flags&elf.SHF_ALLOC == 0 {
			continue
		}
		for entry := range slices.Chunk(sectionData(f.ELF, s.Name), int(words*arch.Word())) {
			r, info := Relocation{Slot: arch.Get(entry, 0)}, arch.Get(entry, 1)
			n := elf.R_SYM64(info)
			r.Kind = elf.R_TYPE64(info)
			if arch == linux.I386 {
				n, r.Kind = elf.R_SYM32(uint32(info)), elf.R_TYPE32(uint32(info))
			}
			if s.Type == elf.SHT_RELA {
				r.Addend = arch.Get(entry, 2)
			}
			if n > 0 && int(n) <= len(symbols) {
				r.Symbol = &symbols[n-1]
			}
			list = append(list, r)
		}
	}
	return list
}

// WordAt reads a word of the file by its address, or gives 0. A relocation of i386 has its addend there.
func (f *File) WordAt(addr uint64) uint64 {
	word := make([]byte, f.Arch().Word())
	for _, p := range f.ELF.Progs {
		if p.Type == elf.PT_LOAD && addr-p.Vaddr < p.Filesz {
			_, _ = p.ReadAt(word, int64(addr-p.Vaddr)) // What the file lacks is zero in memory too.
		}
	}
	return f.Arch().Get(word, 0)
}
