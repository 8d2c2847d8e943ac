package processor

import (
	"cmp"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// affinity describes a task whose real affinity mask is not the one that it sees.
type affinity struct {
	believed *unix.CPUSet
	unpinned *unix.CPUSet // what it really had, if we have pinned it
}

// Roles answers the calls that show a task's affinity, or set its segments.
func (m *Model) Roles() proc.Roles {
	return proc.Roles{linux.RoleGetAffinity: m.prepareGetAffinity, linux.RoleSetAffinity: m.prepareSetAffinity,
		linux.RoleSegment: m.prepareSegment, linux.RoleThreadArea: prepareThreadArea}
}

// Born gives a new task the affinity of its parent, which is nil for the first.
func (m *Model) Born(t, parent *proc.Task) {
	if parent == nil {
		m.affinities[t] = affinity{believed: m.told.set}
	} else {
		m.affinities[t] = m.affinities[parent]
	}
}

// Forget drops a task that has ended.
func (m *Model) Forget(t *proc.Task) {
	delete(m.affinities, t)
	delete(m.gathering.before, t)
}

// NoteGeneratedCode pins a process that makes executable memory, on a machine
// that cannot trap cpuid. No scan has seen that code, and cpuid tells cores apart.
func (m *Model) NoteGeneratedCode(t *proc.Task, prot uint32) error {
	s := t.Space
	if prot&unix.PROT_EXEC == 0 || m.cpu.CPUIDFaulting || s.Core != 0 {
		return nil
	}
	m.Scatter()
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(int(t.Tid), &allowed); err != nil {
		return t.Tid.Check(err)
	}
	// Concurrent recordings, and the processes of one, start from different cores.
	m.nextCore++
	core := -1
	for skip := m.nextCore % allowed.Count(); skip >= 0; {
		core++
		if allowed.IsSet(core) {
			skip--
		}
	}
	var only unix.CPUSet
	only.Set(core)
	for _, member := range s.Tasks {
		m.affinities[member] = affinity{cmp.Or(m.affinities[member].believed, &allowed), &allowed}
		m.NotePin(member, m.affinities[member].believed, &only)
		_ = setAffinity(member.Tid, &only) // fails only for a dying thread
	}
	s.Core = core + 1
	m.warnUnportable(t, "generates code, in which this machine cannot trap cpuid")
	m.out.PutSpace(s.Space)
	return nil
}

// Unpin undoes NoteGeneratedCode, after an exec.
func (m *Model) Unpin(t *proc.Task) {
	a := m.affinities[t]
	if a.unpinned == nil {
		return
	}
	if m.told.set == nil {
		a.unpinned, a.believed = a.believed, nil
	}
	_ = setAffinity(t.Tid, a.unpinned) // or it stays where it is
	m.affinities[t] = affinity{believed: a.believed}
	m.NotePin(t, nil, nil)
}

func setAffinity(tid tracee.Tid, set *unix.CPUSet) error {
	return tid.AsOwner(func() error { return unix.SchedSetaffinity(int(tid), set) })
}

func setBytes(set *unix.CPUSet) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(set)), unsafe.Sizeof(*set))
}

func (m *Model) prepareGetAffinity(t *proc.Task, c *proc.Call) error {
	m.scatterFor(c)
	if target, ok := m.table.Find(t, c.Args[0]); ok && m.affinities[target].believed != nil {
		believed := setBytes(m.affinities[target].believed)
		c.OnSuccess(func(e *trace.Event) error {
			op := trace.Op{Kind: trace.OpWrite, Addr: linux.Addr(c.Args[2]), Data: believed[:min(int(c.Result), len(believed))]}
			e.Ops = append(e.Ops, op)
			return t.Space.Mem.Write(op.Addr, op.Data)
		})
	}
	return nil
}

func (m *Model) prepareSetAffinity(t *proc.Task, c *proc.Call) error {
	m.scatterFor(c)
	target, ok := m.table.Find(t, c.Args[0])
	if !ok || m.affinities[target].believed == nil {
		return nil
	}
	var wanted unix.CPUSet
	b := setBytes(&wanted)
	copy(b, t.Space.Mem.Peek(linux.Addr(c.Args[2]), min(int(uint32(c.Args[1])), len(b))))
	if wanted.Count() == 0 {
		return proc.Refuse(unix.EINVAL)
	}
	m.affinities[target] = affinity{&wanted, m.affinities[target].unpinned}
	return proc.Answer(0)
}
