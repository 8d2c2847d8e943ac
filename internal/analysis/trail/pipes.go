package trail

import (
	"encoding/binary"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/steps"
)

// A trace does not say what a descriptor is. So pipes and socket pairs are followed from the calls that
// make them, through those that copy and close descriptors, and their bytes are counted.

// stream is a pipe, or one direction of a socket pair.
type stream struct {
	read, written uint64
	writes        []*steps.Step
}

// end is a descriptor. Either of its streams may be nil.
type end struct {
	in, out      *stream
	closesOnExec bool
}

// descriptors holds a process's ends.
type descriptors map[int32]end

// delivery is a read, and the write that some of its bytes came from.
type delivery struct {
	read, write *steps.Step
	offset      uint64 // of those bytes, within the write
}

// findDelivery finds who sent size bytes, at an offset within what a thread's next call after an event reads.
// It returns nil if they did not come from within the recording.
func findDelivery(t *trace.Trace, tid trace.Tid, after trace.Seq, offset, size uint64) (*delivery, error) {
	tables := map[trace.Tid]descriptors{}
	var read *steps.Step
	var from *stream
	for step, err := range steps.All(t, 0) {
		if err != nil {
			return nil, err
		}
		e := step.Event
		if tables[step.Pid] == nil {
			tables[step.Pid] = descriptors{}
		}
		fds := tables[step.Pid]
		if read == nil && step.Returned() && !step.Failed() && e.Tid == tid && e.Seq > after {
			if read, from = step, fds[int32(e.Syscall.Args[0])].in; from == nil {
				return nil, nil
			}
			offset += from.read
		}
		for _, op := range e.Ops {
			if op.Kind == trace.OpSpawn && op.Pid != step.Pid {
				tables[op.Pid] = maps.Clone(fds)
			}
		}
		if e.Kind == trace.KindExec {
			maps.DeleteFunc(fds, func(_ int32, d end) bool { return d.closesOnExec })
		} else if step.Returned() && !step.Failed() {
			fds.apply(step)
		}
		if read != nil && from.written > offset { // A write may be numbered after the read that it served.
			return from.deliveryAt(read, offset, size)
		}
	}
	return nil, nil
}

func (s *stream) deliveryAt(read *steps.Step, offset, size uint64) (*delivery, error) {
	for _, write := range s.writes {
		n := uint64(write.Event.Syscall.Result)
		if offset+size <= n {
			return &delivery{read, write, offset}, nil
		} else if offset < n {
			break
		}
		offset -= n
	}
	return nil, lostError("it came through a pipe, in parts")
}

// apply takes account of a call that has succeeded.
func (fds descriptors) apply(step *steps.Step) {
	c := step.Event.Syscall
	fd, command := int32(c.Args[0]), c.Args[1]
	duplicate := func(closesOnExec bool) {
		if d, ok := fds[fd]; ok {
			fds[int32(c.Result)] = end{d.in, d.out, closesOnExec}
		} else {
			delete(fds, int32(c.Result))
		}
	}
	switch nr := c.Nr; {
	case nr == unix.SYS_PIPE, nr == unix.SYS_PIPE2, nr == unix.SYS_SOCKETPAIR:
		fds.open(c, step.Event.Ops)
	case nr == unix.SYS_CLOSE:
		delete(fds, fd)
	case nr == unix.SYS_CLOSE_RANGE:
		for n, d := range fds {
			if uint32(n) >= uint32(c.Args[0]) && uint32(n) <= uint32(c.Args[1]) {
				if fds[n] = (end{d.in, d.out, true}); c.Args[2]&unix.CLOSE_RANGE_CLOEXEC == 0 {
					delete(fds, n)
				}
			}
		}
	case nr == unix.SYS_DUP, nr == unix.SYS_DUP2, nr == unix.SYS_DUP3:
		duplicate(nr == unix.SYS_DUP3 && c.Args[2]&unix.O_CLOEXEC != 0)
	case nr == unix.SYS_FCNTL && (command == unix.F_DUPFD || command == unix.F_DUPFD_CLOEXEC):
		duplicate(command == unix.F_DUPFD_CLOEXEC)
	case nr == unix.SYS_FCNTL && command == unix.F_SETFD:
		fds[fd] = end{fds[fd].in, fds[fd].out, c.Args[2]&unix.FD_CLOEXEC != 0}
	default:
		fds.count(step)
	}
}

