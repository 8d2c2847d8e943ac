package record

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/diag"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/attach"
	"github.com/reprise-dev/reprise/internal/record/mappings"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/transfer"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

// adopter brings running processes into the recording. Their first events only tell the other
// parts where everything is, and are dropped: the trace begins at a snapshot, taken before any thread runs on.
type adopter struct {
	*recorder
	images *mappings.Adoption
	tasks  map[*proc.Task]*attach.Thread
	execs  map[*attach.Process]*trace.Event
}

func adoptTarget(r *recorder) error {
	a := adopter{r, mappings.NewAdoption(r.mappings), map[*proc.Task]*attach.Thread{}, map[*attach.Process]*trace.Event{}}
	for _, pid := range r.Attach.Members {
		if err := a.images.Prefetch(pid); err != nil {
			return err
		}
	}
	for _, sharing := range r.Attach.Outsiders() {
		r.warn("%s, which is not being recorded; replay may diverge if that writes to it; attach to their parent with --tree", sharing)
	}
	if err := r.Attach.Inspect(); err != nil { // that may have taken seconds
		return err
	}
	stopped := tracee.Now()
	found, err := r.Attach.Stop(r.tracer)
	if err != nil {
		return err
	}
	for _, step := range []func(*attach.Process) error{a.takeHold, a.beginSpace} {
		for _, p := range found {
			if err := step(p); tracee.Gone(err) {
				return fmt.Errorf("process %d has just ended", p.Pid)
			} else if err != nil {
				return err
			}
		}
	}
	for s := range r.table.Spaces {
		s.Domain.Pause(0)
	}
	for t, thread := range a.tasks {
		if err := cmp.Or(a.stand(t, thread), r.enqueue(t)); err != nil {
			return err
		}
	}
	r.root = r.table.Processes[r.Attach.Pid]
	r.flight.StartLate()
	if diag.Stops {
		diag.Printf("attached in %v", tracee.Now()-stopped)
	}
	return r.snapshots.Tend(tracee.Now(), false)
}

// takeHold gives a process the agent, and learns its mappings.
func (a *adopter) takeHold(found *attach.Process) error {
	p := a.table.AddProcess(found.Pid, a.table.Processes[found.Parent], a.journal.Seq()+1)
	p.Argv, p.Execed = attach.Arguments(found.Pid), true
	var tasks []*proc.Task
	for _, thread := range found.Threads {
		t := a.newTask(thread.Thread, p, nil)
		t.Regs, a.tasks[t], tasks = thread.Found, thread, append(tasks, t)
	}
	first := tasks[0]
	s, err := a.newSpace(first, 0, nil)
	if err != nil {
		return err
	}
	exe, _ := tracee.Readlink(first.Tid.Path("exe"))
	s.Exe, s.Argv = strings.TrimSuffix(exe, " (deleted)"), p.Argv
	for _, t := range tasks {
		t.Space = s
	}
	image := &trace.Event{Kind: trace.KindExec}
	a.execs[found] = image
	if err := a.installAgent(first, image, found.Maps); err != nil {
		return err
	}
	if err := a.failsafe.Guard(tasks, true); err != nil {
		return err
	}
	for _, t := range tasks {
		if err := cmp.Or(a.join(t, s), a.confine(t)); err != nil {
			return err
		}
	}
	regs := first.Regs
	if err := cmp.Or(s.Namer.Begin(first.Thread, p.Tgid, &regs, found.ReadFlags), first.StoreRegs()); err != nil {
		return err
	}
	a.images.Survey(found.Pid, found.Maps)
	return nil
}

