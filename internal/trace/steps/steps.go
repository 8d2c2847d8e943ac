// Package steps reads a trace as people do: one numbered step after another,
// whether the tracer or the agent recorded it.
package steps

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"iter"
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
)

// These names are part of the --json output, so they must not change.
var (
	KindNames = []string{
		trace.KindExec: "exec", trace.KindStart: "start", trace.KindEnter: "enter",
		trace.KindSyscall: "syscall", trace.KindInstruction: "instruction", trace.KindSignal: "signal",
		trace.KindPause: "pause", trace.KindMemory: "memory", trace.KindExit: "exit", trace.KindSnapshot: "snapshot",
	}
	PointNames = []string{
		trace.Here: "here", trace.AtSyscall: "syscall", trace.AtFault: "fault",
		trace.AfterCalls: "calls", trace.AtMoment: "moment", trace.AtAccess: "access",
	}
	OpNames = []string{
		trace.OpWrite: "write", trace.OpMap: "map", trace.OpUnmap: "unmap", trace.OpProtect: "protect",
		trace.OpRemap: "remap", trace.OpAdvise: "advise", trace.OpObject: "object",
		trace.OpObjectWrite: "object_write", trace.OpSpawn: "spawn", trace.OpOutput: "output",
		trace.OpStubs: "stubs", trace.OpPatch: "patch", trace.OpCloned: "cloned", trace.OpName: "name",
		trace.OpSegment: "segment", trace.OpThreadAreas: "thread_areas",
	}
)

// Name looks v up in one of those lists.
func Name[T ~uint8](names []string, v T) string {
	if int(v) < len(names) {
		return names[v]
	}
	return fmt.Sprintf("unknown_%d", v)
}

var instructionNames = map[uint32]string{trace.NrCPUID: "cpuid", trace.NrRDTSC: "rdtsc", trace.NrRDTSCP: "rdtscp", trace.NrVisit: "visit"}

// A Step is an event, or an agent's record made to look like one.
type Step struct {
	Event   *trace.Event
	Space   *trace.Space
	Pid     trace.Tid
	Process *trace.Process
	// ByAgent says that the step was recorded inside the process, with no time of its own.
	ByAgent bool
}

// Kind names the step's kind.
func (s *Step) Kind() string { return Name(KindNames, s.Event.Kind) }

// CallName names the system call or instruction in Event.Syscall.
func (s *Step) CallName() string {
	if name, ok := instructionNames[s.Event.Syscall.Nr]; ok {
		return name
	}
	return linux.CallName(uint64(s.Event.Syscall.Nr))
}

// Returned reports whether the step is the end of a system call.
func (s *Step) Returned() bool {
	return s.Event.Kind == trace.KindSyscall && s.Event.Syscall != nil
}

// Resumed reports whether the step ends a call that an earlier one began.
func (s *Step) Resumed() bool { return s.Returned() && !s.ByAgent && s.Event.Point == trace.Here }

// Failed reports whether the step is a system call that returned an error.
func (s *Step) Failed() bool { return s.Returned() && linux.Failed(s.Event.Syscall.Result) }

// SignalInfo holds the fields of a siginfo_t that say where the signal came from.
type SignalInfo struct {
	Code  int32  `json:"code"`
	Pid   int32  `json:"pid,omitempty"`
	Addr  string `json:"addr,omitempty"`
	Fatal bool   `json:"fatal"`
}

// Signal decodes the event's siginfo_t, as laid out in <asm-generic/siginfo.h>.
func (s *Step) Signal() (name string, info SignalInfo) {
	const siUser, siQueue, siTkill, siKernel = 0, -1, -6, 0x80
	var b [24]byte
	copy(b[:], s.Event.Siginfo)
	le := binary.LittleEndian
	name = linux.SignalName(int(le.Uint32(b[:])))
	info = SignalInfo{Code: int32(le.Uint32(b[8:])), Fatal: s.Event.Fatal}
	switch {
	case info.Code == siUser || info.Code == siQueue || info.Code == siTkill || name == "SIGCHLD":
		info.Pid = int32(le.Uint32(b[16:]))
	case info.Code < 0 || info.Code == siKernel:
	case name == "SIGSEGV" || name == "SIGBUS" || name == "SIGILL" || name == "SIGFPE" || name == "SIGTRAP":
		info.Addr = linux.Addr(le.Uint64(b[16:])).String()
	}
	return name, info
}

