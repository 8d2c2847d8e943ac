package probe

import (
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

const int3 = 0xcc

// RunsWhole reports whether an instruction must be run to a breakpoint, not
// stepped: pushf and popf leak the trap flag, rep steps once per byte, and under
// KVM a step of cpuid can take the next instruction too.
func RunsWhole(inst patch.Inst) bool {
	return inst.Kind == patch.Pushf || inst.Kind == patch.Rep || inst.Kind == patch.Cpuid
}

// entry is how a thread gets from the program's code to a region's copy.
type entry uint8

const (
	byJump entry = iota
	byBreakpoint
	byDebugReg
)

// region is a few instructions that run from a copy, with probes between them.
type region struct {
	// probed is the address of the debug register that leads to a copied loop.
	probed linux.Addr

	arch    linux.Arch
	at      linux.Addr
	code    []byte // the program's bytes from at
	span    patch.Span
	entry   entry
	probes  []int // indexes, by address and then by priority
	written []byte
	looped  bool // it is a whole loop

	copyAt     linux.Addr
	copied     []byte
	places     []patch.Place // where the copy's state is the program's
	traps      []trap
	conditions []linux.Range // that may fault, each followed by conditionEnd
}

// trap is an int3 in a copy.
type trap struct {
	after linux.Addr // where the thread then stands
	pc    linux.Addr // where the program stands
	probe int        // or -1, before an instruction that must run in place
}

func (r *region) here() linux.Addr { return r.copyAt + linux.Addr(len(r.copied)) }

func (r *region) holds(pc linux.Addr) bool { return r.copyAt <= pc && pc <= r.here() }

// build lays out the copy at address at.
func (r *region) build(at linux.Addr, probes []*Probe) {
	r.copyAt, r.copied, r.places, r.traps, r.conditions = at, nil, nil, nil, nil
	for offset := 0; ; {
		pc := r.at + linux.Addr(offset)
		r.places = append(r.places, patch.Place{Old: pc, New: r.here()})
		if offset >= r.span.Len {
			r.jumpTo(pc)
			if r.looped {
				r.closeLoop()
			}
			return
		}
		for _, i := range r.probes {
			switch p := probes[i]; {
			case p.At != pc:
			case r.arch == linux.I386:
				r.appendProbe32(i, p)
			default:
				r.appendProbe(i, p)
			}
		}
		inst, ok := patch.In(r.arch).Decode(r.code[offset:])
		if ok && patch.Movable(inst) {
			if moved, err := patch.In(r.arch).Move(r.code[offset:][:inst.Len], pc, r.here()); err == nil {
				r.copied = append(r.copied, moved.Code...)
				offset += inst.Len
				continue
			}
			if inst.Kind == patch.Jump || inst.Kind == patch.Branch {
				r.branchFar(r.code[offset:][:inst.Len], inst.Target(pc))
				offset += inst.Len
				continue
			}
		}
		r.copied = append(r.copied, int3)
		r.traps = append(r.traps, trap{r.here(), pc, -1})
		return
	}
}

// jumpTo appends a jump to any address.
func (r *region) jumpTo(target linux.Addr) {
	jump, near := patch.Jmp(r.here(), target)
	if !near {
		jump = le.AppendUint64([]byte{0xff, 0x25, 0, 0, 0, 0}, uint64(target)) // jmp *0(%rip)
	}
	r.copied = append(r.copied, jump...)
}

// branchFar appends a branch whose target is out of reach. It goes by way of a jump just before it.
func (r *region) branchFar(code []byte, target linux.Addr) {
	r.copied = append(r.copied, 0xeb, 0) // jmp over
	via, start := r.here(), len(r.copied)
	r.jumpTo(target)
	r.copied[start-1] = byte(len(r.copied) - start)
	moved, _ := patch.Move(code, 0, 0) // a branch can always stay where it is
	r.copied = append(r.copied, moved.Code...)
	le.PutUint32(r.copied[len(r.copied)-4:], uint32(via-r.here()))
}

// appendProbe appends a probe's test, counter and trap.
func (r *region) appendProbe(index int, p *Probe) {
	restore := Load(Load(nil, rax, SavedRax), rcx, SavedRcx)
	counter := counters + Datum(8*index)
	decrement := Store(append(Load(nil, rcx, counter), 0x48, 0x8d, 0x49, 0xff), rcx, counter) // lea -1(%rcx), %rcx
	var count []byte
	if p.Confirm == nil && p.Seen == nil {
		if !p.Unranked {
			count = notePass(count, index)
		}
		count = append(count, decrement...)
		count = append(count, 0xe3, 0x02, 0xeb, byte(len(restore)+1)) // jrcxz trap; jmp on
	}
	count = append(append(count, restore...), int3)

	code := Store(Store(r.copied, rax, SavedRax), rcx, SavedRcx)
	if p.Seen != nil {
		code = append(code, decrement...)
	}
	if p.mayFault {
		r.conditions = append(r.conditions, linux.Span(r.copyAt+linux.Addr(len(code)), uint64(len(p.Test)-len(conditionEnd()))))
	}
	if p.Test != nil {
		code = append(append(code, p.Test...), 0xe3, 0x02, 0xeb, byte(len(count)))
	}
	r.copied = append(code, count...)
	r.traps = append(r.traps, trap{r.here(), p.At, index})
	r.copied = append(r.copied, restore...)
}

// notePass appends the code, for either mode, that says which probe has passed last.
func notePass(code []byte, index int) []byte {
	return le.AppendUint32(absolute32(code, 0xc7, 0, lastPassed), uint32(index+1)) // movl
}
