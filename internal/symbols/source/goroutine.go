package source

import (
	"bytes"
	"encoding/binary"
	"sort"
	"strings"

	"github.com/go-delve/delve/pkg/dwarf/frame"

	"github.com/reprise-dev/reprise/internal/linux"
)

// Goroutine returns the runtime.g of a thread that is in Go's code.
func Goroutine(mem linux.Memory, regs *linux.Regs) uint64 {
	if regs.Arch() == linux.AMD64 {
		return regs.R14
	}
	g, _ := Word(mem, linux.Addr(regs.ThreadPointer()-4))
	return g
}

// acrossGoStacks corrects the rules of a 32-bit function of Go's runtime that has changed stacks. No frame pointer leads back there.
func (p *Program) acrossGoStacks(mem linux.Memory, a *Activation, function string, rules *frame.FrameContext) *frame.FrameContext {
	if rules == nil {
		return nil
	}
	moved := *rules
	switch strings.TrimSuffix(function, ".abi0") {
	case "runtime.nanotime1", "runtime.walltime":
		moved.CFA.Reg = rbp // They keep the stack pointer there.
	case "runtime.systemstack", "runtime.asmcgocall":
		sp, ok := p.switchedFrom(mem, a.Regs.thread)
		if !ok {
			return nil
		}
		moved.CFA.Offset = int64(sp + 4 - uint64(a.Regs.SP()))
	}
	return &moved
}

// switchedFrom returns the stack pointer of the goroutine that a 32-bit thread has left for the system's stack. The start of
// runtime.g is fixed, but the place of curg in runtime.m is not. So this looks for a goroutine that points back, and was left in that way.
func (p *Program) switchedFrom(mem linux.Memory, thread uint64) (sp uint64, ok bool) {
	const machineAt, spAt, pcAt, searched = 24, 28, 32, 512
	word := func(a uint64) uint64 {
		v, _ := Word(mem, linux.Addr(a))
		return v
	}
	machine := word(word(thread-4) + machineAt)
	for at := machine; machine != 0 && at < machine+searched; at += 4 {
		g := word(at)
		if word(g+machineAt) != machine || word(g+spAt) == 0 {
			continue
		}
		pc := word(g + pcAt)
		if m := p.ModuleAt(linux.Addr(pc)); m != nil && strings.HasPrefix(m.GoFunction(pc-m.Bias), "runtime.systemstack_switch") {
			return word(g + spAt), true
		}
	}
	return 0, false
}

// goRules makes unwind rules from the runtime's own table of stack depths, which survives stripping. It follows runtime/symtab.go, from Go 1.18.
// Only 32-bit code needs that, since it has no frame pointer.
func (f *File) goRules(pc uint64) (rules *frame.FrameContext) {
	const headerSize, count, tables, functions, depthsAt = 8, 0, 6, 7, 16
	if f.Arch() != linux.I386 || !f.IsGo() || f.goPlace(pc).Function == "" {
		return nil
	}
	data := f.goData.get(f, func() ([]byte, error) { return sectionData(f.ELF, ".gopclntab"), nil })
	if le.Uint32(data)|1 != 0xfffffff1 {
		return nil
	}
	f.Try(func() {
		word := linux.I386.Get
		header, offset := data[headerSize:], pc-f.ELF.Section(".text").Addr
		list := data[word(header, functions):]
		i := sort.Search(int(word(header, count)), func(i int) bool { return word(list, 2*i) > offset }) - 1
		steps := bytes.NewReader(data[word(header, tables)+word(list[word(list, 2*i+1)+depthsAt:], 0):])
		for end, depth := word(list, 2*i), int64(-1); rules == nil; {
			change, _ := binary.ReadVarint(steps) // The end of the table reads as 0 either way.
			length, _ := binary.ReadUvarint(steps)
			if change == 0 {
				return
			}
			if depth, end = depth+change, end+length; offset < end {
				rules = &frame.FrameContext{CFA: frame.DWRule{Rule: frame.RuleCFA, Reg: rsp, Offset: depth + 4},
					Regs: map[uint64]frame.DWRule{rip: {Rule: frame.RuleOffset, Offset: -4}}}
			}
		}
	})
	return rules
}