// Events yields a trace's events in order, without the agent's records. It may leave out those before from.
func Events(t *trace.Trace, from trace.Seq) iter.Seq2[*Step, error] {
	return func(yield func(*Step, error) bool) {
		vforked, processes := vforkThreads{}, indexProcesses(t)
		for _, s := range Initial(t) {
			if s.Pid != s.Space.Pid {
				vforked[vforkThread{s.Space.ID, s.Event.Tid}] = s.Pid
			}
		}
		for e, err := range t.From(vforkStart(t, from)) {
			var s Step
			if err == nil {
				s, err = vforked.place(t, e)
			}
			if err != nil {
				yield(nil, err)
				return
			}
			s.Process = processes.at(s.Pid, e.Seq)
			if !yield(&s, nil) {
				return
			}
		}
	}
}

// Initial has a step for each thread that a window begins with, older processes first.
// It is the entry of the call that the thread is in, if any, and has the number of its address space's snapshot event.
func Initial(t *trace.Trace) (all []*Step) {
	if t.Origin == nil {
		return nil
	}
	processes := indexProcesses(t)
	for i, image := range t.Origin.Images {
		space := t.Space(image.Space)
		if space == nil {
			continue // its events report the damage
		}
		for _, thread := range image.Threads {
			e := &trace.Event{Seq: t.First + trace.Seq(i), Space: space.ID, Time: t.Origin.Time, Tid: thread.Tid, Kind: trace.KindSnapshot}
			if thread.Call != nil {
				e.Kind, e.Syscall = trace.KindEnter, thread.Call
			}
			all = append(all, &Step{Event: e, Space: space, Pid: thread.Pid, Process: processes.at(thread.Pid, e.Seq)})
		}
	}
	slices.SortStableFunc(all, func(a, b *Step) int { return cmp.Compare(a.Process.First, b.Process.First) })
	return all
}

// All yields a trace's steps in order. It may leave out those before from.
func All(t *trace.Trace, from trace.Seq) iter.Seq2[*Step, error] {
	return func(yield func(*Step, error) bool) {
		for s, err := range Events(t, from) {
			if err != nil {
				yield(nil, err)
			} else if s.Event.Seq >= from && (!yieldAgentSteps(t, s, yield) || !yield(s, nil)) {
				return
			}
		}
	}
}

func yieldAgentSteps(t *trace.Trace, s *Step, yield func(*Step, error) bool) bool {
	e := s.Event
	records := e.Calls
	for i := range int(e.NumCalls) {
		call, err := trace.ParseCall(records)
		if err != nil {
			yield(nil, t.Damaged(e.Seq, err.Error()))
			return false
		}
		records = records[call.Size:]
		step := Step{Space: s.Space, Pid: s.Pid, Process: s.Process, ByAgent: true, Event: &trace.Event{
			Seq: e.CallSeq(i), Space: e.Space, Time: e.Time, Tid: e.Tid,
			Kind: trace.KindSyscall, Syscall: &call.Syscall, Ops: call.Writes,
		}}
		if _, ok := instructionNames[call.Nr]; ok {
			step.Event.Kind = trace.KindInstruction
		}
		if !yield(&step, nil) {
			return false
		}
	}
	return true
}

// vforkThreads gives the process of each thread that runs in another process's
// address space, after vfork or clone with CLONE_VM.
type vforkThreads map[vforkThread]trace.Tid

type vforkThread struct {
	space trace.SpaceID
	tid   trace.Tid
}

// vforkStart is where reading must start to know those threads at an event.
func vforkStart(t *trace.Trace, seq trace.Seq) trace.Seq {
	for _, p := range t.Processes {
		if p.First < seq && (p.Last == 0 || p.Last >= seq) && len(p.Spaces) > 0 {
			if home := t.Space(p.Spaces[0]); home == nil || home.Pid != p.Pid {
				return max(p.First, 1) - 1
			}
		}
	}
	return seq
}

// place finds the address space and process of e, which must come in order.
func (v vforkThreads) place(t *trace.Trace, e *trace.Event) (Step, error) {
	space := t.Space(e.Space)
	if space == nil {
		return Step{}, t.Damaged(e.Seq, "its address space is not described")
	}
	for _, op := range e.Ops {
		if op.Kind == trace.OpSpawn && (op.Space == 0 || op.Space == e.Space) && op.Pid != space.Pid {
			v[vforkThread{e.Space, op.Tid}] = op.Pid
		}
	}
	pid, ok := v[vforkThread{e.Space, e.Tid}]
	if !ok {
		pid = space.Pid
	} else if e.Kind == trace.KindExit {
		delete(v, vforkThread{e.Space, e.Tid})
	}
	return Step{Event: e, Space: space, Pid: pid}, nil
}
