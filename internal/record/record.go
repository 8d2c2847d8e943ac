// Package record runs a program under ptrace and writes its trace.
//
// Threads that can change each other's memory form a domain, and only the one
// that has the domain's turn runs the program's code or has its memory written.
// A turn ends only at a point that replay can find, and with an event for it.
package record

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/diag"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/snapshot"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// commitInterval bounds what is lost if the recorder is killed.
const commitInterval = 400 * time.Millisecond

// Options says what to record, and how.
type Options struct {
	Path      string
	Argv, Env []string
	CPU       trace.CPU

	Wait      bool // for every process, not only the first
	Checksum  bool
	NoAgent   bool
	Cores     int // that the program is told of; 0 means the truth
	Chaos     bool
	Seed      uint64
	Untracked bool // do without userfaultfd

	NoSnapshots   bool
	SnapshotEvery time.Duration // 0 leaves that to the recorder
	TwinAbove     uint64        // a process need not wait while more bytes than this are read for a snapshot
	Window        *Window

	// Started is called with the first process's id.
	Started func(pid int)
	// Warn tells the user of something that the recording survives.
	Warn func(message string)
}

// Result is how a recording ended.
type Result struct {
	Status unix.WaitStatus // of the first process
	Stats  Stats
	// Unsaved is set if a process of a flight recording crashed, and its window was not saved separately.
	Unsaved bool
}

// StartError means that the program never ran.
type StartError struct{ Err error }

func (e StartError) Error() string { return e.Err.Error() }
func (e StartError) Unwrap() error { return e.Err }

type recorder struct {
	Options
	Result
	tracer *tracee.Tracer
	out    *trace.Writer
	began  time.Duration
	seq    trace.Seq
	event  trace.Event // reused
	calls  []byte      // reused

	tasks      map[tracee.Tid]*task
	processes  map[tracee.Tid]*process
	spaces     map[*space]bool
	strangers  map[tracee.Tid]tracee.Stop
	watches    []*watch
	unportable map[string]bool // the reasons that the user has been told
	lockers    map[*task]bool  // waiting for priority-inheriting locks
	root       *process
	lastSpace  trace.SpaceID
	ending     bool // the survivors are being killed
	suspending bool // Ctrl-Z was pressed

	chaos    *chaos         // nil unless asked for
	hurried  map[*task]bool // runners that have a deadline
	deadline time.Duration  // no later than any of theirs

	round     *round
	nextRound time.Duration
	workers   sync.WaitGroup
	objects   snapshot.Objects
	twins     map[tracee.Tid]twin
	flight    flight

	tables     agent.Tables
	vdso       *vdso
	watched    agent.Watched
	sites      map[trace.FileID]*fileSites
	files      map[tracee.Inode]*mappedFile
	copies     copies
	lastObject trace.ObjectID
	streams    []*stream
	clones     bool // large reads can share their blocks with the trace
	told       coreCount
	nextCore   int
	warned     map[string]bool
}

// Run records a program to out. It takes over the calling goroutine's thread for good.
func Run(opts Options, out *trace.Writer) (Result, error) {
	tracer, err := tracee.NewTracer()
	if err != nil {
		return Result{}, StartError{err}
	}
	defer tracer.Close()
	r := &recorder{
		Options: opts, tracer: tracer, out: out, began: tracee.Now(), deadline: tracee.Never,
		tasks: map[tracee.Tid]*task{}, processes: map[tracee.Tid]*process{}, spaces: map[*space]bool{},
		hurried: map[*task]bool{}, sites: map[trace.FileID]*fileSites{}, files: map[tracee.Inode]*mappedFile{},
		strangers: map[tracee.Tid]tracee.Stop{}, warned: map[string]bool{}, lockers: map[*task]bool{}, clones: out.CanClone(),
		objects: snapshot.Objects{}, twins: map[tracee.Tid]twin{},
	}
	r.flight.segmentBegan, r.flight.complained = r.began, map[string]time.Duration{}
	if opts.NoSnapshots {
		r.nextRound = tracee.Never
	}
	if opts.Chaos {
		r.chaos = newChaos(opts.Seed)
		r.Cores = cmp.Or(r.Cores, r.chaos.cores())
	}
	r.tables = agent.NewTables(opts.CPU.Leaves, r.agentLimits())
	if r.told, err = newCoreCount(r.Cores); err != nil {
		return Result{}, StartError{err}
	}
	r.watched.Add(agent.MemoryFiles)
	r.findStreams()
	if err := r.start(); err != nil {
		return Result{}, StartError{err}
	}
	err = r.loop()
	r.endRound()
	r.Stats.Stops, r.Unsaved = tracer.Stops, r.flight.unsaved.Load() > 0
	return r.Result, err
}

