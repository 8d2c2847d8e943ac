package record

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

// code64 is the code segment of a 64-bit program.
const code64 = 0x33

// Err32Bit is the refusal of a 32-bit program.
var Err32Bit = errors.New("it is a 32-bit program, and reprise records only x86-64; build it for x86-64")

// prepareDeparture records a call after which the thread's memory may be gone.
func (r *recorder) prepareDeparture(t *task, _ *call) error { return r.arrive(t) }

func (r *recorder) prepareExec(t *task, c *call) error {
	c.parting = t.farewell()
	return r.prepareDeparture(t, c)
}

func (r *recorder) onExec(pid tracee.Tid) error {
	thread := r.tracer.Thread(pid)
	former, err := thread.Message()
	if err != nil {
		return err
	}
	t := r.tasks[tracee.Tid(former)]
	if leader := r.tasks[pid]; leader != t && leader != nil { // its death is never reported
		r.watches = remove(r.watches, leader.watch)
		if err := r.depart(leader, 0, nil); !tolerable(err) {
			return err
		}
	}
	if t == nil || t.space == nil || t.call == nil {
		return fmt.Errorf("thread %d, which reprise does not know, called exec", former)
	}
	old := t.space.ID
	if err := r.depart(t, trace.StatusExec, t.call.parting); !tolerable(err) {
		return err
	}
	if t.Tid != pid {
		delete(r.tasks, t.Tid)
		r.tracer.Forget(t.Tid)
		t.Thread, r.tasks[pid] = thread, t
	}
	t.clearTid, t.self = 0, identity{}
	maps.DeleteFunc(t.process.actions, func(_ unix.Signal, action []byte) bool { return !ignores(action) })
	r.unpin(t)
	if err = r.beginProgram(t, old); errors.Is(err, Err32Bit) || errors.Is(err, unix.EACCES) {
		exe, _ := os.Readlink(pid.Path("exe"))
		r.Warn(fmt.Sprintf("ended process %d %s: %v", pid, exe, err))
		return unix.Kill(int(pid), unix.SIGKILL)
	}
	return err
}

// beginProgram gives a task that has just called exec its space, and records the image.
func (r *recorder) beginProgram(t *task, parent trace.SpaceID) error {
	if err := t.FinishCall(); err != nil {
		return err
	}
	if err := t.Expect(tracee.CallReturned); err != nil {
		return err
	}
	if err := t.Regs(&t.regs); err != nil {
		return err
	}
	if t.regs.Cs != code64 {
		return Err32Bit
	}
	maps, err := t.Tid.Mappings()
	if err != nil {
		return err
	}
	s, err := r.newSpace(t, parent)
	if err != nil {
		return err
	}
	t.space = s
	e := &trace.Event{Kind: trace.KindExec, After: &t.regs}
	if err = r.installAgent(t); err == nil {
		err = r.captureImage(t, e, maps)
	}
	if err != nil {
		t.space = nil
		s.mem.Close()
		delete(r.spaces, s)
		r.forgetMappings(s)
		return err
	}
	t.process.Execed, t.process.Argv = true, s.Argv
	r.out.PutSpace(s.Space)
	if err := r.join(t, s); err != nil {
		return err
	}
	if err := r.emit(t, e); err != nil {
		return err
	}
	if err := t.narrowAgent(); err != nil {
		return err
	}
	r.checkPrivileges(t)
	t.reportExec()
	return r.enqueue(t)
}

