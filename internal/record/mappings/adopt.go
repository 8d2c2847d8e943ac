package mappings

import (
	"cmp"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// Adoption starts to follow processes that are running already. Its effects give
// only the layout, since the trace begins at a snapshot, which has the contents.
type Adoption struct {
	tracker *Tracker
	// All three are by what /proc/pid/maps shows.
	files    map[tracee.Inode]*opened // with no path if it cannot be opened
	changing map[tracee.Inode]uint64  // how far the mappings reach of a file that one of them can write
	sharers  map[tracee.Inode]*proc.Space
}

// NewAdoption returns one that knows no process yet.
func NewAdoption(k *Tracker) *Adoption {
	return &Adoption{k, map[tracee.Inode]*opened{}, map[tracee.Inode]uint64{}, map[tracee.Inode]*proc.Space{}}
}

func isFile(m *tracee.Mapping) bool {
	return (m.Inode.Ino != 0 || strings.HasPrefix(m.Name, "/SYSV")) && (m.Shared || m.Name != "/dev/zero" && !strings.HasPrefix(m.Name, "/anon_hugepage"))
}

func (a *Adoption) open(pid tracee.Tid, m *tracee.Mapping) *opened {
	var now unix.Stat_t
	f := a.files[m.Inode]
	if f == nil || f.path != "" && (tracee.Stat(f.path, &now) != nil || proc.InodeOf(&now) != proc.InodeOf(&f.stat) || now.Ctim != f.stat.Ctim) {
		f = &opened{}
		f.path, f.stat = pid.FindMapped(*m)
		a.files[m.Inode] = f
	}
	return f
}

// Prefetch copies and scans the files that a process has mapped, which is slow, while it still runs.
func (a *Adoption) Prefetch(pid tracee.Tid) error {
	maps, _ := pid.Smaps() // it may have ended
	for _, m := range maps {
		if !isFile(&m) || m.Has("sh") {
			continue
		}
		file, err := tracee.Open(a.open(pid, &m).path)
		if err != nil {
			continue
		}
		id, err := a.tracker.out.AddFile(file)
		_ = file.Close()
		if err != nil {
			return err
		}
		if m.Prot&unix.PROT_EXEC != 0 {
			a.tracker.sites.HasSites(id)
		}
	}
	return nil
}

// Survey must be given the mappings of every process, once all have stopped, before Adopt is given any.
func (a *Adoption) Survey(pid tracee.Tid, maps []tracee.Mapping) {
	for _, m := range maps {
		if isFile(&m) && m.Shared && (m.Has("sh") || a.open(pid, &m).path == "") {
			a.changing[m.Inode] = max(a.changing[m.Inode], m.Offset+m.Len())
		}
	}
}

// Adopt starts to follow t's space, whose break is brk, and adds to e the effects that map what it has.
func (a *Adoption) Adopt(t *proc.Task, e *trace.Event, maps []tracee.Mapping, brk linux.Addr) error {
	k, s := a.tracker, t.Space
	pagemap, err := tracee.OpenPagemap(t.Tid)
	if err != nil {
		return err
	}
	defer pagemap.Close()
	l, err := k.begin(s, brk)
	for _, m := range maps {
		if err != nil {
			return err
		}
		op := proc.RangeOp(trace.OpMap, m.Range, m.Prot)
		op.Name = strings.TrimSuffix(m.Name, " (deleted)")
		l.wipesOnFork, l.dropsOnFork = l.wipesOnFork || m.Has("wf"), l.dropsOnFork || m.Has("dc")
		switch {
		case m.Name == "[stack]":
			l.growth.stack = linux.Range{Start: m.End, End: m.End}
			e.Ops = l.growth.growStack(e.Ops, stackLimit(t), maps)
		case m.Name == "[vdso]":
			s.VDSO, err = m.Range, k.sites.ReplaceVDSO(t, e, op)
		case strings.HasPrefix(m.Name, "[v"): // vvar and vsyscall, which nothing reads now
		case isFile(&m):
			err = a.adoptFile(t, e, op, &m)
		default:
			e.Ops, err = append(e.Ops, op), k.processor.NoteGeneratedCode(t, m.Prot)
			if m.Has("gd") {
				err = cmp.Or(err, l.growth.noteGrowing(t, e, m.End))
			}
		}
		for _, page := range pagemap.Guards(m.Range) { // newer versions of glibc put one below each thread's stack
			e.Ops = append(e.Ops, proc.RangeOp(trace.OpProtect, linux.Span(page, linux.PageSize), unix.PROT_NONE))
		}
		if m.Has("lo") {
			err = cmp.Or(err, k.notePopulated(t, e, linux.Range{}, true))
		}
	}
	return err
}

func (a *Adoption) adoptFile(t *proc.Task, e *trace.Event, op trace.Op, m *tracee.Mapping) error {
	k, s, file := a.tracker, t.Space, a.open(t.Tid, m)
	inode := m.Inode
	if strings.HasPrefix(m.Name, "/SYSV") {
		inode.Dev = sysvDevice
	} else if file.path != "" {
		k.identities.note(m.Inode, &file.stat)
		inode = proc.InodeOf(&file.stat)
	}
	f := k.noteMapping(s, inode, m.Range)
	reach, changes := a.changing[m.Inode]
	op.Offset = m.Offset
	if changes && (m.Shared || canFollow(m.Prot)) {
		if f.object == 0 {
			f.object = k.newObject(s, e, trace.Op{Len: cmp.Or(uint64(file.stat.Size), reach)})
		}
		op.Object = f.object
		if !m.Shared {
			op.To = trace.MapPrivate
		}
		e.Ops = append(e.Ops, op)
		return cmp.Or(a.share(s, m.Inode), k.processor.NoteGeneratedCode(t, m.Prot))
	}
	if changes {
		k.warnNotFollowed(op.Name)
	}
	if file.path == "" {
		if m.Prot&unix.PROT_EXEC != 0 {
			k.warn("cannot open %s, whose code the process has mapped; its calls are slow, it has no symbols, and replay may diverge in it; as root, reprise can", m.Name)
		}
		op.Offset = 0
		e.Ops = append(e.Ops, op)
		return nil
	}
	first := len(e.Ops)
	if err := k.mapCopy(t, e, op, file, !m.Shared); err != nil || op.Name != s.Exe {
		return err
	}
	s.File = e.Ops[first].File
	if m.Prot&unix.PROT_EXEC != 0 {
		s.Text = m.Range
	}
	return nil
}

// share puts s in the domain of the other spaces that map an object.
func (a *Adoption) share(s *proc.Space, inode tracee.Inode) error {
	other := cmp.Or(a.sharers[inode], s)
	a.sharers[inode] = other
	a.tracker.link(s, other)
	if other.Domain == s.Domain {
		return nil
	}
	return other.Domain.Merge(s.Domain)
}
