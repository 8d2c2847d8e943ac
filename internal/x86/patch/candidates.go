package patch

import (
	"bytes"
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
)

// candidates returns, in order, each address in text whose bytes spell the opcode
// of a site or of a trampoline's xrstor. Most are parts of other instructions.
func (m Mode) candidates(text region) []linux.Addr {
	// All these opcodes but fnstenv's start with 0f, which is too common to search for. The search
	// is for a rarer byte of each, a block at a time so that the passes share the cache.
	const block = 16 << 10
	code := text.data
	var found []linux.Addr
	for start := 0; start < len(code); start += block {
		end := min(start+block, len(code))
		for _, rare := range [...]byte{0x03, 0x05, 0x31, 0xa2, 0xae, 0xc7, 0xd0, 0xd9, 0xf9} {
			distance := 1
			if rare == 0xd9 {
				distance = 0
			} else if rare >= 0xd0 {
				distance = 2
			}
			for at := start; ; at++ {
				n := bytes.IndexByte(code[at:end], rare)
				if n < 0 {
					break
				}
				at += n
				if first := at - distance; first >= 0 && (distance == 0 || code[first] == 0x0f) && m.isCandidate(code[first:]) {
					found = append(found, text.addr+linux.Addr(first))
				}
			}
		}
	}
	slices.Sort(found)
	return found
}

func (m Mode) isCandidate(code []byte) bool {
	i, ok := m.Decode(code)
	return ok && (i.Kind.isSite() || i.showsProcessor() || string(code[:i.Len]) == xrstor)
}
