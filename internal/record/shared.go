package record

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// mappedFile is a file, or a System V segment, that spaces may have mapped.
type mappedFile struct {
	inode  tracee.Inode
	spaces []*space // a superset: unmapping is noticed only when it matters
	// object is set once the file can change under its shared mappings.
	object trace.ObjectID
	latest linux.Addr // of its shared mappings
	// stale is a stamp under which it has been open to stores. On tmpfs they leave its times alone.
	stale agent.Stamp
}

// view is one mapping of a file.
type view struct {
	space *space
	tracee.Mapping
}

// opened is the file behind a descriptor that is being mapped.
type opened struct {
	path   string // in /proc
	stat   unix.Stat_t
	shares bool   // the mapping must be of an object
	views  []view // if it shares
}

func inodeOf(st *unix.Stat_t) tracee.Inode { return tracee.Inode{Dev: st.Dev, Ino: st.Ino} }

// viewsOf finds the mappings of a file, and forgets the spaces that have none.
func (r *recorder) viewsOf(inode tracee.Inode) (views []view) {
	if r.copies.unseen[inode] {
		for s := range r.spaces {
			r.noteMapping(s, inode)
		}
	}
	f := r.files[inode]
	if f == nil {
		return nil
	}
	f.spaces = slices.DeleteFunc(f.spaces, func(s *space) bool {
		before := len(views)
		maps, _ := s.mem.Via.Mappings()
		for _, m := range maps {
			// Some file systems show another device here than in stat.
			if m.Inode.Ino == inode.Ino && strings.HasPrefix(m.Name, "/SYSV") == (inode.Dev == sysvDevice) && m.Name != "" {
				views = append(views, view{s, m})
			}
		}
		return len(views) == before
	})
	if !slices.ContainsFunc(views, func(v view) bool { return v.Shared }) {
		f.object = 0
	}
	return views
}

func (r *recorder) forgetMappings(s *space) {
	for inode, f := range r.files {
		if f.spaces = remove(f.spaces, s); len(f.spaces) == 0 && f.stale == 0 {
			delete(r.files, inode)
		}
	}
}

func (r *recorder) inheritMappings(child, parent *space) {
	for _, f := range r.files {
		if slices.Contains(f.spaces, parent) {
			f.spaces = append(f.spaces, child)
		}
	}
}

// noteMapping makes writes to a file that s maps come to the tracer.
func (r *recorder) noteMapping(s *space, inode tracee.Inode) *mappedFile {
	f := r.files[inode]
	if f == nil {
		f = &mappedFile{inode: inode}
		r.files[inode] = f
	}
	if !slices.Contains(f.spaces, s) {
		f.spaces = append(f.spaces, s)
	}
	if r.watched.Add(inode.Ino) {
		for other := range r.spaces {
			_ = other.agent.Watch(&r.watched, inode.Ino) // fails only for a space that is dying
		}
	}
	return f
}

// exclude keeps the spaces that have these views still until t's call has ended.
func (r *recorder) exclude(t *task, views []view) error {
	spaces := make([]*space, len(views))
	for i, v := range views {
		spaces[i] = v.space
	}
	putOff, err := r.merge(t, spaces)
	if putOff && err == nil {
		return later{}
	}
	return err
}

func (r *recorder) prepareFileMapping(t *task, fd int32, prot uint32, shared bool) (*opened, error) {
	f := &opened{path: t.Tid.FdPath(fd)}
	const zeroDevice = 0x105
	if unix.Stat(f.path, &f.stat) != nil || f.stat.Mode&unix.S_IFMT == unix.S_IFCHR && f.stat.Rdev == zeroDevice {
		return nil, nil //nolint:nilerr // the kernel refuses a bad descriptor
	}
	if !shared && !canFollow(prot) || f.stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return f, nil
	}
	if shared && isServiceMemory(f.path) {
		return nil, refusal(unix.ENODEV)
	}
	var link unix.Stat_t // its mode is the descriptor's
	known := r.files[inodeOf(&f.stat)]
	writable := shared && unix.Lstat(f.path, &link) == nil && link.Mode&unix.S_IWUSR != 0
	if writable {
		r.stopDeferring(&f.stat)
	}
	if known != nil && known.object != 0 && t.Tid.SharesAt(known.latest, f.stat.Ino) {
		f.shares = true // t has met the other views already, and there may be thousands
	} else if writable || known != nil && known.object != 0 {
		f.views = r.viewsOf(inodeOf(&f.stat))
		f.shares = writable || known.object != 0
	}
	if !f.shares {
		return f, nil
	}
	t.call.atomic = true // or two that map it at once would not see each other
	return f, r.exclude(t, f.views)
}

