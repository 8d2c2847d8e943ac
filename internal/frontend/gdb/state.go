package gdb

import (
	"bytes"
	"encoding/hex"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/timeline"
)

// registerValues returns the current thread's values of some registers, end to end.
func (c *connection) registerValues(registers []register) (values []byte) {
	t := c.threadOr(c.current)
	var xstate []byte
	if slices.ContainsFunc(registers, func(r register) bool { return r.word < 0 }) {
		xstate, _ = c.view().Space().Xstate(t) // On failure the registers read as zero, and the next move reports the error.
	}
	regs := t.Regs
	regs.OrigRax = regs.Number()
	if c.Stop.Reason == timeline.AtCall && c.Stop.Tid == t.Tid && c.diversion == nil { // as the kernel shows them, also before one of the agent's calls
		noCall := -int64(unix.ENOSYS)
		regs.OrigRax, regs.Rax = uint64(c.Stop.Call), uint64(noCall)
	}
	for _, r := range registers {
		values = append(values, r.get(&regs, xstate)...)
	}
	return values
}

func (c *connection) setRegisters(registers []register, values []byte) string {
	switch old := c.registerValues(registers); {
	case len(old) != len(values):
		return replyMalformed
	case bytes.Equal(old, values):
		return replyOK
	case registers[0].is("orig_rax") && c.diversion == nil: // GDB writes it on a restart
		return replyOK
	// A jump or a return would leave the user in the diversion, where no system call works.
	case c.begun == 0 && c.threadInCall(0) == nil && slices.ContainsFunc(registers, func(r register) bool { return r.is("rip", "rsp") }):
		return replyRefused
	case !c.divert():
		return replyRefused
	}
	t, space := c.threadOr(c.current), c.diversion.Space()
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

func (c *connection) readRegisters(*fields) string {
	return hex.EncodeToString(c.registerValues(c.registers()))
}

func (c *connection) writeRegisters(f *fields) string {
	values := f.hex(";")
	if !f.bad {
		return c.setRegisters(c.registers(), values)
	}
	return replyMalformed
}

func (c *connection) readRegister(f *fields) string {
	n := f.number(";")
	if !f.bad && n < uint64(len(c.registers())) {
		return hex.EncodeToString(c.registerValues(c.registers()[n : n+1]))
	}
	return replyMalformed
}

func (c *connection) writeRegister(f *fields) string {
	n, value := f.number("="), f.hex(";")
	if !f.bad && n < uint64(len(c.registers())) {
		return c.setRegisters(c.registers()[n:n+1], value)
	}
	return replyMalformed
}

func (c *connection) peek(a linux.Addr, n int) []byte {
	if b := c.blockAt(a); b != nil {
		rest := b.data[a-b.Start:]
		return rest[:min(n, len(rest))]
	}
	return c.view().Space().Peek(a, n)
}

// readMemory handles m. The binary x packet is not offered, since GDB and LLDB disagree on its reply.
func (c *connection) readMemory(f *fields) string {
	a, n := linux.Addr(f.number(",")), f.number("")
	data := c.peek(a, int(min(n, maxPacket)))
	if c.client == clientGDB && !c.readsXML && c.arch() == linux.AMD64 {
		data = c.loader().redirectNames(c.Files, c.Mappings, a, int(min(n, maxPacket)), data)
	}
	switch {
	case f.bad:
		return replyMalformed
	// Delve does not notice a short reply.
	case len(data) == 0 && n > 0, c.client == clientDelve && uint64(len(data)) < n:
		return replyRefused
	default:
		return hex.EncodeToString(data)
	}
}

func (c *connection) writeMemory(f *fields, payload func() []byte) string {
	a, n, data := linux.Addr(f.number(",")), f.number(":"), payload()
	if f.bad || n != uint64(len(data)) {
		return replyMalformed
	}
	if b := c.blockAt(a); b != nil && n <= uint64(b.End-a) {
		copy(b.data[a-b.Start:], data)
		return replyOK
	}
	// Memory that Peek hides is reprise's own, and must not be written.
	old := c.peek(a, len(data))
	if bytes.Equal(old, data) || len(old) == len(data) && c.divert() && c.diversion.Space().Raw().Write(a, data) == nil {
		return replyOK
	}
	return replyRefused
}

func (c *connection) writeHex(f *fields) string {
	return c.writeMemory(f, func() []byte { return f.hex("") })
}

func (c *connection) writeBinary(f *fields) string { return c.writeMemory(f, f.binary) }

// transfer handles qXfer.
func (c *connection) transfer(f *fields) string {
	object, operation, annex := f.text(":"), f.text(":"), f.text(":")
	if object == "siginfo" && operation == "write" { // GDB restores siginfo when a function call ends.
		c.begun = max(c.begun-1, 0)
		return replyOK
	}
	if operation != "read" {
		return replyUnknown
	}
	offset, n := f.number(","), f.number("")
	if f.bad {
		return replyMalformed
	}
	var data []byte
	switch space := c.view().Space(); object {
	case "features":
		data = []byte(targetDescription(c.arch(), c.registers())[annex])
		if len(data) == 0 {
			return replyRefused
		}
	case "auxv":
		data = space.Auxv
	case "exec-file":
		data = []byte(c.Files.Executable(space.Space))
	case "libraries-svr4":
		data = c.loader().libraryList(c.Files, c.Mappings())
	case "threads":
		data = c.threadsDocument()
	case "siginfo":
		data, c.begun = new(c.siginfo.Convert(linux.AMD64, c.arch()))[:], c.begun+1
	default:
		return replyUnknown
	}
	data = data[min(offset, uint64(len(data))):]
	if 0 < n && n < uint64(len(data)) {
		return "m" + escape(data[:n])
	}
	return "l" + escape(data[:min(n, uint64(len(data)))])
}