func (fds descriptors) open(c *trace.Syscall, ops []trace.Op) {
	i := slices.IndexFunc(ops, func(op trace.Op) bool { return op.Kind == trace.OpWrite && len(op.Data) == 8 })
	if i < 0 {
		return
	}
	closesOnExec := c.Nr != unix.SYS_PIPE && c.Args[1]&unix.O_CLOEXEC != 0 // SOCK_CLOEXEC is the same bit.
	forth, back := &stream{}, (*stream)(nil)
	if c.Nr == unix.SYS_SOCKETPAIR {
		back = &stream{}
	}
	fds[int32(binary.LittleEndian.Uint32(ops[i].Data))] = end{forth, back, closesOnExec}
	fds[int32(binary.LittleEndian.Uint32(ops[i].Data[4:]))] = end{back, forth, closesOnExec}
}

func (fds descriptors) count(step *steps.Step) {
	c := step.Event.Syscall
	flow := flowOf(uint64(c.Nr), c.Args)
	if flow == nil {
		return
	}
	if s := fds[int32(c.Args[flow.Fd])].out; s != nil && flow.Sends {
		s.written, s.writes = s.written+uint64(c.Result), append(s.writes, step)
	}
	peeks := flow.Flags != 0 && c.Args[flow.Flags]&unix.MSG_PEEK != 0
	if s := fds[int32(c.Args[0])].in; s != nil && (!flow.Sends && !peeks || c.Nr == unix.SYS_SPLICE) {
		s.read += uint64(c.Result)
	}
}

// flowOf returns nil unless the call's result is a number of bytes that it has moved through a descriptor.
func flowOf(nr uint64, args linux.Args) *linux.Flow {
	if row := linux.Lookup(nr, args); row != nil && row.Flow != nil &&
		slices.Contains([]linux.FlowKind{linux.FlowBuffer, linux.FlowIovec, linux.FlowMsghdr, linux.FlowKernel}, row.Flow.Kind) {
		return row.Flow
	}
	return nil
}

// buffers is the memory that a call moves bytes from or to, in order.
type buffers []linux.Range

func buffersOf(mem linux.Memory, flow *linux.Flow, args linux.Args) (list buffers) {
	const mostIovecs = 1024
	arch := linux.ArchOf(mem)
	iovecSize, iovInMsghdr := int(2*arch.Word()), 2*arch.Word()
	at, n := args[1], args[2]
	switch flow.Kind {
	case linux.FlowBuffer:
		return buffers{linux.Span(linux.Addr(at), n)}
	case linux.FlowMsghdr:
		n, _ = source.Word(mem, linux.Addr(at+iovInMsghdr+arch.Word()))
		at, _ = source.Word(mem, linux.Addr(at+iovInMsghdr))
	case linux.FlowKernel:
		return nil
	}
	for b := mem.Peek(linux.Addr(at), iovecSize*int(min(n, mostIovecs))); len(b) >= iovecSize; b = b[iovecSize:] {
		list = append(list, linux.Span(linux.Addr(arch.Get(b, 0)), arch.Get(b, 1)))
	}
	return list
}

func (b buffers) offsetOf(r linux.Range) (offset uint64, ok bool) {
	for _, buffer := range b {
		if buffer.Start <= r.Start && r.End <= buffer.End {
			return offset + uint64(r.Start-buffer.Start), true
		}
		offset += buffer.Len()
	}
	return 0, false
}

func (b buffers) addressOf(offset uint64) linux.Addr {
	for _, buffer := range b {
		if offset < buffer.Len() {
			return buffer.Start + linux.Addr(offset)
		}
		offset -= buffer.Len()
	}
	return 0
}

// peek returns up to n of their bytes, from an offset.
func (b buffers) peek(mem linux.Memory, offset, n uint64) (data []byte) {
	for _, buffer := range b {
		skip := min(offset, buffer.Len())
		offset -= skip
		data = append(data, mem.Peek(buffer.Start+linux.Addr(skip), int(min(buffer.Len()-skip, n-uint64(len(data)))))...)
	}
	return data
}

// written returns what a call's effects put in them.
func (b buffers) written(ops []trace.Op) (data []byte) {
	for _, op := range ops {
		if offset, ok := b.offsetOf(linux.Span(op.Addr, uint64(len(op.Data)))); ok && op.Kind == trace.OpWrite && offset == uint64(len(data)) {
			data = append(data, op.Data...)
		}
	}
	return data
}
