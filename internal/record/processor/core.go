package processor

import (
	"strconv"

	"golang.org/x/arch/x86/x86asm"

	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// coreOf is the core on which a stopped task last ran. Linux shows it through rdpid, and as the limit of a segment.
func coreOf(t *proc.Task) uint64 {
	const processor = 39
	stat, err := t.Tid.Stat()
	if err != nil { // a death shows up as a stop
		return 0
	}
	core, _ := strconv.ParseUint(stat[processor], 10, 64)
	return core
}

// emulateLimit runs the lsl in code, and reports false if it would fault.
func emulateLimit(t *proc.Task, inst patch.Inst, code []byte) (bool, error) {
	const local, coreSegment, zeroFlag = 4, 0x7b, 1 << 6
	decoded, undecoded := x86asm.Decode(code, t.Regs.Arch().Bits())
	if undecoded != nil {
		return false, nil //nolint:nilerr // the program gets its SIGSEGV
	}
	var selector uint16
	if operand, inMemory := decoded.Args[1].(x86asm.Mem); !inMemory {
		selector = uint16(*t.Regs.GPR(inst.Source()))
	} else if data := t.Space.Mem.Peek(addressOf(operand, &decoded, &t.Regs), 2); len(data) == 2 {
		selector = le.Uint16(data)
	} else {
		return false, nil
	}
	limit, valid := cpu.SegmentLimit(selector) // all processes have the same global descriptors
	var err error
	if selector&local != 0 {
		limit, valid, err = localLimit(t, selector)
	} else if selector|3 == coreSegment {
		limit = uint32(coreOf(t))
	} else if t.Space.HasThreadAreas {
		if own, present, found := threadLimit(t, selector); found {
			limit, valid = own, present
		}
	}
	t.Regs.Eflags &^= zeroFlag
	if valid {
		setResult(&t.Regs, inst, uint64(limit))
		t.Regs.Eflags |= zeroFlag
	}
	return true, err
}
