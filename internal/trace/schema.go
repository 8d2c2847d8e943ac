package trace

import "github.com/reprise-dev/reprise/internal/linux"

// To add a field, add a line with an unused tag (below 128) at the end of its
// struct here, and to docs/trace-format.md. Old traces then read it as zero.
// Once a release is out, raise formatVersion too, so that it refuses new traces.

// history is what a stream's next event is delta-coded against.
type history struct {
	seq  Seq
	time int64
	tid  Tid
	regs linux.Regs
}

func (c coder) event(e *Event, prev *history) {
	// A writer forgets a stream at EndSpace, and says so if it takes it up again.
	if c.field(1, prev.seq == 0) {
		*prev = history{}
	}
	delta(c, 2, &e.Seq, &prev.seq)
	delta(c, 3, &e.Time, &prev.time)
	delta(c, 4, &e.Tid, &prev.tid)
	num(c, 5, &e.Kind)
	num(c, 6, &e.Point)
	c.bytes(7, &e.Calls)
	num(c, 8, &e.NumCalls)
	c.regs(9, &e.Regs, &prev.regs)
	if optional(c, 10, &e.Moment) {
		c.moment(e.Moment)
	}
	for l := (list[Op]{}); l.next(c, 11, &e.Ops); {
		c.op(&e.Ops[l.i])
	}
	c.regs(12, &e.After, &prev.regs)
	c.bytes(13, &e.Xstate)
	if optional(c, 14, &e.Syscall) {
		c.syscall(e.Syscall)
	}
	c.bytes(15, &e.Siginfo)
	c.flag(16, &e.Fatal)
	num(c, 17, &e.Status)
	c.pages(18, &e.Check)
	if optional(c, 19, &e.Chaos) {
		c.chaos(e.Chaos)
	}
	num(c, 20, &e.Ahead)
	c.end()
}

func (c coder) chaos(x *Chaos) {
	num(c, 1, &x.Force)
	str(c, 2, &x.Site.File)
	num(c, 3, &x.Site.Offset)
	if optional(c, 4, &x.Met) {
		num(c, 1, &x.Met.Event)
		num(c, 2, &x.Met.Tid)
		str(c, 3, &x.Met.Site.File)
		num(c, 4, &x.Met.Site.Offset)
		num(c, 5, &x.Met.Addr)
		num(c, 6, &x.Met.Len)
		c.end()
	}
	c.end()
}

func (c coder) syscall(s *Syscall) {
	num(c, 1, &s.Nr)
	for i := range s.Args {
		num(c, byte(2+i), &s.Args[i])
	}
	num(c, 8, &s.Result)
	c.strings(9, &s.Strings)
	c.end()
}

func (c coder) moment(m *Moment) {
	c.bytes(1, &m.Code)
	c.words(2, &m.Words)
	c.words(3, &m.Lanes)
	num(c, 4, &m.Vector)
	c.pages(5, &m.Pages)
	num(c, 6, &m.Nanos)
	c.end()
}

func (c coder) words(tag byte, words *[]Word) {
	for l := (list[Word]{}); l.next(c, tag, words); {
		w := &(*words)[l.i]
		num(c, 1, &w.Addr)
		num(c, 2, &w.Value)
		c.end()
	}
}

func (c coder) pages(tag byte, pages *[]Page) {
	var prev linux.Addr
	for l := (list[Page]{}); l.next(c, tag, pages); {
		p := &(*pages)[l.i]
		delta(c, 1, &p.Addr, &prev)
		num(c, 2, &p.Hash)
		c.bytes(3, &p.Data)
		c.end()
	}
}

func (c coder) op(o *Op) {
	num(c, 1, &o.Kind)
	num(c, 2, &o.Addr)
	num(c, 3, &o.Len)
	num(c, 4, &o.Prot)
	num(c, 5, &o.To)
	num(c, 6, &o.Offset)
	str(c, 7, &o.File)
	num(c, 8, &o.Object)
	str(c, 9, &o.Name)
	c.bytes(10, &o.Data)
	c.bytes(11, &o.Old)
	num(c, 12, &o.Tid)
	num(c, 13, &o.Pid)
	num(c, 14, &o.Space)
	c.end()
}

