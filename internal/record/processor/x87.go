package processor

import (
	"golang.org/x/arch/x86/x86asm"

	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

// fnstenv stores the segment selectors of the last x87 instruction. Intel's processors have stored zeros
// since Haswell. Others store real ones, which each context switch clears, so there the instruction traps.

// Its first byte is changed to cli, since with hlt it could be taken for another disarmed instruction.
const x87Escape, cli = 0xd9, 0xfa

func (m *Model) storesSelectors() bool {
	const zeroSelectors = 1 << 13
	return cpu.Answer(&m.cpu, 7, 0).Ebx&zeroSelectors == 0
}

// emulateEnvironment completes e if t stands at a disarmed fnstenv. code is what lies there, and may be changed.
func emulateEnvironment(t *proc.Task, code []byte, e *trace.Event) (done bool, err error) {
	escape := 0
	if len(code) > 1 && code[0]&0xf0 == 0x40 { // a REX prefix
		escape++
	}
	if len(code) == 0 || code[escape] != cli {
		return false, nil
	}
	code[escape] = x87Escape
	inst, undecoded := x86asm.Decode(code, t.Regs.Arch().Bits())
	operand, inMemory := inst.Args[0].(x86asm.Mem)
	if undecoded != nil || inst.Op != x86asm.FNSTENV || !inMemory {
		return false, nil //nolint:nilerr // the program gets its SIGSEGV
	}
	xstate, err := t.Xstate()
	if err != nil {
		return false, err
	}
	if !store(t, addressOf(operand, &inst, &t.Regs), cpu.StoreEnvironment(xstate), e) {
		return false, nil
	}
	t.Regs.Rip += uint64(inst.Len)
	if cpu.MaskExceptions(xstate) {
		e.Xstate, err = xstate, t.SetXstate(xstate)
	}
	return true, err
}