func (r *recorder) newObject(s *space, e *trace.Event, op trace.Op) trace.ObjectID {
	r.lastObject++
	op.Kind, op.Object, s.sharing = trace.OpObject, r.lastObject, true
	e.Ops = append(e.Ops, op)
	return op.Object
}

// link has replay run two spaces together.
func (r *recorder) link(s, other *space) {
	if s.sharing = true; s != other && !slices.Contains(s.Shares, other.ID) {
		s.Shares = append(s.Shares, other.ID)
		r.out.PutSpace(s.Space)
	}
}

// change records effects on a space that is standing still, while another task has the turn.
func (r *recorder) change(s *space, ops ...trace.Op) {
	if len(ops) > 0 && len(s.tasks) > 0 {
		r.append(s, s.tasks[0], &trace.Event{Kind: trace.KindMemory, Ops: ops})
	}
}

// makeObject gives a file an object, with its present contents, and moves its views there.
func (r *recorder) makeObject(t *task, f *mappedFile, path string, views []view) error {
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("cannot copy a file that the program has mapped: %w", err)
	}
	defer file.Close() //nolint:errcheck // read-only
	id, err := r.out.AddSnapshot(file)
	if err != nil {
		return err
	}
	if err := r.arrive(t); err != nil {
		return err
	}
	var e trace.Event
	f.object = r.newObject(t.space, &e, trace.Op{File: id})
	r.change(t.space, e.Ops...)
	for _, v := range views {
		if v.Shared || canFollow(v.Prot) {
			r.link(v.space, t.space)
			if err := r.moveView(v, f.object); err != nil {
				return err
			}
		}
	}
	return nil
}

// moveView has replay map an object in the place of v.
func (r *recorder) moveView(v view, object trace.ObjectID) error {
	if !v.Shared {
		ops, err := v.space.follow(object, v.Mapping)
		r.change(v.space, ops...)
		return err
	}
	op := rangeOp(trace.OpMap, v.Range, v.Prot)
	op.Object, op.Offset, op.Name = object, v.Offset, v.Name
	r.change(v.space, op)
	return nil
}

// mapFile completes op, a mapping of a file, and adds it to e.
func (r *recorder) mapFile(t *task, e *trace.Event, op trace.Op, file *opened, shared bool) error {
	op.Name, _ = os.Readlink(file.path)
	if file.stat.Mode&unix.S_IFMT != unix.S_IFREG {
		r.warnOnce("the program mapped %s; changes that a device makes there cannot be replayed", op.Name)
		op.Offset = 0
		e.Ops = t.space.capture(append(e.Ops, op), op.Addr, op.Len)
		return nil
	}
	if shared && r.files[inodeOf(&file.stat)] == nil {
		r.checkSharers(file, op.Name)
	}
	f := r.noteMapping(t.space, inodeOf(&file.stat))
	if !shared && !file.shares && f.object != 0 && slices.ContainsFunc(r.viewsOf(f.inode), func(v view) bool { return v.Shared }) ||
		slices.ContainsFunc(file.views, func(v view) bool { return !v.Shared && !canFollow(v.Prot) }) {
		r.warnNotFollowed(op.Name)
	}
	if !file.shares {
		return r.mapCopy(t, e, op, file, !shared)
	}
	if f.object == 0 {
		if err := r.makeObject(t, f, file.path, file.views); err != nil {
			return err
		}
	}
	for _, v := range file.views {
		r.link(t.space, v.space)
	}
	if op.Object, t.space.sharing = f.object, true; !shared {
		op.To = trace.MapPrivate
	} else {
		f.latest = op.Addr
	}
	if time.Since(time.Unix(file.stat.Ctim.Unix())) >= settled { // or no copy is known by its stamp
		f.stale = agent.StampOf(&file.stat)
	}
	e.Ops = append(e.Ops, op)
	return r.noteGeneratedCode(t, op.Prot)
}

