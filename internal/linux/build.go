package linux

import (
	"encoding/binary"
	"syscall"
)

// This file is the vocabulary in which the table is written.

// cases are the rows of a Mux, by the value of its argument.
type cases = map[uint32]*Call

// traced is a call that always stops in the recorder.
func traced(name, args string, out ...Out) *Call { return &Call{Name: name, Args: args, Out: out} }

// fast is a call that the agent may record.
func fast(name, args string, out ...Out) *Call {
	return &Call{Name: name, Args: args, Out: out, Fast: true}
}

// absent is a call that fails as on a kernel built without it.
func absent(name, args, why string) *Call { return traced(name, args).refuse(syscall.ENOSYS, why) }

func tracedCase(out ...Out) *Call  { return traced("", "", out...) }
func fastCase(out ...Out) *Call    { return fast("", "", out...) }
func invalidCase(why string) *Call { return tracedCase().refuse(syscall.EINVAL, why) }

func (c *Call) blocks(b Block) *Call   { c.Block = b; return c }
func (c *Call) waits() *Call           { return c.blocks(BlockAlways) }
func (c *Call) rarelyWaits() *Call     { return c.blocks(BlockRarely) }
func (c *Call) reads() *Call           { return c.blocks(BlockRead) }
func (c *Call) role(r Role) *Call      { c.Role = r; return c }
func (c *Call) masks(m WaitMask) *Call { c.Mask = &m; return c }
func (c *Call) sets(arg int) *Call     { c.Setting = arg; return c }
func (c *Call) note(s string) *Call    { c.Note = s; return c }

func (c *Call) polls(b Block, timeout int) *Call { c.Timeout = timeout; return c.blocks(b) }
func (c *Call) waitsFor(timespec int) *Call      { c.Timespec = true; return c.polls(BlockAlways, timespec) }
func (c *Call) sink(fd int, k SinkKind) *Call    { c.Sink = &Sink{Fd: fd, Kind: k}; return c }
func (c *Call) writes(fd int, k SinkKind) *Call  { return c.sink(fd, k).blocks(BlockWrite) }
func (c *Call) at(offset int) *Call              { c.Sink.Offset = offset; return c }
func (c *Call) opaque(note string) *Call         { c.Opaque = true; return c.note(note) }

func (c *Call) refuse(err syscall.Errno, why string) *Call { c.Refuse = err; return c.note(why) }

// only refuses with EINVAL every value of the argument that has no case.
func (c *Call) only(arg int, known cases) *Call {
	return c.mux(arg, known).refuse(syscall.EINVAL, "Unknown commands are refused.")
}

func (c *Call) mux(arg int, known cases) *Call { return c.muxBits(arg, ^uint32(0), known) }

func (c *Call) muxBits(arg int, mask uint32, known cases) *Call {
	for _, exact := range known {
		exact.Name, exact.Args = c.Name, c.Args
	}
	c.Mux = &Mux{Arg: arg, Mask: mask, Cases: known}
	return c
}

func fixed(arg, size int) Out { return Out{Kind: Fixed, Arg: arg, Size: size} }

func resultBytes(arg, limit int) Out { return resultItems(arg, limit, 1) }

func resultItems(arg, limit, size int) Out {
	return Out{Kind: Result, Arg: arg, Len: limit, Size: size}
}

func counted(arg, count, size int) Out { return Out{Kind: Counted, Arg: arg, Len: count, Size: size} }
func sized(arg, length int) Out        { return Out{Kind: Sized, Arg: arg, Len: length} }
func bitmap(arg, bits int) Out         { return Out{Kind: FdSet, Arg: arg, Len: bits} }
func iovecs(arg, count int) Out        { return Out{Kind: Iovec, Arg: arg, Len: count} }

func custom(arg int, find func(Memory, Args) []Range) Out {
	return Out{Kind: Custom, Arg: arg, Find: find}
}

func (o Out) always() Out          { o.Always = true; return o }
func (o Out) after(header int) Out { o.Header = header; return o }

// peekUint reads an unsigned integer of size bytes. Unreadable memory gives 0:
// the kernel will fail with EFAULT before it uses the value.
func peekUint(m Memory, a uint64, size int) uint64 {
	var word [8]byte
	if copy(word[:], m.Peek(Addr(a), size)) < size {
		return 0
	}
	return binary.LittleEndian.Uint64(word[:])
}

// MaxTransfer is the kernel's MAX_RW_COUNT, the most that one call moves.
const MaxTransfer = 1<<31 - PageSize

// buffer is the n bytes at a, as a Custom output. Both numbers come from the
// program, so null and wrapping ranges are dropped and absurd lengths are cut.
func buffer(a, n uint64) []Range {
	n = min(n, MaxTransfer)
	if a == 0 || n == 0 || a+n < a {
		return nil
	}
	return []Range{Span(Addr(a), n)}
}
