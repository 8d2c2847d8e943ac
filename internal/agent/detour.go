package agent

import (
	"bytes"
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// MaxStub bounds the size of one stub.
const MaxStub = 256

// Serves reports whether a detour at this site could ever spare a stop.
func Serves(s *patch.Site) bool {
	if s.Cover == 0 || !Handles(s.Kind) {
		return false
	}
	return s.Kind != patch.Syscall || s.Nr < 0 || MayServe(uint64(s.Nr))
}

// Detour returns the jump that replaces the first bytes of a site at address
// at, or its springboard if it has one, and the stub that it leads to. The stub runs the instructions before the
// site's own, and then enters the agent with no register changed.
func Detour(s *patch.Site, at, stubAt linux.Addr) (jump, stub []byte, ok bool) {
	jump, ok = patch.Jmp(at+linux.Addr(s.Springboard), stubAt)
	moved, err := patch.Move(s.Code[:s.At], at, stubAt)
	if !ok || err != nil {
		return nil, nil, false
	}
	site := uint64(at) + uint64(s.At)
	stub = slices.Grow(moved.Code, 2*11+7) // what follows
	for half := range uint32(2) {
		stub = le.AppendUint32(appendSiteStore(stub, half), uint32(site>>(32*half)))
	}
	stub = le.AppendUint32(append(stub, 0xff, 0x24, 0x25), uint32(entryTable)+8*uint32(entryIndex[s.Kind])) // jmp *abs
	return append(jump, bytes.Repeat([]byte{0xcc}, max(s.Cover-len(jump), 0))...), stub, len(stub) <= MaxStub
}

// appendSiteStore appends movl $imm, abs for one half of the site's address, up to the immediate.
func appendSiteStore(code []byte, half uint32) []byte {
	return le.AppendUint32(append(code, 0xc7, 0x04, 0x25), uint32(control+offSite)+4*half)
}

// SiteOfStub returns the address of a detour's site, if code is where its stub first touches the agent's memory.
func SiteOfStub(code []byte) (site linux.Addr, ok bool) {
	for half := range uint32(2) {
		if code, ok = bytes.CutPrefix(code, appendSiteStore(nil, half)); !ok || len(code) < 4 {
			return 0, false
		}
		site, code = site|linux.Addr(le.Uint32(code))<<(32*half), code[4:]
	}
	return site, true
}

// Disarm returns a copy of an instruction that cannot be trapped, such as
// cpuid, with its opcode's 0x0f changed to hlt, so that it faults. patch.Rearm undoes that.
func Disarm(inst []byte) []byte { return bytes.Replace(inst, []byte{0x0f}, []byte{0xf4}, 1) }

// Trapping decodes code that faulted, and reports whether it is an instruction
// that reads a hidden input, disarmed or not.
func Trapping(code []byte) (patch.Inst, bool) {
	inst, ok := patch.Decode(code)
	if _, original, disarmed := patch.Rearm(code); disarmed {
		inst = original
	}
	switch inst.Kind {
	case patch.Cpuid, patch.Rdtsc, patch.Rdtscp, patch.Rdrand, patch.Rdseed, patch.Rdpid, patch.Lsl:
		return inst, ok
	}
	return inst, false
}

// SavesVectors returns the length of our code for lazy binding, if that is how code begins, and otherwise 0.
func SavesVectors(code []byte) int { return patch.VectorSave{Via: VectorImage}.Begins(code) }