func (r *recorder) installAgent(t *task) error {
	s, entry := t.space, t.regs.PC()
	// There is no agent yet to make this call, so it is made from the entry point.
	original := s.mem.Peek(entry, syscallLen)
	regs := t.regs
	regs.Rax = unix.SYS_MMAP
	regs.SetArgs(linux.Args{uint64(agent.Base), agent.Region.Len(), anyAccess,
		unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_NORESERVE | unix.MAP_FIXED_NOREPLACE, ^uint64(0)})
	mask, err := t.Blocked()
	if err != nil {
		return err
	}
	steps := []func() error{
		func() error { return t.Block(^tracee.Sigset(0)) },
		func() error { return s.mem.Write(entry, []byte{0x0f, 0x05}) },
		func() error { _, err := t.RunOurs(&regs); return err },
		t.FinishCall,
		func() error { return t.Expect(tracee.CallReturned) },
		func() error { return t.Regs(&regs) },
		func() error {
			if regs.Rax != uint64(agent.Base) {
				return fmt.Errorf("cannot map reprise's %d MB at %v in the program: %w",
					agent.Region.Len()>>20, agent.Base, unix.Errno(-regs.Rax))
			}
			return s.mem.Write(entry, original)
		},
		func() error { return t.Park(&t.regs) },
		func() error { return t.Block(mask) },
		func() error { return s.agent.Install(r.tables) },
		func() error { return s.agent.WatchAll(&r.watched) },
		func() error { return s.agent.KnowAll(&r.copies.known) },
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	s.stubs = []stubArea{{linux.Range{Start: agent.Stubs, End: agent.Scratch}, agent.Stubs}}
	if r.CPU.CPUIDFaulting {
		_, err = t.inject(agent.Call{Nr: unix.SYS_ARCH_PRCTL, Args: linux.Args{cpu.SetCPUID, 0}})
	}
	return err
}

// captureImage adds to e the effects that build the address space that exec made.
func (r *recorder) captureImage(t *task, e *trace.Event, maps []tracee.Mapping) error {
	s := t.space
	stat, err := t.Tid.Stat()
	if err != nil {
		return err
	}
	brk, _ := strconv.ParseUint(stat[47], 10, 64)
	s.brk = linux.Addr(brk)
	s.Exe, _ = os.Readlink(t.Tid.Path("exe"))
	if err := r.narrowAuxv(t); err != nil {
		return err
	}
	for _, m := range maps {
		op := rangeOp(trace.OpMap, m.Range, m.Prot)
		op.Name = m.Name
		switch {
		case m.Name == "[stack]":
			s.stack = linux.Range{Start: m.End, End: m.End}
			e.Ops = s.capture(s.growStack(e.Ops, t.Tid, maps), linux.Addr(t.regs.Rsp), uint64(m.End)-t.regs.Rsp)
			s.Argv = arguments(e.Ops[len(e.Ops)-1])
		case m.Name == "[vdso]":
			s.vdso, err = m.Range, r.replaceVDSO(t, e, op)
		case strings.HasPrefix(m.Name, "[v"): // vvar and vsyscall, which nothing reads now
		case m.Inode.Ino == 0:
			e.Ops = append(e.Ops, op)
		default:
			err = r.captureSegment(t, e, op, m)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *recorder) captureSegment(t *task, e *trace.Event, op trace.Op, m tracee.Mapping) error {
	s, path, first := t.space, m.Name, len(e.Ops)
	if m.Name == s.Exe {
		path = t.Tid.Path("exe")
	}
	var st unix.Stat_t
	if unix.Stat(path, &st) == nil {
		r.noteMapping(s, inodeOf(&st))
	}
	op.Offset = m.Offset
	if err := r.mapCopy(t, e, op, &opened{path: path, stat: st}, true); err != nil {
		return err
	}
	if m.Name == s.Exe {
		s.File = e.Ops[first].File
		if m.Prot&unix.PROT_EXEC != 0 {
			s.text = m.Range
		}
	}
	if m.Prot&unix.PROT_WRITE != 0 { // exec zeroes the start of the bss in the last page
		e.Ops = s.capture(e.Ops, m.End-linux.PageSize, linux.PageSize)
	}
	return nil
}

func (r *recorder) replaceVDSO(t *task, e *trace.Event, op trace.Op) (err error) {
	if r.vdso == nil {
		if r.vdso, err = newVDSO(t.space.mem.Peek(op.Addr, int(op.Len))); err != nil {
			return err
		}
	}
	e.Ops = append(e.Ops, op, trace.Op{Kind: trace.OpWrite, Addr: op.Addr, Data: r.vdso.image})
	if err := t.space.mem.Write(op.Addr, r.vdso.image); err != nil {
		return err
	}
	return r.patchSites(t, e, op, r.vdso.sites)
}

// arguments reads argv from a new program's stack.
func arguments(stack trace.Op) (argv []string) {
	for i := range le.Uint64(stack.Data) {
		offset := le.Uint64(stack.Data[8+8*i:]) - uint64(stack.Addr)
		end := offset
		for stack.Data[end] != 0 {
			end++
		}
		argv = append(argv, string(stack.Data[offset:end]))
	}
	return argv
}