func (r *recorder) start() error {
	thread, err := r.tracer.Start(&tracee.Launch{
		Path: r.Path, Argv: r.Argv, Env: r.Env, FileLimit: inheritedFileLimit(),
		Filter: tracee.TraceAllBut(linux.Range{Start: agent.Base, End: agent.UntracedEnd}),
	})
	if err != nil {
		return err
	}
	r.root = r.newProcess(thread.Tid, nil)
	t := r.newTask(thread, r.root)
	t.affinity = r.told.set
	if err := r.beginProgram(t, 0); err != nil {
		return err
	}
	r.Started(int(thread.Tid))
	return nil
}

func (r *recorder) loop() error {
	nextCommit := tracee.Now() + commitInterval
	for len(r.processes) > 0 {
		stop, err := r.tracer.Wait(min(r.deadline, nextCommit, r.roundDeadline()))
		if err == nil {
			err = r.dispatch(stop)
		}
		now := tracee.Now()
		if tolerable(err) && now >= r.deadline {
			err = r.hurry(now)
		}
		if tolerable(err) && now >= nextCommit {
			nextCommit = now + commitInterval
			err = r.commit()
		}
		if tolerable(err) {
			err = r.tendSnapshots(now)
		}
		if !tolerable(err) {
			return err
		}
	}
	return nil
}

// tolerable reports whether recording goes on after err. A task's death arrives as a stop of its own.
func tolerable(err error) bool {
	return err == nil || errors.Is(err, tracee.ErrTimeout) || tracee.Gone(err)
}

// commit makes everything so far replayable, whatever happens to the recorder.
func (r *recorder) commit() error {
	for _, t := range r.tasks {
		if t.mode == inProgram {
			if err := r.flushRunning(t); !tolerable(err) {
				return err
			}
		}
	}
	if r.out.Commit(); r.Window != nil { // it goes on without room
		return nil
	}
	return r.out.Err()
}

func (r *recorder) dispatch(stop tracee.Stop) error {
	t := r.tasks[stop.Tid]
	if diag.Stops {
		diag.Printf("thread %d stopped for %v", stop.Tid, stop)
	}
	switch {
	case stop.Kind == tracee.Execed:
		return r.onExec(stop.Tid)
	case t == nil && r.twins[stop.Tid].parent != nil:
		return r.onTwin(stop)
	case t == nil:
		return r.onStranger(stop)
	case stop.Kind == tracee.Exiting:
		return r.onExiting(t)
	case stop.Kind == tracee.Exited:
		defer r.noteEnd(t)
		return r.onExited(t, stop.Status)
	case stop.Kind == tracee.GroupStopped:
		return r.onGroupStop(t, stop.Signal)
	case !t.hasTurn():
		t.parked = stop
		return r.enqueue(t)
	}
	return r.handle(t, stop)
}

// handle deals with the stop of a task that has the turn.
func (r *recorder) handle(t *task, stop tracee.Stop) error {
	if t.mode, t.asleep = stopped, false; t.owesXstate {
		if err := r.payXstate(t); err != nil {
			return err
		}
	}
	switch stop.Kind {
	case tracee.CallEntered:
		return r.onEntry(t)
	case tracee.CallReturned:
		return r.onReturn(t)
	case tracee.Spawned:
		return r.onSpawn(t)
	case tracee.Signalled:
		return r.onSignal(t)
	case tracee.Interrupted:
		return r.onInterrupt(t)
	}
	return r.dispatch(stop)
}

func (r *recorder) warnOnce(format string, args ...any) {
	if message := fmt.Sprintf(format, args...); !r.warned[message] {
		r.warned[message] = true
		r.Warn(message)
	}
}
