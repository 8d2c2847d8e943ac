package uring

import (
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/async"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
)

func (p *Proxy) prepareRegister(t *proc.Task, c *proc.Call) error {
	r, err := p.need(t, c.Args[0], c.Args[1]&linux.RegisterByIndex != 0)
	if err != nil {
		return err
	}
	command := uint32(c.Args[1]) &^ linux.RegisterByIndex
	switch {
	case r == nil:
	case command == linux.RegisterBufferRing:
		err = r.prepareBufferRing(t, c)
	case command == linux.RegisterSyncCancel:
		err = r.prepareSyncCancel(t, c)
	default:
		c.OnSuccess(func(e *trace.Event) error {
			if r.Ring == nil {
				return nil
			}
			return p.noteRegistered(t, c, r, command, e)
		})
	}
	if agent.Refused(err) { // there is no room for the mirror
		return proc.Refuse(unix.ENOMEM)
	}
	return err
}

// substitute has io_uring_register take a changed copy of its argument.
func (r *ring) substitute(t *proc.Task, c *proc.Call, arg []byte) error {
	live, err := r.common.Mirror(r.space).Put(t, linux.Addr(c.Args[2]), arg)
	if err == nil {
		t.Regs.Rdx = uint64(live)
	}
	return err
}

// noteRegistered follows a command that has succeeded.
func (p *Proxy) noteRegistered(t *proc.Task, c *proc.Call, r *ring, command uint32, e *trace.Event) error {
	at, count, done := linux.Addr(c.Args[2]), uint32(c.Args[3]), uint32(c.Result)
	// The arguments that we read begin with 32 bits. A table is at 8 in struct io_uring_rsrc_update, and at 16 in io_uring_rsrc_register.
	field := func(offset linux.Addr) linux.Addr {
		var b [8]byte
		copy(b[:], r.space.Mem.Peek(at+offset, len(b)))
		return linux.Addr(le.Uint64(b[:]))
	}
	switch first := uint32(field(0)); command {
	case linux.RegisterBuffers:
		r.noteBuffers(0, count, at)
	case linux.RegisterBuffers2:
		r.noteBuffers(0, first, field(16))
	case linux.RegisterBuffersUpdate:
		r.noteBuffers(first, done, field(8))
	case linux.UnregisterBuffers:
		clear(r.Registered[:r.registered])
		r.registered = 0
	case linux.RegisterFiles:
		r.noteFiles(t, 0, count, at)
	case linux.RegisterFiles2:
		r.noteFiles(t, 0, first, field(16))
	case linux.RegisterFilesUpdate, linux.RegisterFilesUpdate2:
		r.noteFiles(t, first, done, field(8))
	case linux.UnregisterFiles:
		for index := range r.files {
			r.setFile(index, nil)
		}
	case linux.RegisterEventfd, linux.RegisterEventfdAsync:
		ours, _ := copyDescriptor(t, uint64(first)) // we have copied the ring's, so only a death fails this
		r.setEventfd(ours)
	case linux.UnregisterEventfd:
		r.setEventfd(-1)
	case linux.UnregisterBufferRing:
		r.group(uint16(field(regGroup))).User = 0
	case linux.RegisterRingFds, linux.UnregisterRingFds:
		for i := range linux.Addr(done) {
			index := uint32(field(i * linux.RingUpdateSize))
			p.unregister(t, index)
			if command == linux.RegisterRingFds {
				p.register(t, index, p.find(t, uint64(field(i*linux.RingUpdateSize+8)), false))
			}
		}
	case linux.RegisterProbe:
		return hideOperations(r.space, e, at, count)
	}
	return nil
}

// hideOperations takes those that are not recorded out of a struct io_uring_probe.
func hideOperations(s *proc.Space, e *trace.Event, at linux.Addr, count uint32) error {
	const length, flags = 1, 2
	header := s.Mem.Peek(at, linux.ProbeHeaderSize)
	if len(header) < linux.ProbeHeaderSize {
		return nil
	}
	at += linux.ProbeHeaderSize
	ops := s.Mem.Peek(at, int(min(count, uint32(header[length])))*linux.ProbeOpSize)
	for opcode := range len(ops) / linux.ProbeOpSize {
		if linux.RingOperation(uint8(opcode)) == nil {
			le.PutUint16(ops[opcode*linux.ProbeOpSize+flags:], 0)
		}
	}
	if len(ops) > 0 {
		e.Ops = append(e.Ops, trace.Op{Kind: trace.OpWrite, Addr: at, Data: ops})
	}
	return s.Mem.Write(at, ops)
}

// noteBuffers learns the registered buffers from first on, from a list of iovecs.
func (r *ring) noteBuffers(first, count uint32, list linux.Addr) {
	iovecs := r.space.Mem.Peek(list, int(count)*async.IovecSize)
	for i := int(first); len(iovecs) >= async.IovecSize && i < len(r.Registered); i, iovecs = i+1, iovecs[async.IovecSize:] {
		r.Registered[i], r.registered = linux.Span(linux.Addr(le.Uint64(iovecs)), le.Uint64(iovecs[8:])), max(r.registered, i+1)
	}
}

// register notes that t now calls a ring by an index.
func (p *Proxy) register(t *proc.Task, index uint32, r *ring) {
	if r == nil {
		return
	}
	if p.indexes[t] == nil {
		p.indexes[t] = map[uint32]*ring{}
	}
	p.indexes[t][index] = r
	if r.space == r.owner {
		r.Tid, r.Index = uint32(t.Identity().Tid), index
	}
	r.names++
}

func (p *Proxy) unregister(t *proc.Task, index uint32) {
	if r := p.indexes[t][index]; r != nil {
		delete(p.indexes[t], index)
		r.names--
		if r.Tid == uint32(t.Identity().Tid) && r.Index == index {
			r.Tid = 0
		}
	}
}