func (c coder) snapshot(s *Snapshot) {
	num(c, 1, &s.Seq)
	num(c, 2, &s.Time)
	for l := (list[Image]{}); l.next(c, 3, &s.Images); {
		c.image(&s.Images[l.i])
	}
	for l := (list[Object]{}); l.next(c, 4, &s.Objects); {
		o := &s.Objects[l.i]
		num(c, 1, &o.ID)
		num(c, 2, &o.Len)
		c.pagesIDs(3, &o.Pages)
		c.end()
	}
	nums(c, 5, &s.Others)
	c.end()
}

func (c coder) image(image *Image) {
	num(c, 1, &image.Space)
	for l := (list[Op]{}); l.next(c, 2, &image.Ops); {
		c.op(&image.Ops[l.i])
	}
	c.pagesIDs(3, &image.Pages)
	var prev linux.Regs
	for l := (list[Thread]{}); l.next(c, 4, &image.Threads); {
		t := &image.Threads[l.i]
		num(c, 1, &t.Tid)
		num(c, 2, &t.Pid)
		c.regs(3, &t.Regs, &prev)
		c.bytes(4, &t.Xstate)
		if optional(c, 5, &t.Call) {
			c.syscall(t.Call)
		}
		str(c, 6, &t.Name)
		c.bytes(7, &t.Areas)
		c.end()
	}
	c.bytes(5, &image.Auxv)
	c.end()
}

func (c coder) pagesIDs(tag byte, ids *[]PagesID) {
	for l := (list[PagesID]{}); l.next(c, tag, ids); {
		text(c, &(*ids)[l.i])
	}
}

// metadata is one record of the metadata stream.
type metadata struct {
	header  *Header
	space   *Space
	process *Process
}

func (c coder) metadata(m *metadata) {
	if optional(c, 1, &m.header) {
		c.header(m.header)
	}
	if optional(c, 2, &m.space) {
		c.space(m.space)
	}
	if optional(c, 3, &m.process) {
		c.process(m.process)
	}
	c.end()
}

func (c coder) header(h *Header) {
	str(c, 1, &h.Version)
	c.strings(2, &h.Argv)
	str(c, 3, &h.Dir)
	num(c, 4, &h.Started)
	if c.field(5, true) {
		c.cpu(&h.CPU)
	}
	c.bytes(6, &h.Agent)
	c.flag(7, &h.Checksum)
	c.flag(8, &h.Chaos)
	num(c, 9, &h.Seed)
	c.flag(10, &h.Confined)
	c.flag(11, &h.Window)
	num(c, 12, &h.AgentBase)
	c.flag(20, &h.Attached)
	c.end()
}

func (c coder) cpu(p *CPU) {
	str(c, 1, &p.Model)
	num(c, 2, &p.XCR0)
	c.flag(3, &p.CPUIDFaulting)
	for l := (list[Leaf]{}); l.next(c, 4, &p.Leaves); {
		c.leaf(&p.Leaves[l.i])
	}
	c.end()
}

func (c coder) leaf(l *Leaf) {
	num(c, 1, &l.Leaf)
	num(c, 2, &l.Subleaf)
	num(c, 3, &l.Eax)
	num(c, 4, &l.Ebx)
	num(c, 5, &l.Ecx)
	num(c, 6, &l.Edx)
	c.end()
}

func (c coder) space(s *Space) {
	num(c, 1, &s.ID)
	num(c, 2, &s.Pid)
	num(c, 3, &s.Parent)
	c.flag(4, &s.Forked)
	num(c, 5, &s.First)
	str(c, 6, &s.Exe)
	str(c, 7, &s.File)
	c.strings(8, &s.Argv)
	nums(c, 9, &s.Shares)
	num(c, 10, &s.Core)
	num(c, 11, &s.Arch)
	c.end()
}

func (c coder) process(p *Process) {
	num(c, 1, &p.Pid)
	num(c, 2, &p.Parent)
	num(c, 3, &p.First)
	num(c, 4, &p.Last)
	nums(c, 5, &p.Spaces)
	c.flag(6, &p.Execed)
	c.strings(7, &p.Argv)
	num(c, 8, &p.Status)
	c.flag(9, &p.Survivor)
	c.end()
}
