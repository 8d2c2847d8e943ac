package python

import (
	"debug/elf"
	"errors"
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// dispatcher describes the interpreter's loop, which jumps through a table to the handler of each opcode.
type dispatcher struct {
	*Build
	table [256]uint64
	known map[uint64]inputs // by handler
	// usual is what a handler is given, if it does not show that itself.
	usual inputs
}

// inputs says where the frame and the address of the instruction are, at the start of a handler.
type inputs struct{ frame, next operand }

// operand is a register, or the word at a distance from it, plus a number.
type operand struct {
	register       x86asm.Reg // is 0 if the value is not known
	indirect       bool
	distance, plus int64
}

var errNoTable = errors.New("this CPython does not dispatch as the usual builds do; build it with --with-computed-gotos")

// findDispatcher looks at each address that the loop names, for 256 pointers to code of which many lead back into the loop.
func (b *Build) findDispatcher() (*dispatcher, error) {
	relocated, tried := b.relocations(), map[uint64]bool{}
	code := b.contents(b.eval.Value, b.eval.Size)
	for at := 0; at < len(code); {
		shape, ok := patch.Decode(code[at:])
		if !ok {
			break
		}
		inst, _ := x86asm.Decode(code[at:], 64) // What it lacks has no operands here.
		at += shape.Len
		for _, arg := range inst.Args {
			m, _ := arg.(x86asm.Mem)
			addr := uint64(int32(m.Disp))
			if m.Base == x86asm.RIP && inst.Op == x86asm.LEA {
				addr += b.eval.Value + uint64(at)
			} else if m.Base != 0 || m.Scale != 8 {
				continue
			}
			if !tried[addr] {
				tried[addr] = true
				if d := b.dispatcherAt(addr, relocated); d != nil {
					return d, nil
				}
			}
		}
	}
	return nil, errNoTable
}

func (b *Build) relocations() map[uint64]uint64 {
	const entrySize = 24
	addends := map[uint64]uint64{}
	if s := b.file.Section(".rela.dyn"); s != nil {
		data, _ := s.Data() // Without them no table is found.
		for entry := range slices.Chunk(data[:len(data)/entrySize*entrySize], entrySize) {
			if elf.R_X86_64(le.Uint32(entry[8:])) == elf.R_X86_64_RELATIVE {
				addends[le.Uint64(entry)] = le.Uint64(entry[16:])
			}
		}
	}
	return addends
}

func (b *Build) dispatcherAt(addr uint64, relocated map[uint64]uint64) *dispatcher {
	d, inside := &dispatcher{Build: b, known: map[uint64]inputs{}}, 0
	data := b.contents(addr, 8*256)
	for i := range len(data) / 8 {
		d.table[i] = max(le.Uint64(data[8*i:]), relocated[addr+8*uint64(i)])
		if d.table[i]-b.eval.Value < b.eval.Size {
			inside++
		}
	}
	isCode := func(target uint64) bool {
		return slices.ContainsFunc(b.file.Progs, func(p *elf.Prog) bool { return p.Flags&elf.PF_X != 0 && target-p.Vaddr < p.Filesz })
	}
	if inside < 32 || slices.ContainsFunc(d.table[:], func(target uint64) bool { return !isCode(target) }) {
		return nil
	}
	for _, name := range []string{"NOP", "LOAD_CONST", "PUSH_NULL"} {
		var ok bool
		d.usual, ok = b.inputsAt(d.table[instructionSets()[b.minor].byName[name].forms[0]])
		if ok {
			return d
		}
	}
	return nil
}

// inputsOf trusts a handler's own first store, unless the compiler has merged that with a later one.
func (d *dispatcher) inputsOf(handler uint64) inputs {
	in, ok := d.known[handler]
	if !ok {
		if in, ok = d.inputsAt(handler); !ok || in.next.plus != d.usual.next.plus || in.frame.plus != d.usual.frame.plus {
			in = d.usual
		}
		d.known[handler] = in
	}
	return in
}

// inputsAt follows a handler up to where it stores the address of its instruction in the frame, which is the first thing that each does.
func (b *Build) inputsAt(handler uint64) (inputs, bool) {
	values, overwritten := map[x86asm.Arg]operand{}, map[operand]bool{}
	for r := x86asm.RAX; r <= x86asm.R15; r++ {
		values[r] = operand{register: r}
	}
	slot := func(m x86asm.Mem) (o operand) {
		if base := values[m.Base]; m.Index == 0 && m.Segment == 0 && !base.indirect {
			o = operand{register: base.register, indirect: true, distance: base.plus + int64(int32(m.Disp))}
		}
		return o
	}
	for code := b.contents(handler, 256); ; {
		shape, ok := patch.Decode(code)
		if !ok || slices.Contains([]patch.Kind{patch.Jump, patch.Branch, patch.JumpIndirect, patch.Call, patch.CallIndirect, patch.Return, patch.Trap}, shape.Kind) {
			return inputs{}, false
		}
		inst, _ := x86asm.Decode(code, 64) // What it lacks, such as endbr64, changes no general register.
		code = code[shape.Len:]
		from, fromMemory := inst.Args[1].(x86asm.Mem)
		result := operand{}
		switch n, immediate := inst.Args[1].(x86asm.Imm); {
		case inst.Op == x86asm.CMP || inst.Op == x86asm.TEST:
			continue
		case inst.Op == x86asm.MOV && !fromMemory:
			result = values[inst.Args[1]]
		case inst.Op == x86asm.MOV && !overwritten[slot(from)]:
			result = slot(from)
		case inst.Op == x86asm.LEA && from.Index == 0:
			result = values[from.Base]
			result.plus += int64(int32(from.Disp))
		case inst.Op == x86asm.ADD && immediate:
			result = values[inst.Args[0]]
			result.plus += int64(n)
		}
		switch to := inst.Args[0].(type) {
		case x86asm.Mem:
			if frame := values[to.Base]; inst.Op == x86asm.MOV && to.Disp == frameInstruction && to.Index == 0 && to.Base != x86asm.RSP {
				return inputs{frame, result}, frame.register != 0 && result.register != 0
			}
			overwritten[slot(to)] = true
		case x86asm.Reg:
			if whole := wholeRegister(to); whole == to {
				values[to] = result
			} else {
				delete(values, whole)
			}
		}
	}
}

func wholeRegister(r x86asm.Reg) x86asm.Reg {
	switch {
	case r <= x86asm.BL:
		return x86asm.RAX + r - x86asm.AL
	case r <= x86asm.R15B: // After al to bl come ah to bh, and then spl onwards.
		return x86asm.RAX + r - x86asm.AH
	case r <= x86asm.R15:
		return x86asm.RAX + (r-x86asm.AX)%16
	}
	return 0
}