// mapCopy completes op with the trace's copy of a file, and adds it to e.
func (r *recorder) mapCopy(t *task, e *trace.Event, op trace.Op, from *opened, private bool) error {
	stamp, f := agent.StampOf(&from.stat), r.files[inodeOf(&from.stat)]
	changing := f != nil && (f.object != 0 || f.stale == stamp)
	if op.File = r.copies.byStamp[stamp].id; op.File == "" || changing {
		file, err := os.Open(from.path)
		if err != nil {
			// The program may hold a file that its user can no longer open.
			op.Offset = 0
			e.Ops = t.space.capture(append(e.Ops, op), op.Addr, op.Len)
			return nil //nolint:nilerr // the contents stand in for the file
		}
		defer file.Close() //nolint:errcheck // read-only
		if changing {
			op.File, err = r.out.AddSnapshot(file)
		} else if op.File, err = r.out.AddFile(file); err == nil {
			err = r.copies.remember(t.space, &from.stat, op.File, op.Name)
		}
		if err != nil {
			return err
		}
	}
	e.Ops = append(e.Ops, op)
	if op.Prot&unix.PROT_EXEC == 0 || !private || t.space.translates(op.Name) {
		return nil
	}
	sites := r.sitesOf(op.File)
	t.space.code = append(t.space.code, code{op, sites})
	return r.patchSites(t, e, op, sites.eager)
}

// translates reports whether s is a Valgrind tool, and the file is code that it would
// translate, our patches included. None of that code runs as it is.
func (s *space) translates(file string) bool {
	return file != s.Exe && strings.Contains(s.Exe, "valgrind") && strings.HasSuffix(s.Exe, "-amd64-linux")
}

// sysvDevice, with a segment's id, makes its key among the files.
const sysvDevice = ^uint64(0)

func (r *recorder) prepareShmat(t *task, c *call) error {
	inode := tracee.Inode{Dev: sysvDevice, Ino: uint64(uint32(c.Args[0]))}
	views := r.viewsOf(inode)
	c.atomic = true
	c.onSuccess(func(e *trace.Event) error {
		maps, err := t.Tid.Mappings()
		for _, m := range maps {
			if m.Start != linux.Addr(c.Result) {
				continue
			}
			f := r.noteMapping(t.space, inode)
			if f.object == 0 {
				r.checkSegment(int(inode.Ino))
				f.object = r.newObject(t.space, e, trace.Op{Len: m.Len()})
				e.Ops = t.space.captureObject(e.Ops, f.object, m)
			}
			for _, v := range views {
				r.link(t.space, v.space)
			}
			op := rangeOp(trace.OpMap, m.Range, m.Prot)
			op.Object, op.Name = f.object, m.Name
			e.Ops = append(e.Ops, op)
		}
		return err
	})
	return r.exclude(t, views)
}

// captureObject copies into an object, which is all zero, what its mapping m holds.
func (s *space) captureObject(ops []trace.Op, object trace.ObjectID, m tracee.Mapping) []trace.Op {
	const piece = 1 << 20
	for done := uint64(0); done < m.Len(); done += piece {
		data := s.mem.Peek(m.Start+linux.Addr(done), int(min(piece, m.Len()-done)))
		if slices.ContainsFunc(data, func(b byte) bool { return b != 0 }) {
			ops = append(ops, trace.Op{Kind: trace.OpObjectWrite, Object: object, Offset: m.Offset + done, Data: data})
		}
	}
	return ops
}

func (r *recorder) prepareShmdt(t *task, c *call) error {
	maps, err := t.Tid.Mappings()
	c.onSuccess(func(e *trace.Event) error {
		for _, m := range maps {
			if strings.HasPrefix(m.Name, "/SYSV") && uint64(m.Start)-m.Offset == c.Args[0] {
				e.Ops = append(e.Ops, rangeOp(trace.OpUnmap, m.Range, 0))
			}
		}
		return nil
	})
	return err
}

// captureShared records the shared memory of a task that was killed while it ran,
// since replay cannot follow it to where it died.
func (s *space) captureShared(ops []trace.Op, tid tracee.Tid) []trace.Op {
	maps, _ := tid.Mappings()
	for _, m := range maps {
		if m.Shared && m.Prot&unix.PROT_WRITE != 0 {
			ops = s.capture(ops, m.Start, m.Len())
		}
	}
	return ops
}
