package proc

import (
	"maps"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// Table lists what is being recorded now.
type Table struct {
	Tasks     map[tracee.Tid]*Task
	Processes map[tracee.Tid]*Process
	Spaces    map[*Space]bool
}

// NewTable returns an empty table.
func NewTable() *Table {
	return &Table{map[tracee.Tid]*Task{}, map[tracee.Tid]*Process{}, map[*Space]bool{}}
}

// AddProcess adds a process whose first event will be first. parent may be nil.
func (table *Table) AddProcess(pid tracee.Tid, parent *Process, first trace.Seq) *Process {
	p := &Process{Tgid: pid, actions: map[unix.Signal][]byte{}}
	p.Pid, p.First = trace.Tid(pid), first
	if parent != nil {
		p.Parent, p.Argv, p.actions = parent.Pid, parent.Argv, maps.Clone(parent.actions)
		p.watchesMask, p.standIns, p.ignoredTraps = parent.watchesMask, parent.standIns, parent.ignoredTraps
	}
	table.Processes[pid] = p
	return p
}

// AddTask adds a thread of p, which is in no space yet.
func (table *Table) AddTask(thread *tracee.Thread, p *Process) *Task {
	t := &Task{Thread: thread, Process: p}
	table.Tasks[t.Tid] = t
	return t
}

// NoteExec forgets what an exec has reset: the thread's id, and the handlers but for SIG_IGN.
func (t *Task) NoteExec() {
	t.identity, t.Name = Identity{}, ""
	maps.DeleteFunc(t.Process.actions, func(_ unix.Signal, action []byte) bool { return !ignores(action) })
}

// Identity is how a task knows itself. In a pid namespace, that is not how we know it.
type Identity struct {
	Tid       tracee.Tid
	Init      bool   // its process is the first of its namespace
	namespace string // empty if it is ours
}

// Identity looks the task up in its own pid namespace.
func (t *Task) Identity() Identity {
	if t.identity.Tid != 0 {
		return t.identity
	}
	t.identity.Tid = t.Tid
	status, _ := t.Tid.Read("status")
	if ids := strings.Fields(tracee.Field(status, "NSpid")); len(ids) > 1 {
		tid, _ := strconv.Atoi(ids[len(ids)-1])
		namespace, _ := tracee.Readlink(t.Tid.Path("ns/pid"))
		t.identity = Identity{tracee.Tid(tid), strings.HasSuffix(tracee.Field(status, "NStgid"), "\t1"), namespace}
	}
	return t.identity
}

// Find returns the task of this recording that t means by tid, if any; 0 names t.
func (table *Table) Find(t *Task, tid uint64) (*Task, bool) {
	if int32(tid) == 0 {
		return t, true
	}
	namespace := t.Identity().namespace
	if namespace == "" {
		t = table.Tasks[tracee.Tid(tid)]
		return t, t != nil
	}
	if t.Identity().Tid == tracee.Tid(tid) { // as each new thread may ask, of thousands
		return t, true
	}
	for _, other := range table.Tasks {
		if id := other.Identity(); id.Tid == tracee.Tid(tid) && id.namespace == namespace {
			return other, true
		}
	}
	return nil, false
}

// IDOf is the id by which t knows another task.
func (t *Task) IDOf(other *Task) tracee.Tid {
	if t.Identity().namespace == "" {
		return other.Tid
	}
	return other.Identity().Tid
}
