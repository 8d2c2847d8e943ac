package source

import (
	"debug/elf"
	"iter"

	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// Instructions decodes the code between two addresses, and gives the bytes of each instruction.
// It reads the file, since during a sweep memory holds probes.
func (f *File) Instructions(start, end uint64) iter.Seq2[uint64, []byte] {
	var code []byte
	for _, p := range f.ELF.Progs {
		if p.Type == elf.PT_LOAD && start-p.Vaddr < p.Filesz && start < end {
			const largest = 1 << 24
			code = make([]byte, min(end-start, largest))
			n, _ := p.ReadAt(code, int64(start-p.Vaddr)) // What was read is still right.
			code = code[:n]
		}
	}
	return func(yield func(uint64, []byte) bool) {
		for at := 0; at < len(code); {
			inst, ok := patch.In(f.Arch()).Decode(code[at:])
			if !ok || !yield(start+uint64(at), code[at:at+inst.Len]) {
				return
			}
			at += inst.Len
		}
	}
}
