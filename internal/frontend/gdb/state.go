package gdb

import (
	"bytes"
	"encoding/hex"
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
)

// registerValues returns the current thread's values of some registers, end to end.
func (s *session) registerValues(registers []register) (values []byte) {
	t := s.threadOr(s.current)
	var xstate []byte
	if slices.ContainsFunc(registers, func(r register) bool { return r.word < 0 }) {
		xstate, _ = s.view().Space().Xstate(t) // they then read as zero, and the next move says why
	}
	for _, r := range registers {
		values = append(values, r.get(&t.Regs, xstate)...)
	}
	return values
}

func (s *session) setRegisters(registers []register, values []byte) string {
	switch old := s.registerValues(registers); {
	case len(old) != len(values):
		return replyMalformed
	case bytes.Equal(old, values):
		return replyOK
	case registers[0].name == "orig_rax" && s.diversion == nil: // GDB writes it on a restart
		return replyOK
	case !s.divert():
		return replyRefused
	}
	t, space := s.threadOr(s.current), s.diversion.Space()
	before, err := space.Xstate(t)
	if err != nil {
		return replyRefused
	}
	xstate := slices.Clone(before)
	for _, r := range registers {
		r.set(&t.Regs, xstate, values[:r.size])
		values = values[r.size:]
	}
	if !bytes.Equal(xstate, before) && space.SetXstate(t, xstate) != nil {
		return replyRefused
	}
	return replyOK
}

func (s *session) readRegisters(*fields) string {
	return hex.EncodeToString(s.registerValues(s.registers))
}

func (s *session) writeRegisters(f *fields) string {
	if values := f.hex(";"); !f.bad {
		return s.setRegisters(s.registers, values)
	}
	return replyMalformed
}

func (s *session) readRegister(f *fields) string {
	if n := f.number(";"); !f.bad && n < uint64(len(s.registers)) {
		return hex.EncodeToString(s.registerValues(s.registers[n : n+1]))
	}
	return replyMalformed
}

func (s *session) writeRegister(f *fields) string {
	if n, value := f.number("="), f.hex(";"); !f.bad && n < uint64(len(s.registers)) {
		return s.setRegisters(s.registers[n:n+1], value)
	}
	return replyMalformed
}

func (s *session) peek(a linux.Addr, n int) []byte {
	if b := s.blockAt(a); b != nil {
		rest := b.data[a-b.Start:]
		return rest[:min(n, len(rest))]
	}
	return s.view().Space().Peek(a, n)
}

// readMemory has no binary twin, since GDB and LLDB disagree on the reply to x.
func (s *session) readMemory(f *fields) string {
	a, n := linux.Addr(f.number(",")), f.number("")
	switch data := s.peek(a, int(min(n, maxPacket))); {
	case f.bad:
		return replyMalformed
	// Delve does not notice a short reply.
	case len(data) == 0 && n > 0, s.client == clientDelve && uint64(len(data)) < n:
		return replyRefused
	default:
		return hex.EncodeToString(data)
	}
}

func (s *session) writeMemory(f *fields, payload func() []byte) string {
	a, n, data := linux.Addr(f.number(",")), f.number(":"), payload()
	if f.bad || n != uint64(len(data)) {
		return replyMalformed
	}
	if b := s.blockAt(a); b != nil && n <= uint64(b.End-a) {
		copy(b.data[a-b.Start:], data)
		return replyOK
	}
	// What cannot be read is not the program's.
	old := s.peek(a, len(data))
	if bytes.Equal(old, data) || len(old) == len(data) && s.divert() && s.diversion.Space().Raw().Write(a, data) == nil {
		return replyOK
	}
	return replyRefused
}

func (s *session) writeHex(f *fields) string {
	return s.writeMemory(f, func() []byte { return f.hex("") })
}

func (s *session) writeBinary(f *fields) string { return s.writeMemory(f, f.binary) }
