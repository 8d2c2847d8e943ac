// Package record runs a program under ptrace and writes its trace.
//
// Threads that can change each other's memory form a domain, and only the one
// that has the domain's turn runs the program's code or has its memory written.
// A turn ends only at a point that replay can find, and with an event for it.
//
// This package handles stops. Each package below it owns one part of the work, and none imports this one.
package record

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/async"
	"github.com/reprise-dev/reprise/internal/record/async/aio"
	"github.com/reprise-dev/reprise/internal/record/async/uring"
	"github.com/reprise-dev/reprise/internal/record/attach"
	"github.com/reprise-dev/reprise/internal/record/counters"
	"github.com/reprise-dev/reprise/internal/record/failsafe"
	"github.com/reprise-dev/reprise/internal/record/flight"
	"github.com/reprise-dev/reprise/internal/record/futex"
	"github.com/reprise-dev/reprise/internal/record/handoff"
	"github.com/reprise-dev/reprise/internal/record/journal"
	"github.com/reprise-dev/reprise/internal/record/mappings"
	"github.com/reprise-dev/reprise/internal/record/parallel"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/processor"
	"github.com/reprise-dev/reprise/internal/record/ptrace"
	"github.com/reprise-dev/reprise/internal/record/rescue"
	"github.com/reprise-dev/reprise/internal/record/sched"
	"github.com/reprise-dev/reprise/internal/record/search"
	"github.com/reprise-dev/reprise/internal/record/seccomp"
	"github.com/reprise-dev/reprise/internal/record/sites"
	"github.com/reprise-dev/reprise/internal/record/snapshot"
	"github.com/reprise-dev/reprise/internal/record/stdio"
	"github.com/reprise-dev/reprise/internal/record/transfer"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// Options says what to record, and how.
type Options struct {
	Path      string
	Argv, Env []string
	CPU       trace.CPU

	Wait       bool // for every process, not only the first
	Checksum   bool
	NoAgent    bool
	Cores      int // that the program is told of; 0 means the truth
	Chaos      bool
	Seed       uint64
	Plan       search.Plan // of the chaos
	Untracked  bool        // do without userfaultfd
	NoHandoff  bool        // every switch of threads stops
	NoCounters bool
	Parallel   parallel.Mode
	NoAsyncIO  bool // the program sees a kernel without io_uring and AIO

	NoSnapshots   bool
	SnapshotEvery time.Duration // 0 leaves that to the recorder
	ForkAbove     uint64        // see snapshot.Taker
	Window        *flight.Window

	// Detach, if it is set, lets the processes outlive the recording, which ends when it does. That needs a Window.
	Detach context.Context
	// Doomed is then told if one of them no longer can.
	Doomed func(why string)
	// Attach, if it is set, is recorded in place of a new program.
	Attach *attach.Target

	// Started is called with the first process's id.
	Started func(pid int)
	// Warn tells the user of something that the recording survives.
	Warn func(message string)
}

// Result is how a recording ended.
type Result struct {
	Status unix.WaitStatus // of the first process
	// Ended is set if Status is known, and Left lists the processes that run on.
	Ended bool
	Left  []tracee.Tid
	Stats Stats
	// Unsaved is set if a process of a flight recording crashed, and its window was not saved separately.
	Unsaved bool
}

// StartError means that the program never ran, or was never attached to.
type StartError struct{ Err error }

func (e StartError) Error() string { return e.Err.Error() }

func (e StartError) Unwrap() error { return e.Err }

// recorder connects the parts, and handles the stops of the program's threads.
type recorder struct {
	Options
	Result
	tracer *tracee.Tracer
	out    *trace.Writer
	table  *proc.Table

	journal   *journal.Journal
	handoffs  *handoff.Follower
	parallel  *parallel.Coordinator
	scheduler *sched.Scheduler[*proc.Task]
	processor *processor.Model
	sites     *sites.Patcher
	counters  *counters.Planter
	mappings  *mappings.Tracker
	streams   stdio.Streams
	transfers *transfer.Keeper
	async     *async.Common
	rings     *uring.Proxy
	aio       *aio.Contexts
	futexes   *futex.Words
	fairness  *futex.Fairness
	seccomp   *seccomp.Sandboxes
	ptrace    *ptrace.Emulator
	snapshots *snapshot.Taker
	flight    *flight.Recorder // nil unless there is a window
	failsafe  *failsafe.Keeper // nil unless the processes can be let go
	search    *search.Search   // nil without chaos

	roles       proc.Roles
	agentTables agent.Tables
	password    tracee.Password
	reflinks    bool // large reads can share their blocks with the trace

	root       *proc.Process
	lastSpace  trace.SpaceID
	strangers  map[tracee.Tid]tracee.Stop // new threads that stopped before their parents did
	ending     bool                       // the survivors are being killed
	suspending bool                       // Ctrl-Z was pressed
	warned     map[string]bool
}