// beginSpace patches a process, and writes its first events.
func (a *adopter) beginSpace(found *attach.Process) error {
	var tasks []*proc.Task
	for _, thread := range found.Threads {
		tasks = append(tasks, a.table.Tasks[thread.Tid])
	}
	first, s, image := tasks[0], tasks[0].Space, a.execs[found]
	brk, err := first.Inject(agent.Call{Nr: unix.SYS_BRK})
	if err != nil {
		return err
	}
	a.sites.Avoid(s, found.Busy)
	err = a.images.Adopt(first, image, found.Maps, linux.Addr(brk))
	a.sites.Avoid(s, nil)
	if err := cmp.Or(err, s.Agent.Decline(func(nr uint32) bool { return nr == unix.SYS_RSEQ })); err != nil {
		return err
	}
	for _, t := range tasks {
		if err := a.seccomp.Adopt(t, a.tasks[t].Sandbox); err != nil {
			return err
		}
	}
	a.out.PutSpace(s.Space)
	for _, t := range tasks {
		e := &trace.Event{Kind: trace.KindStart}
		if t == first {
			e = image
		}
		e.After = a.start(t)
		a.journal.Append(s, t, e)
	}
	return a.makeRoomForHandoff(tasks[len(tasks)-1])
}

// confine gives a thread the settings that it would have inherited in a recording, and learns those that it has made.
func (a *adopter) confine(t *proc.Task) error {
	calls, err := a.failsafe.SuspendRseq(t)
	if err != nil {
		return err
	}
	calls = append(calls, agent.Call{Nr: unix.SYS_PRCTL, Args: linux.Args{unix.PR_SET_TSC, unix.PR_TSC_SIGSEGV}},
		agent.Call{Nr: unix.SYS_PRCTL, Args: linux.Args{unix.PR_GET_TID_ADDRESS, uint64(agent.Strings)}})
	if a.CPU.CPUIDFaulting {
		calls = append(calls, agent.Call{Nr: unix.SYS_ARCH_PRCTL, Args: linux.Args{cpu.SetCPUID, 0}})
	}
	_, err = t.Inject(calls...)
	if refusal, ok := errors.AsType[*agent.CallError](err); ok && refusal.Call.Args[0] == unix.PR_GET_TID_ADDRESS {
		return errors.New(`this kernel was built without CONFIG_CHECKPOINT_RESTORE, which attaching needs; start the program with "reprise record"`)
	} else if err != nil {
		return err
	}
	at, _ := t.Space.Mem.Word(agent.Strings)
	a.futexes.SetClearTid(t, linux.Addr(at))
	if name, err := t.Tid.Read("comm"); err == nil && t.Tid != t.Process.Tgid {
		t.Name = strings.TrimSuffix(string(name), "\n")
	}
	return nil
}

// start returns the registers from which replay runs t. If it was in a call, they stand before that.
func (a *adopter) start(t *proc.Task) *linux.Regs {
	regs := a.tasks[t].Found
	if call := a.tasks[t].Call; call != nil {
		regs.Rip, regs.Rax = regs.Rip-proc.SyscallLen, call.Nr
	} else if transfer.IsCut(t) {
		regs.Rip, regs.Rax = regs.Rip-proc.SyscallLen, regs.OrigRax
	}
	regs.OrigRax, regs.Eflags = tracee.NoCall, regs.Eflags&^linux.FlagResume
	return &regs
}

// stand leaves t at its start, or as if it had come from there to a stop in its call. A signal then interrupts that call, as it would have.
func (a *adopter) stand(t *proc.Task, found *attach.Thread) error {
	t.Regs = found.Found
	start := *a.start(t)
	t.Regs = start
	if start.Rip == found.Found.Rip {
		return t.Park(&t.Regs)
	}
	t.Regs, t.PendingStop = proc.EntryRegs(start), tracee.Stop{Tid: t.Tid, Kind: tracee.CallEntered}
	t.StandAtEntry(&t.Regs)
	if found.Call != nil {
		if found.Call.Waited > 0 {
			t.AssumeWaited(uint32(found.Call.Nr), found.Call.Waited)
		}
		return nil
	}
	c := a.beginCall(t) // a transfer that we have cut short
	err := a.planOutputs(t, c)
	if err == nil {
		err = c.Outputs.Resume(found.Found.Rax)
	}
	t.Regs.Rax, t.Nudged, t.PendingStop.Kind = found.Found.Rax, true, tracee.CallReturned
	t.StandAfterCall(&t.Regs)
	return err
}
