package dap

import (
	"context"
	"encoding/base64"
	"fmt"
	"slices"

	"github.com/google/go-dap"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/safetext"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/x86/insn"
)

const mostBytes, mostInstructions = 1 << 20, 1 << 14

func (a *adapter) readMemory(_ context.Context, args dap.ReadMemoryArguments) (any, error) {
	addr, err := parseAddress(args.MemoryReference, args.Offset)
	if err != nil {
		return nil, err
	}
	n := min(max(args.Count, 0), mostBytes)
	var data []byte
	for len(data) < n && a.d.Program().MappingAt(addr+linux.Addr(len(data))) != nil { // This leaves out reprise's own memory.
		at := addr + linux.Addr(len(data))
		part := a.d.Space().Peek(at, int(min(uint64(n-len(data)), uint64(a.d.Program().MappingAt(at).End-at))))
		if len(part) == 0 {
			break
		}
		data = append(data, part...)
	}
	// The next page may be readable again.
	end := addr + linux.Addr(len(data))
	unreadable := min(n-len(data), int(end.PageDown()+linux.PageSize-end))
	return dap.ReadMemoryResponseBody{Address: addr.String(), Data: base64.StdEncoding.EncodeToString(data), UnreadableBytes: unreadable}, nil
}

func (a *adapter) decode(pc linux.Addr) *insn.State {
	return insn.StateOf(a.d.Space(), &linux.Regs{Rip: uint64(pc)}, nil)
}

// lengthAt is 1 for what is no instruction.
func (a *adapter) lengthAt(pc linux.Addr) linux.Addr {
	return linux.Addr(max(a.decode(pc).Shape.Len, 1))
}

// before lists the instructions that lead up to pc. Only the start of a function says where they begin.
func (a *adapter) before(pc linux.Addr) (list []linux.Addr) {
	const padding = 64
	start := pc - 1
	for at := pc - 1; pc-at <= padding; at-- {
		if extent, ok := a.d.Program().Extent(at); ok {
			start = extent.Start
			break
		}
	}
	for at := start; at < pc; at += a.lengthAt(at) {
		list = append(list, at)
	}
	if list == nil { // The address has wrapped around.
		return []linux.Addr{start}
	}
	return list
}

func (a *adapter) disassemble(_ context.Context, args dap.DisassembleArguments) (any, error) {
	pc, err := parseAddress(args.MemoryReference, args.Offset)
	if err != nil {
		return nil, err
	}
	if skip := args.InstructionOffset; args.InstructionCount < 0 || args.InstructionCount > mostInstructions || skip < -mostInstructions || skip > mostInstructions {
		return nil, fmt.Errorf("at most %d instructions can be disassembled or skipped at once", mostInstructions)
	}
	addrs := []linux.Addr{pc}
	for len(addrs) <= -args.InstructionOffset {
		addrs = slices.Concat(a.before(addrs[0]), addrs)
	}
	first := len(addrs) - 1 + args.InstructionOffset
	for len(addrs) < first+args.InstructionCount {
		addrs = append(addrs, addrs[len(addrs)-1]+a.lengthAt(addrs[len(addrs)-1]))
	}
	list := []dap.DisassembledInstruction{}
	for _, at := range addrs[min(first, len(addrs)):][:args.InstructionCount] {
		list = append(list, a.instruction(at))
	}
	return dap.DisassembleResponseBody{Instructions: list}, nil
}

func (a *adapter) instruction(pc linux.Addr) dap.DisassembledInstruction {
	program, in := a.d.Program(), a.decode(pc)
	out := dap.DisassembledInstruction{Address: pc.String(), Instruction: "(bad)"}
	if !program.Executable(pc) {
		return out
	}
	out.InstructionBytes = fmt.Sprintf("% x", a.d.Space().Peek(pc, max(in.Shape.Len, 1)))
	if out.InstructionBytes == "f3 0f 1e fa" {
		out.Instruction = "endbr64"
	} else if out.InstructionBytes == "f3 0f 1e fb" {
		out.Instruction = "endbr32"
	} else if in.Known() {
		out.Instruction = in.Text(func(addr uint64) (string, uint64) {
			symbol, _ := program.SymbolAt(linux.Addr(addr))
			return safetext.Text(source.Demangle(symbol.Name)), symbol.Addr
		})
	}
	if symbol, ok := program.SymbolAt(pc); ok {
		out.Symbol = safetext.Text(source.Demangle(symbol.Name))
	}
	if m := program.ModuleAt(pc); m != nil && !a.d.IsSystemLibrary(m) {
		if place := program.Places(pc)[0]; place.Line != 0 && a.sources.describe(place.File) != nil {
			out.Location, out.Line = a.sources.describe(place.File), place.Line-1+a.lineBase
		}
	}
	return out
}