// Run records a program to out. It takes over the calling goroutine's thread for good.
func Run(opts Options, out *trace.Writer) (Result, error) {
	if opts.Detach != nil {
		return runDetachable(opts, out)
	}
	return run(opts, out, nil)
}

func run(opts Options, out *trace.Writer, rescuer *rescue.Rescuer) (Result, error) {
	tracer, err := tracee.NewTracer()
	if err != nil {
		return Result{}, StartError{err}
	}
	r := &recorder{Options: opts, tracer: tracer, out: out, table: proc.NewTable(), journal: journal.New(out),
		password: tracee.NewPassword(), reflinks: out.CanClone(), strangers: map[tracee.Tid]tracee.Stop{}, warned: map[string]bool{}}
	if err := r.connectParts(rescuer); err != nil {
		return Result{}, StartError{err}
	}
	if rescuer != nil {
		defer context.AfterFunc(r.Detach, tracer.Wake)()
	}
	started := r.start()
	if started == nil {
		r.Started(int(r.root.Tgid))
		err = r.loop()
	} else {
		err = StartError{started}
	}
	r.snapshots.Close(r.flight != nil && !out.Replayable())
	if r.Attach != nil || rescuer != nil && started == nil && len(r.table.Processes) > 0 && !r.ending {
		err = cmp.Or(err, detacher{r}.letGo())
	} else {
		tracer.Close()
	}
	r.Stats.Stops, r.Stats.AgentCalls, r.Stats.Snapshots = tracer.Stops, r.journal.AgentCalls, r.snapshots.Count
	r.Stats.Switches, r.Stats.Counters = r.handoffs.Switches, r.counters.Planted
	r.Stats.Parallel, r.Stats.Moments = r.parallel.Stats, r.Stats.Moments+r.parallel.Stats.Moments
	r.Unsaved = r.flight != nil && r.flight.Unsaved()
	return r.Result, err
}

func (r *recorder) connectParts(rescuer *rescue.Rescuer) (err error) {
	var chaos *sched.Chaos
	if r.Chaos {
		chaos = sched.NewChaos(r.Seed, r.Plan.Order, tracee.Now())
		r.Cores = cmp.Or(r.Cores, chaos.Cores())
	}
	r.scheduler = sched.New(tracee.Now, func(t *proc.Task) error { return proc.IgnoreDeath(r.takeTurn(t)) }, chaos)
	r.processor, err = processor.New(r.CPU, r.Cores, r.table, r.out, r.warn)
	if err != nil {
		return err
	}
	r.sites = sites.New(r.out, r.journal, r.processor, r.NoAgent)
	r.mappings = mappings.New(r.table, r.out, r.journal, r.sites, r.processor, r.warn)
	owner := tracee.Tid(os.Getpid())
	if r.Attach != nil {
		owner, r.sites.Attached = r.Attach.Pid, true
	}
	r.streams = stdio.Find(owner, r.mappings.Watch)
	r.async = async.New(async.Parts{Journal: r.journal, Mappings: r.mappings, Streams: r.streams, Warn: r.warn, Absent: r.NoAsyncIO})
	r.rings, r.aio = uring.New(r.async), aio.New(r.async)
	r.handoffs = handoff.New(r.journal, r.processor.Gather)
	r.futexes, r.fairness = futex.New(r.journal), futex.NewFairness()
	r.ptrace = ptrace.New(r.table, r.journal, r.warn)
	r.seccomp = seccomp.New(r.journal, r.ptrace.ReportFiltered, rescuer != nil)
	if rescuer != nil {
		r.failsafe = failsafe.New(failsafe.Parts{Ledger: rescuer.Ledger, Rescuer: rescuer.Pid, Tracer: r.tracer, Table: r.table,
			Moved: func(t *proc.Task) (uint64, bool) { return r.transfers.Moved(t) }, Sandbox: r.seccomp.Of, Doomed: r.Doomed})
	}
	r.processor.RealTSC, r.processor.NotePin, r.journal.Emitted = rescuer != nil, r.failsafe.NotePin, r.failsafe.Emitted
	r.connectCounters()
	r.connectParallel()
	r.connectSnapshots()
	if r.Chaos {
		r.search = search.New(r.Plan, r.table, r.journal, r.sites)
		r.scheduler.Observer = r.search
	}

	r.journal.Checksum, r.journal.Deferred = r.Checksum, r.completeDeferred
	r.journal.Observe = func(t *proc.Task, s *proc.Space, e *trace.Event) {
		e.Xstate = r.processor.NarrowState(t, e.Xstate)
		s.ImplyExec(e.Ops)
		r.sites.Observe(s, e)
		r.failsafe.Observe(s, e)
		r.parallel.Observe(t, e)
		r.snapshots.Observe(t, s, e)
		if r.Chaos {
			r.search.Observe(t, e)
		}
		if s.Scratch.Yield(e.Ops) {
			r.warn("the program replaced memory that reprise had mapped for a blocked call, whose results may be wrong")
		}
	}
	limits := agent.Limits{TraceOpens: r.Cores > 0, Detachable: rescuer != nil}
	if r.reflinks {
		limits.LongestFileRead = mappings.LeastCloned - 1
	}
	r.agentTables = agent.NewTables(r.CPU.Leaves, limits)
	r.transfers = transfer.New(transfer.Parts{Table: r.table, Tables: r.agentTables, Traced: r.ptrace.IsTarget, Halting: r.ptrace.Halts, Warn: r.warn})
	r.roles = r.allRoles()
	return nil
}

