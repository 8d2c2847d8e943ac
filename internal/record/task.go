package record

import (
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/moment"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// mode says what a task is doing.
type mode uint8

const (
	away      mode = iota // without the turn: blocked, queued, stopped by job control, or gone
	stopped               // with the turn, in our hands
	inProgram             // with the turn, running
	inKernel              // with the turn, in a call that will not block
)

// task is a thread.
type task struct {
	*tracee.Thread
	process *process
	space   *space // nil once it has left
	regs    linux.Regs

	mode     mode
	parked   tracee.Stop   // to be handled when it gets the turn
	resumed  time.Duration // when it last had an event
	deadline time.Duration
	asked    bool // to stop at its next call

	call        *call // in progress
	interrupted *call // which restart_syscall may resume
	previous    *call // the last to end
	retrying    bool  // it starts again, after a wake-up that we hid
	nudged      bool  // an interrupt of ours may still wake a call

	held    []tracee.Siginfo // taken from the kernel, and waiting for a point
	storm   storm
	tickets map[uint64]tracee.Siginfo
	ticket  uint64

	replayed   linux.Regs // what replay has after its last event
	asleep     bool       // in the agent, at a point that a snapshot can use
	owesXstate bool       // to a snapshot

	temper    temper
	self      identity // once it has been needed
	creator   tracee.Tid
	sandbox   sandbox
	watch     *watch // by another task
	childless bool   // its last wait4 found no real child

	clearTid linux.Addr
	affinity *unix.CPUSet // what it believes, if that is not the truth
	unpinned *unix.CPUSet // what it had, if we have pinned it
}

func (t *task) hasTurn() bool { return t.mode != away }

func (t *task) id() trace.Tid { return trace.Tid(t.Tid) }

// process is a thread group.
type process struct {
	trace.Process
	pid tracee.Tid
	// actions holds the program's handlers for the signals that our own traps raise.
	actions   map[unix.Signal][]byte
	seesTwins bool     // it has waited for children of every kind
	deadTwins []uint64 // that it has to reap
}

// space is an address space.
type space struct {
	trace.Space
	mem    *tracee.Memory
	agent  agent.Control
	namer  moment.Namer
	domain *domain
	tasks  []*task

	flushed uint32 // bytes of the agent's buffer that are in the trace
	company bool
	lastPid tracee.Tid // whose descriptors the agent knows
	scratch allocator

	layout
	imaging
	checksums map[linux.Addr]uint64
}

// layout is the part of a space that a fork inherits.
type layout struct {
	code        []code
	text        linux.Range // the executable's own code
	brk         linux.Addr
	stack, vdso linux.Range
	stubs       []stubArea
	detours     []linux.Range
	sharing     bool // it may map a shared object
	wipesOnFork bool
}

func (r *recorder) newProcess(pid tracee.Tid, parent *process) *process {
	p := &process{pid: pid, actions: map[unix.Signal][]byte{}}
	p.Pid, p.First = trace.Tid(pid), r.seq+1
	if parent != nil {
		p.Parent, p.Argv, p.actions = parent.Pid, parent.Argv, maps.Clone(parent.actions)
	}
	r.processes[pid] = p
	return p
}

func (r *recorder) newTask(thread *tracee.Thread, p *process) *task {
	t := &task{Thread: thread, process: p}
	r.tasks[t.Tid] = t
	return t
}

// newSpace makes the space that t has just come to live in, alone in its domain.
func (r *recorder) newSpace(t *task, parent trace.SpaceID) (*space, error) {
	mem, err := tracee.OpenMemory(t.Tid)
	if err != nil {
		return nil, err
	}
	r.lastSpace++
	s := &space{mem: mem, agent: agent.Control{Mem: mem}, lastPid: t.process.pid}
	s.ID, s.Pid, s.Parent, s.First = r.lastSpace, t.process.Pid, parent, r.seq+1
	s.namer = moment.Namer{Mem: mem, Ours: s.ours, Untracked: r.Untracked}
	s.domain = &domain{spaces: []*space{s}, imaged: tracee.Now(), held: r.round != nil && r.round.everything && r.round.done == nil}
	r.spaces[s] = true
	return s, nil
}

// join moves t into s.
func (r *recorder) join(t *task, s *space) error {
	t.space = s
	s.tasks = append(s.tasks, t)
	if p := t.process; !slices.Contains(p.Spaces, s.ID) {
		p.Spaces = append(p.Spaces, s.ID)
		r.out.PutProcess(p.Process)
	}
	return s.domain.updateCompany()
}

// leave takes t out of its space, after its last event there.
func (r *recorder) leave(t *task) error {
	s, d := t.space, t.space.domain
	r.dropCalls(t)
	r.wakeLockers(t)
	r.yield(t)
	t.space, t.parked = nil, tracee.Stop{}
	d.queue = remove(d.queue, t)
	if s.tasks = remove(s.tasks, t); len(s.tasks) > 0 {
		s.mem.Via = s.tasks[0].Tid
	} else {
		s.mem.Close()
		s.namer.Close()
		d.spaces = remove(d.spaces, s)
		delete(r.spaces, s)
		r.forgetMappings(s)
		r.out.EndSpace(s.ID)
	}
	if err := d.updateCompany(); !tolerable(err) {
		return err
	}
	if err := r.releaseStreams(t); !tolerable(err) {
		return err
	}
	return r.schedule(d)
}

func remove[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}
