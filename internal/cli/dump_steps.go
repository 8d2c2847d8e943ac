package cli

import (
	"encoding/binary"
	"fmt"
	"iter"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
)

// These names are part of the --json output, so they must not change.
var (
	eventKindNames = []string{
		trace.KindExec: "exec", trace.KindStart: "start", trace.KindEnter: "enter",
		trace.KindSyscall: "syscall", trace.KindInstruction: "instruction", trace.KindSignal: "signal",
		trace.KindPause: "pause", trace.KindMemory: "memory", trace.KindExit: "exit",
	}
	pointNames = []string{
		trace.Here: "here", trace.AtSyscall: "syscall", trace.AtFault: "fault",
		trace.AfterCalls: "calls", trace.AtMoment: "moment",
	}
	opNames = []string{
		trace.OpWrite: "write", trace.OpMap: "map", trace.OpUnmap: "unmap", trace.OpProtect: "protect",
		trace.OpRemap: "remap", trace.OpAdvise: "advise", trace.OpObject: "object",
		trace.OpObjectWrite: "object_write", trace.OpSpawn: "spawn", trace.OpOutput: "output",
		trace.OpStubs: "stubs", trace.OpPatch: "patch", trace.OpCloned: "cloned",
	}
	instructionNames = map[uint32]string{trace.NrCPUID: "cpuid", trace.NrRDTSC: "rdtsc", trace.NrRDTSCP: "rdtscp"}
)

func enumName[T ~uint8](names []string, v T) string {
	if int(v) < len(names) {
		return names[v]
	}
	return fmt.Sprintf("unknown_%d", v)
}

// A dumpStep is one numbered line of a dump: an event, or an agent's record made to look like one.
type dumpStep struct {
	event   *trace.Event
	space   *trace.Space
	pid     trace.Tid
	byAgent bool
}

func (s *dumpStep) kind() string { return enumName(eventKindNames, s.event.Kind) }

func (s *dumpStep) callName() string {
	if name, ok := instructionNames[s.event.Syscall.Nr]; ok {
		return name
	}
	return linux.CallName(uint64(s.event.Syscall.Nr))
}

func (s *dumpStep) returned() bool {
	return s.event.Kind == trace.KindSyscall && s.event.Syscall != nil
}

func (s *dumpStep) resumed() bool { return s.returned() && !s.byAgent && s.event.Point == trace.Here }

func (s *dumpStep) failed() bool { return s.returned() && linux.Failed(s.event.Syscall.Result) }

// signalInfo holds the fields of a siginfo_t that say where the signal came from.
type signalInfo struct {
	Code  int32  `json:"code"`
	Pid   int32  `json:"pid,omitempty"`
	Addr  string `json:"addr,omitempty"`
	Fatal bool   `json:"fatal"`
}

// signal decodes the event's siginfo_t, as laid out in <asm-generic/siginfo.h>.
func (s *dumpStep) signal() (name string, info signalInfo) {
	const siUser, siQueue, siTkill, siKernel = 0, -1, -6, 0x80
	var b [24]byte
	copy(b[:], s.event.Siginfo)
	le := binary.LittleEndian
	name = linux.SignalName(int(le.Uint32(b[:])))
	info = signalInfo{Code: int32(le.Uint32(b[8:])), Fatal: s.event.Fatal}
	switch {
	case info.Code == siUser || info.Code == siQueue || info.Code == siTkill || name == "SIGCHLD":
		info.Pid = int32(le.Uint32(b[16:]))
	case info.Code < 0 || info.Code == siKernel:
	case name == "SIGSEGV" || name == "SIGBUS" || name == "SIGILL" || name == "SIGFPE" || name == "SIGTRAP":
		info.Addr = linux.Addr(le.Uint64(b[16:])).String()
	}
	return name, info
}

// dumpSteps yields a trace's steps in order. It may leave out those before from.
func dumpSteps(t *trace.Trace, from trace.Seq) iter.Seq2[*dumpStep, error] {
	return func(yield func(*dumpStep, error) bool) {
		guests := guestThreads{}
		for e, err := range t.All() {
			var s dumpStep
			if err == nil {
				s, err = guests.place(t, e)
			}
			if err != nil {
				yield(nil, err)
				return
			}
			if e.Seq >= from && (!yieldAgentSteps(t, s, yield) || !yield(&s, nil)) {
				return
			}
		}
	}
}

func yieldAgentSteps(t *trace.Trace, s dumpStep, yield func(*dumpStep, error) bool) bool {
	e := s.event
	records := e.Calls
	for i := range int(e.NumCalls) {
		call, err := trace.ParseCall(records)
		if err != nil {
			yield(nil, t.Damaged(e.Seq, err.Error()))
			return false
		}
		records = records[call.Size:]
		step := dumpStep{space: s.space, pid: s.pid, byAgent: true, event: &trace.Event{
			Seq: e.CallSeq(i), Space: e.Space, Time: e.Time, Tid: e.Tid,
			Kind: trace.KindSyscall, Syscall: &call.Syscall, Ops: call.Writes,
		}}
		if _, ok := instructionNames[call.Nr]; ok {
			step.event.Kind = trace.KindInstruction
		}
		if !yield(&step, nil) {
			return false
		}
	}
	return true
}

// guestThreads gives the process of each thread that runs in an address space
// made for another process, as a vfork child does.
type guestThreads map[guestThread]trace.Tid

type guestThread struct {
	space trace.SpaceID
	tid   trace.Tid
}

// place finds the address space and process of e, which must come in order.
func (g guestThreads) place(t *trace.Trace, e *trace.Event) (dumpStep, error) {
	space := t.Space(e.Space)
	if space == nil {
		return dumpStep{}, t.Damaged(e.Seq, "its address space is not described")
	}
	for _, op := range e.Ops {
		if op.Kind == trace.OpSpawn && (op.Space == 0 || op.Space == e.Space) && op.Pid != space.Pid {
			g[guestThread{e.Space, op.Tid}] = op.Pid
		}
	}
	pid, ok := g[guestThread{e.Space, e.Tid}]
	if !ok {
		pid = space.Pid
	} else if e.Kind == trace.KindExit {
		delete(g, guestThread{e.Space, e.Tid})
	}
	return dumpStep{event: e, space: space, pid: pid}, nil
}