func (r *recorder) connectCounters() {
	kinds := counters.All
	if r.NoCounters || r.NoAgent {
		kinds = counters.None
	} else if r.Chaos { // it must be able to preempt a thread anywhere
		kinds = counters.SpinsOnly
	}
	r.counters = counters.New(kinds, r.journal, func(t *proc.Task) bool { return r.ptrace.IsTarget(t) || r.parallel.Active(t.Space) })
	r.journal.RestartCounts, r.mappings.BeforePoke = r.counters.Restart, r.counters.BeforePoke
}

func (r *recorder) connectParallel() {
	mode := r.Parallel
	if r.Chaos || r.Checksum { // one chooses who runs, and the other reads all of memory at each event
		mode = parallel.Off
	}
	r.parallel = parallel.New(mode, parallel.Parts{
		Journal: r.journal, Tracer: r.tracer,
		Unfit: func(s *proc.Space) bool {
			return len(s.Domain.Spaces) > 1 || s.Tasks[0].SharesSpace() || s.Core != 0 || r.ptrace.InUse() || r.mappings.HasGrowing(s) ||
				r.async.InUse(s)
		},
		Prepare: func(t *proc.Task) error {
			r.processor.Scatter()
			return r.counters.AtPoint(t)
		},
		Enqueue: r.queueAtPoint, RecordPoint: r.recordPoint, OnEntry: r.onEntry,
		OnTrappedCall: r.onTrappedCall, OnGroupStop: r.onGroupStop, NoteFault: r.mappings.NoteFault,
		HoldSignal: func(t *proc.Task) error {
			_, err := r.onSignalInside(t)
			return err
		},
	})
	r.sites.BeforePatch = r.parallel.Drain
}

func (r *recorder) connectSnapshots() {
	r.snapshots = snapshot.NewTaker(snapshot.Parts{Out: r.out, Journal: r.journal, Tracer: r.tracer,
		Processor: r.processor, Mappings: r.mappings, Traced: r.ptrace.IsTarget, Recall: r.handoffs.Recall, NoteForks: r.failsafe.NoteForks})
	r.snapshots.Every, r.snapshots.ForkAbove = r.SnapshotEvery, r.ForkAbove
	switch {
	case r.Window != nil:
		r.flight = &flight.Recorder{Window: *r.Window, Commit: r.commit, BeginSegment: r.beginSegment,
			Warn: r.Warn, Table: r.table, Out: r.out, Taker: r.snapshots}
		r.flight.Start()
		r.snapshots.Policy = r.flight
	case !r.NoSnapshots:
		r.snapshots.Policy = snapshot.Periodic{Taker: r.snapshots}
	}
}

// beginSegment repeats in a window's new segment what older ones, which will be dropped, have said.
func (r *recorder) beginSegment() error {
	for _, p := range r.table.Processes {
		r.out.PutProcess(p.Process)
	}
	for s := range r.table.Spaces {
		r.out.PutSpace(s.Space)
	}
	r.sites.Trim()
	return r.mappings.ForgetCopies()
}

func (r *recorder) start() error {
	if r.Attach != nil {
		return adoptTarget(r)
	}
	launch := &tracee.Launch{Path: r.Path, Argv: r.Argv, Env: r.Env, Inherited: tracee.Inheritance(), Outlives: r.failsafe != nil}
	if r.failsafe == nil {
		launch.Filter = r.password.Admit(tracee.TraceAllBut(linux.Range{Start: agent.Base, End: agent.UntracedEnd}))
	}
	thread, err := r.tracer.Start(launch)
	if err != nil {
		return err
	}
	r.root = r.table.AddProcess(thread.Tid, nil, r.journal.Seq()+1)
	r.root.Inherit(launch.Inherited.Ignored)
	return r.beginProgram(r.newTask(thread, r.root, nil), 0)
}

// warn gives each message once.
func (r *recorder) warn(format string, args ...any) {
	if message := fmt.Sprintf(format, args...); !r.warned[message] {
		r.warned[message] = true
		r.Warn(message)
	}
}
