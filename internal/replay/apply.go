package replay

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/diag"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/moment"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Apply makes the next event happen. Its thread must have arrived.
func (m *Machine) Apply() error {
	e := m.Next
	if diag.Events {
		diag.Printf("replaying %v", e)
	}
	if e.Kind == trace.KindExec {
		if err := m.beginProgram(); err != nil {
			return err
		}
	}
	s, t := m.Current()
	if t == nil {
		return m.damaged("it names a thread that does not exist")
	}
	if err := m.applyOps(s, t); err != nil {
		return m.failed("replay", err)
	}
	if e.Xstate != nil {
		if err := s.SetXstate(t, e.Xstate); err != nil {
			return err
		}
	}
	if err := m.checkMemory(s); err != nil {
		return err
	}
	return m.finishEvent(s, t)
}

// finishEvent takes the machine past the next event, whose effects the real process has had.
func (m *Machine) finishEvent(s *Space, t *Thread) error {
	e := m.Next
	if e.After != nil {
		t.Regs, t.Call = *e.After, nil
	}
	switch e.Kind {
	case trace.KindExec:
		s.Auxv = readAuxv(s, linux.Addr(t.Regs.Rsp))
	case trace.KindEnter:
		t.Call = e.Syscall
	case trace.KindExit:
		s.remove(t)
	}
	if e.Point != trace.Here && e.Regs != nil {
		s.lastTime = e.Time
	}
	return m.advance()
}

func (m *Machine) beginProgram() error {
	e := m.Next
	if m.Spaces[e.Space] != nil {
		return m.damaged("it starts a program twice")
	}
	p, err := m.template.fork(m.tracer)
	if err != nil {
		return err
	}
	s := &Space{Space: m.Trace.Space(e.Space), process: p, loaded: e.Tid, lastTime: e.Time,
		Threads: map[trace.Tid]*Thread{e.Tid: {Tid: e.Tid, Pid: e.Tid}}}
	m.Spaces[e.Space], s.engine.Arch = s, s.Arch
	return m.pin(s)
}

// readAuxv finds the auxiliary vector above argv and the environment on a new stack.
func readAuxv(s *Space, sp linux.Addr) (auxv []byte) {
	next := func() uint64 {
		v, _ := s.Arch.Load(s.mem, sp)
		sp += linux.Addr(s.Arch.Word())
		return v
	}
	sp += linux.Addr(s.Arch.Word() * (next() + 1))
	for next() != 0 { //nolint:revive // skips the environment
	}
	for key := uint64(1); key != 0; {
		key = next()
		auxv = s.Arch.Append(auxv, key, next())
	}
	return auxv
}

func changesLayout(kind trace.OpKind) bool {
	switch kind {
	case trace.OpMap, trace.OpUnmap, trace.OpProtect, trace.OpRemap, trace.OpAdvise, trace.OpStubs, trace.OpObject:
		return true
	}
	return false
}

// applyOps changes mappings first, in one stop, and contents second. The
// recorder never has an event write to memory and then replace it.
func (m *Machine) applyOps(s *Space, t *Thread) error {
	ops, change := m.Next.Ops, layoutChange{process: s.process}
	for i := range ops {
		if changesLayout(ops[i].Kind) {
			if err := m.changeLayout(s, &change, &ops[i]); err != nil {
				return err
			}
		}
	}
	if err := change.flush(); err != nil {
		return err
	}
	writes := s.mem.Batch()
	for i := range ops {
		switch op := &ops[i]; {
		case op.Kind == trace.OpPatch:
			if err := s.notePatch(op); err != nil {
				return err
			}
			writes.Write(op.Addr, op.Data)
		case op.Kind == trace.OpWrite:
			writes.Write(op.Addr, op.Data)
		case !changesLayout(op.Kind):
			if err := writes.Flush(); err != nil {
				return err
			}
			if err := m.applyOther(s, t, op); err != nil {
				return err
			}
		}
	}
	return writes.Flush()
}

func (m *Machine) applyOther(s *Space, t *Thread, op *trace.Op) error {
	switch op.Kind {
	case trace.OpObjectWrite:
		return m.writeObject(op)
	case trace.OpCloned:
		data, err := m.Trace.Cloned(op)
		if err != nil {
			return err
		}
		return s.mem.Write(op.Addr, data)
	case trace.OpName:
		if named := s.Threads[op.Tid]; named != nil {
			named.Name = op.Name
		}
		return nil
	case trace.OpSegment:
		data := op.Data[:min(len(op.Data), agent.StringsSize)]
		if err := s.mem.Write(agent.Strings, data); err != nil {
			return err
		}
		return s.inject(agent.Call{Nr: unix.SYS_MODIFY_LDT, Args: linux.Args{uint64(op.Prot), uint64(agent.Strings), uint64(len(data))}})
	case trace.OpThreadAreas:
		t.setSegments(op.Data)
		return nil
	case trace.OpSpawn:
		return m.spawn(s, t, op)
	case trace.OpOutput:
		data := s.mem.Peek(op.Addr, int(min(op.Len, 1<<31)))
		// A debugger may have removed detours from code that the program prints.
		if op.Len == 0 {
			data = op.Data
		} else if moment.Hash(data) != uint64(op.To) && s.Generated(op.Addr) {
			return m.divergence(m.Next.Seq, "it wrote %.60q, whose hash is %#x, and was %v when recorded", data, moment.Hash(data), op.To)
		}
		if m.Output != nil {
			m.Output(m.Next, int(op.Prot), data)
		}
		return nil
	}
	return m.damaged("it has an effect of an unknown kind")
}

