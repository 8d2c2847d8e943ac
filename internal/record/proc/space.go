package proc

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/moment"
	"github.com/reprise-dev/reprise/internal/record/outputs"
	"github.com/reprise-dev/reprise/internal/record/sched"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// Space is an address space.
type Space struct {
	trace.Space
	Mem     *tracee.Memory
	Agent   agent.Control
	Namer   moment.Namer
	Scratch outputs.Scratch
	Domain  *Domain
	Tasks   []*Task
	// VDSO is where the vDSO is mapped, and Text the executable's own code.
	VDSO, Text linux.Range
	// LastRunner is the process whose descriptors the agent knows. A vfork child has its own.
	LastRunner *Process
	// AgentMultithreaded is what the agent has been told of its domain.
	AgentMultithreaded bool
	// Counting is set while it has counters, whose counts each point must restart.
	Counting bool
	// Undumpable is what the program takes its dumpable flag to be, if the kernel says otherwise.
	Undumpable bool
	// Stale is set once a thread has been killed in mid-slice. Replay lacks its last writes, which its dying siblings never read.
	Stale bool
	// ReadImpliesExec is set if its personality makes all readable memory executable, and HasThreadAreas once a thread has set one.
	ReadImpliesExec, HasThreadAreas bool

	// BeforePatch is told of effects, among which are patches, before they are written.
	BeforePatch func(ops ...trace.Op)

	mixed bool // its tasks belong to several processes
}

// Add lists a task that has come to live in s.
func (s *Space) Add(t *Task) {
	s.Tasks = append(s.Tasks, t)
	s.mixed = s.mixed || t.IsForeign(s.Tasks[0])
}

// Remove undoes Add.
func (s *Space) Remove(t *Task) {
	if i := slices.Index(s.Tasks, t); i >= 0 {
		s.Tasks = slices.Delete(s.Tasks, i, i+1)
	}
	s.mixed = s.mixed && len(s.Tasks) > 1 && slices.ContainsFunc(s.Tasks, s.Tasks[0].IsForeign)
}

// Capture adds to ops the effect that writes n bytes at a as they are now. It stops at memory that is not there.
func (s *Space) Capture(ops []trace.Op, a linux.Addr, n uint64) []trace.Op {
	if data := s.Mem.Peek(a, int(min(n, 1<<46))); len(data) > 0 {
		ops = append(ops, trace.Op{Kind: trace.OpWrite, Addr: a, Data: data})
	}
	return ops
}

// ChangedPages hashes all writable memory, and attaches the contents of each
// page whose hash is not the one in known, which it updates.
func (t *Task) ChangedPages(known map[linux.Addr]uint64) (pages []trace.Page, err error) {
	list, err := moment.Resident(t.Tid, t.Space.Mem.Ours...)
	t.Space.Mem.Pages(list, func(i int, data []byte) {
		p := trace.Page{Addr: list[i], Hash: moment.Hash(data)}
		if known[p.Addr] != p.Hash {
			known[p.Addr], p.Data = p.Hash, append(p.Data, data...)
		}
		pages = append(pages, p)
	})
	return pages, err
}

// PageHashes returns what ChangedPages needs in order to find the pages that change from now on.
func (t *Task) PageHashes() (map[linux.Addr]uint64, error) {
	list, err := moment.Resident(t.Tid, t.Space.Mem.Ours...)
	known := make(map[linux.Addr]uint64, len(list))
	t.Space.Mem.Pages(list, func(i int, data []byte) { known[list[i]] = moment.Hash(data) })
	return known, err
}

// CaptureChanged adds to ops the effects that write the pages that ChangedPages finds changed.
func (t *Task) CaptureChanged(ops []trace.Op, known map[linux.Addr]uint64) ([]trace.Op, error) {
	pages, err := t.ChangedPages(known)
	for _, p := range pages {
		if p.Data != nil {
			ops = append(ops, trace.Op{Kind: trace.OpWrite, Addr: p.Addr, Data: p.Data})
		}
	}
	return ops, err
}

// RangeOp is an effect on a range of addresses.
func RangeOp(kind trace.OpKind, r linux.Range, prot uint32) trace.Op {
	return trace.Op{Kind: kind, Addr: r.Start, Len: r.Len(), Prot: prot}
}

// InodeOf identifies the file that st describes.
func InodeOf(st *unix.Stat_t) tracee.Inode { return tracee.Inode{Dev: st.Dev, Ino: st.Ino} }

// Domain is a set of spaces whose tasks can change each other's memory.
type Domain struct {
	*sched.Domain[*Task]
	Spaces []*Space
	// Effort estimates the time that its events add to a replay from its last snapshot.
	Effort time.Duration
}

// Multithreaded reports whether the domain has more than one task.
func (d *Domain) Multithreaded() bool {
	return len(d.Spaces) > 1 || len(d.Spaces) == 1 && len(d.Spaces[0].Tasks) > 1
}

// TellAgents lets the agents know whether blocking would now hold up other threads.
func (d *Domain) TellAgents() (err error) {
	for _, s := range d.Spaces {
		if now := d.Multithreaded(); s.AgentMultithreaded != now {
			s.AgentMultithreaded = now
			err = errors.Join(err, s.Agent.SetMultithreaded(now))
		}
	}
	return err
}

// Merge moves all of other into d.
func (d *Domain) Merge(other *Domain) error {
	for _, s := range other.Spaces {
		s.Domain = d
	}
	d.Absorb(other.Domain)
	d.Spaces, d.Effort, other.Spaces = append(d.Spaces, other.Spaces...), d.Effort+other.Effort, nil
	return d.TellAgents()
}

// Exclude keeps the tasks of other spaces from running while t has the turn, by merging their
// domains into t's. If one of them is running or paused, t's call must be postponed, and the error says so.
func (t *Task) Exclude(others ...*Space) error {
	d, paused := t.Space.Domain, false
	for _, s := range others {
		if s.Domain != d {
			paused = paused || s.Domain.Paused() // a snapshot may be reading it
			if err := d.Merge(s.Domain); !Tolerable(err) {
				return err
			}
		}
	}
	if paused || d.Holders()+d.Ahead() > 1 {
		return ForMerge
	}
	return nil
}

// SharesSpace reports whether another process lives in t's space, as after vfork.
func (t *Task) SharesSpace() bool { return t.Space.mixed }

// EndedBy returns the thread whose exec is ending t, which is exiting; or nil.
func (t *Task) EndedBy() *Task {
	for _, other := range t.Space.Domain.Runners() {
		if t.IsSibling(other) && other.Call != nil && other.Call.Row.Role == linux.RoleExec {
			return other
		}
	}
	return nil
}

// IsForeign reports whether other belongs to another process.
func (t *Task) IsForeign(other *Task) bool { return other.Process != t.Process }
