package record

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

// prepareExec records the call now, since the thread's memory may be gone after it.
func (r *recorder) prepareExec(t *proc.Task, c *proc.Call) error {
	err := r.journal.Arrive(t) // first, since set_tid_address may be among the agent's calls
	r.mappings.CheckStack(t)
	c.ExitWrites = r.futexes.ExitWrites(t)
	return err
}

// onExec handles a successful exec, by which the thread has taken its leader's id.
func (r *recorder) onExec(pid tracee.Tid) error {
	thread := r.tracer.Thread(pid)
	former, err := thread.Message()
	if err != nil {
		return err
	}
	t := r.table.Tasks[tracee.Tid(former)]
	if leader := r.table.Tasks[pid]; leader != t && leader != nil { // its death is never reported
		r.ptrace.Forget(leader)
		if err := r.depart(leader, 0, nil); !proc.Tolerable(err) {
			return err
		}
		r.forgetTask(leader)
	}
	if t == nil || t.Space == nil || t.Call == nil {
		return fmt.Errorf("thread %d, which reprise does not know, called exec", former)
	}
	old := t.Space.ID
	if err := r.depart(t, trace.StatusExec, t.Call.ExitWrites); !proc.Tolerable(err) {
		return err
	}
	if t.Tid != pid {
		r.failsafe.ForgetTask(t)
		delete(r.table.Tasks, t.Tid)
		r.tracer.Forget(t.Tid)
		t.Thread, r.table.Tasks[pid] = thread, t
	}
	t.NoteExec()
	t.ForgetRights()
	r.processor.Unpin(t)
	if err = r.beginProgram(t, old); errors.Is(err, unix.EACCES) && !tracee.Gone(err) {
		exe, _ := tracee.Readlink(pid.Path("exe"))
		r.Warn(fmt.Sprintf("ended process %d %s: %v", pid, exe, err))
		t.Process.Kill()
		return nil
	}
	return err
}

// beginProgram gives a task that has just called exec its space, and records the image.
func (r *recorder) beginProgram(t *proc.Task, parent trace.SpaceID) error {
	if err := t.LoadRegs(); err != nil {
		return err
	}
	t.Regs.Rax, t.Regs.OrigRax = 0, tracee.NoCall // exec has yet to return, and will change nothing else
	maps, err := t.Tid.Mappings()
	if err != nil {
		return err
	}
	s, err := r.newSpace(t, parent, nil)
	if err != nil {
		return err
	}
	t.Space = s
	t.NoteArch()
	e := &trace.Event{Kind: trace.KindExec, After: &t.Regs}
	s.Exe, _ = tracee.Readlink(t.Tid.Path("exe"))
	if err = cmp.Or(r.processor.NarrowAuxv(t), r.installAgent(t, e, maps)); err == nil {
		err = r.failsafe.Guard([]*proc.Task{t}, false)
	}
	if err == nil {
		err = r.mappings.CaptureImage(t, e, maps)
	}
	if err != nil {
		t.Space = nil
		r.forgetSpace(s)
		return err
	}
	t.Process.Execed, t.Process.Argv = true, s.Argv
	r.out.PutSpace(s.Space)
	if err := r.join(t, s); err != nil {
		return err
	}
	if err := r.journal.Emit(t, e); err != nil {
		return err
	}
	if err := cmp.Or(r.seccomp.RestrictAgent(t), t.WatchMask(), r.ptrace.ReportExec(t)); err != nil {
		return err
	}
	r.checkPrivileges(t)
	return r.enqueue(t)
}

// installAgent maps the agent into a new program, and room for the first stubs, in one stop.
func (r *recorder) installAgent(t *proc.Task, e *trace.Event, maps []tracee.Mapping) error {
	calls := []agent.Call{agent.MapRegion()}
	if r.CPU.CPUIDFaulting {
		calls = append(calls, agent.Call{Nr: unix.SYS_ARCH_PRCTL, Args: linux.Args{cpu.SetCPUID, 0}})
	}
	needed := len(calls)
	calls = append(calls, r.sites.FirstStubArea(t.Space, maps)...)
	results, err := r.boot(t, maps, calls)
	if err != nil {
		return err
	}
	if results[0] != uint64(agent.Base) {
		return agent.NoRoom(t.Space.Exe, maps, unix.Errno(-results[0]))
	}
	for i, result := range results {
		switch failed := linux.Failed(int64(result)); {
		case failed && i < needed:
			return &agent.CallError{Call: calls[i], Errno: unix.Errno(-result)}
		case !failed && i >= needed:
			r.sites.AddStubArea(t.Space, e, linux.Addr(result))
		}
	}
	return t.Space.Agent.Install(r.agentTables)
}

func (r *recorder) boot(t *proc.Task, maps []tracee.Mapping, calls []agent.Call) (results []uint64, err error) {
	if r.failsafe != nil {
		return r.failsafe.Boot(t, maps, calls)
	}
	err = t.WithSignalsBlocked(func() (err error) {
		results, err = t.Space.Agent.Boot(t.Thread, &t.Regs, r.password, calls)
		return err
	})
	return results, err
}

// checkPrivileges warns of a program that has not been given the privileges that its file asks for.
func (r *recorder) checkPrivileges(t *proc.Task) {
	var st unix.Stat_t
	if (r.failsafe == nil || os.Geteuid() != 0) && tracee.Stat(t.Tid.Path("exe"), &st) == nil && (st.Mode&unix.S_ISUID != 0 && int(st.Uid) != os.Geteuid() ||
		st.Mode&unix.S_ISGID != 0 && int(st.Gid) != os.Getegid()) {
		r.warn("%s is setuid or setgid, which has no effect in a recording; it runs without those privileges", t.Space.Exe)
	}
}