func (m *Machine) changeLayout(s *Space, change *layoutChange, op *trace.Op) error {
	if s.areas.wantsAnnex(op) {
		if err := s.leaveAnnex(); err != nil {
			return err
		}
	}
	at := linux.Span(op.Addr, op.Len)
	replace := func(r linux.Range) {
		change.calls = append(change.calls, s.engine.Evict(r)...)
		s.forget(r)
	}
	call := func(nr uint64, rest ...uint64) {
		c := agent.Call{Nr: nr, Args: linux.Args{uint64(op.Addr), op.Len}}
		copy(c.Args[2:], rest)
		change.calls = append(change.calls, c)
	}
	switch op.Kind {
	case trace.OpObject:
		return m.createObject(op)
	case trace.OpUnmap:
		replace(at)
		call(unix.SYS_MUNMAP)
	case trace.OpProtect:
		call(unix.SYS_MPROTECT, uint64(op.Prot))
	case trace.OpAdvise:
		if err := change.flush(); err != nil {
			return err
		}
		advice := uint64(unix.MADV_DONTNEED)
		if op.Prot == unix.MADV_REMOVE {
			advice = unix.MADV_REMOVE
		}
		change.calls = s.engine.Evict(at)
		call(unix.SYS_MADVISE, advice)
		if err := change.flush(); !errors.Is(err, unix.ENOMEM) { // holes were there when recorded too
			return err
		}
	case trace.OpRemap:
		return m.remap(s, change, op)
	case trace.OpStubs:
		replace(at)
		s.labels = append(s.labels, *op)
		change.calls = append(change.calls, mapAnonymous(at, unix.PROT_READ|unix.PROT_EXEC))
	default:
		replace(at)
		return m.mapMemory(s, change, op)
	}
	return nil
}

func (m *Machine) remap(s *Space, change *layoutChange, op *trace.Op) error {
	flags, target := uint64(0), linux.Span(op.To, op.Offset)
	if op.To != op.Addr {
		flags = unix.MREMAP_MAYMOVE | unix.MREMAP_FIXED | uint64(op.Prot&unix.MREMAP_DONTUNMAP)
		s.patches = without(without(s.patches, target), linux.Span(op.Addr, op.Len))
	}
	change.calls = append(append(change.calls, s.engine.Evict(target)...),
		agent.Call{Nr: unix.SYS_MREMAP, Args: linux.Args{uint64(op.Addr), op.Len, op.Offset, flags, uint64(op.To)}})
	err := change.flush()
	if !errors.Is(err, unix.EFAULT) {
		return err
	}
	// The kernel joined neighbouring anonymous mappings when recorded, and has not now. Do it by copying.
	mappings, err := s.live.Tid.Mappings()
	if err != nil {
		return err
	}
	for _, mapping := range mappings {
		if mapping.Contains(op.Addr) {
			data := s.mem.Peek(op.Addr, int(min(op.Len, op.Offset)))
			if err := s.inject(unmap(linux.Span(op.Addr, op.Len)), mapAnonymous(target, mapping.Prot)); err != nil {
				return err
			}
			return s.mem.Write(op.To, data)
		}
	}
	return m.damaged("it moves memory that is not there")
}

func (m *Machine) mapMemory(s *Space, change *layoutChange, op *trace.Op) error {
	at := linux.Span(op.Addr, op.Len)
	switch {
	case op.Object != 0:
		object, err := m.object(op.Object)
		if err != nil {
			return err
		}
		return change.mapFile(at, op.Prot, objectPath(object), op.Offset, !op.Private())
	case op.File != "":
		path, err := m.path(op.File)
		if err != nil {
			return err
		}
		m.Names[op.File] = op.Name
		if op.Prot&(unix.PROT_EXEC|unix.PROT_WRITE) == unix.PROT_EXEC {
			s.labels = append(s.labels, *op)
		}
		return change.mapFile(at, op.Prot, path, op.Offset, false)
	case op.Name == "[vdso]" || op.Name == "[stack]":
		s.labels = append(s.labels, *op)
	}
	change.calls = append(change.calls, mapAnonymous(at, op.Prot))
	return nil
}

func (m *Machine) spawn(s *Space, parent *Thread, op *trace.Op) error {
	xstate, err := s.Xstate(parent)
	if err != nil {
		return err
	}
	t := &Thread{Tid: op.Tid, Pid: op.Pid, Name: parent.Name, Regs: parent.Regs, xstate: xstate}
	if op.Space == 0 {
		s.Threads[t.Tid] = t
		return nil
	}
	if m.plan[op.Space] == 0 {
		return nil
	}
	if m.Spaces[op.Space] != nil {
		return m.damaged("it starts a process twice")
	}
	child, err := s.fork(m.Host)
	if err != nil {
		return err
	}
	child.Space, child.Threads, child.loaded = m.Trace.Space(op.Space), map[trace.Tid]*Thread{t.Tid: t}, 0
	child.areas = saveAreas{annex: s.areas.annex}
	m.Spaces[op.Space] = child
	return m.pin(child)
}
