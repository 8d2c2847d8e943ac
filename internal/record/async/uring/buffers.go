package uring

import (
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
)

// The kernel is provided with the mirrors of the program's buffers, and a completion names one by its id.
// Where they come through a ring in the program's memory, the kernel gets the mirror of that ring too.

// group is a group of provided buffers. The first few lie in the memory that we share with the agent.
type group struct {
	*agent.Group
	space    *proc.Space      // that the buffers are in
	index    int              // among those that the agent knows, or beyond them
	doubtful bool             // the program has taken buffers back, and nothing says which
	buffers  []agent.Provided // by id
}

// The layout of struct io_uring_buf, of which the first holds the ring's tail, and of struct io_uring_buf_reg.
const (
	entryAddr, entryLen, entryID, entryTail, entrySize = 0, 8, 12, 14, 16
	regAddr, regEntries, regGroup, regFlags, regSize   = 0, 8, 12, 14, 40
	mostBuffers                                        = 1 << 16
)

// group returns the one with this id, which may be new.
func (r *ring) group(id uint16) *group {
	if r.groups[id] == nil {
		g := &group{Group: &agent.Group{}, space: r.space, index: len(r.Groups)}
		if r.space == r.owner && int(r.NumGroups) < len(r.Groups) {
			g.index = int(r.NumGroups)
			g.Group, g.buffers = &r.Groups[g.index], r.Provided[g.index][:0]
			r.NumGroups++
		}
		g.ID, r.groups[id] = id, g
	}
	return r.groups[id]
}

// ownGroup is group for a request. The kernel would use one process's buffers in the other's memory.
func (r *ring) ownGroup(id uint16) (*group, error) {
	if g := r.group(id); g.space == r.space {
		return g, nil
	}
	return nil, r.unsupported("its group of buffers belongs to another process")
}

func (g *group) buffer(id uint16) *agent.Provided {
	if int(id) >= cap(g.buffers) {
		g.buffers = append(g.buffers[:cap(g.buffers)], make([]agent.Provided, int(id)+1-cap(g.buffers))...)
	}
	return &g.buffers[:cap(g.buffers)][id]
}

func (g *group) span() linux.Range { return linux.Span(g.User, uint64(g.Entries)*entrySize) }

// appendLive adds to a list the places in the mirror of its ring, and of the buffers that the program has yet to get back.
func (g *group) appendLive(list []linux.Range) []linux.Range {
	for _, b := range g.buffers[:cap(g.buffers)] {
		if b.Lent {
			list = append(list, linux.Span(b.Live, uint64(b.Len)))
		}
	}
	return append(list, linux.Span(g.Live, uint64(g.Entries)*entrySize))
}

func (r *ring) provide(g *group, id uint16, user, live linux.Addr, size uint32) {
	b := g.buffer(id)
	if b.Lent && b.User != user && !g.doubtful {
		r.common.Warn("the program provided io_uring with two buffers of the same id; what is received in the first goes astray")
	}
	*b = agent.Provided{User: user, Live: live, Len: size, Lent: true}
}

func (r *ring) prepareProvide(t *proc.Task, q *linux.Request) error {
	count, size := uint64(uint32(q.Fd)), uint64(q.Len)
	if q.Offset >= mostBuffers || q.Offset+count > mostBuffers { // the kernel refuses it
		return nil
	}
	g, err := r.ownGroup(q.Buffer)
	if err != nil {
		return err
	}
	live, err := r.common.Mirror(r.space).Place(t, linux.Span(linux.Addr(q.Addr), count*size))
	if err == nil && g.User == 0 {
		for i := range count {
			r.provide(g, uint16(q.Offset+i), linux.Addr(q.Addr+i*size), live+linux.Addr(i*size), q.Len)
		}
	}
	q.Addr = uint64(live)
	return err
}

// groupTail reads the tail of the program's ring of buffers, if the group has one.
func (r *ring) groupTail(g *group) (tail uint16, ok bool) {
	var b [2]byte
	ok = g.User != 0 && g.space == r.space && r.space.Mem.Read(g.User+entryTail, b[:]) == nil
	return le.Uint16(b[:]), ok
}

// syncGroup gives the kernel the buffers that the program has added to a ring. If t is nil, it stops at one that has no mirror yet.
func (r *ring) syncGroup(t *proc.Task, g *group) error {
	tail, ok := r.groupTail(g)
	if !ok && g.space == r.space {
		g.User = 0
	}
	if !ok || tail == g.Tail {
		return nil
	}
	mirror, view := r.common.Mirror(r.space), linux.Cached(r.space.Mem)
	for ; g.Tail != tail; g.Tail++ {
		var entry [entryTail]byte
		offset := linux.Addr(uint32(g.Tail) & (g.Entries - 1) * entrySize)
		copy(entry[:], view.Peek(g.User+offset, len(entry)))
		user := linux.Span(linux.Addr(le.Uint64(entry[entryAddr:])), uint64(le.Uint32(entry[entryLen:])))
		live, ok := mirror.Find(user)
		if !ok && t == nil {
			break
		} else if !ok {
			var err error
			if live, err = mirror.Place(t, user); agent.Refused(err) {
				r.common.Warn("the program's limits leave no memory for a copy of a provided buffer, so a request gets EFAULT; raise ulimit -v")
			} else if err != nil {
				return err
			}
		}
		r.provide(g, le.Uint16(entry[entryID:]), user.Start, live, uint32(user.Len()))
		le.PutUint64(entry[entryAddr:], uint64(live))
		if err := r.space.Mem.Write(g.Live+offset, entry[:]); err != nil {
			return err
		}
	}
	return r.space.Mem.Write(g.Live+entryTail, le.AppendUint16(nil, g.Tail))
}

func (r *ring) prepareBufferRing(t *proc.Task, c *proc.Call) error {
	arg := r.space.Mem.Peek(linux.Addr(c.Args[2]), regSize)
	if len(arg) < regSize {
		return nil
	}
	entries, id := le.Uint32(arg[regEntries:]), le.Uint16(arg[regGroup:])
	user := linux.Span(linux.Addr(le.Uint64(arg[regAddr:])), uint64(entries)*entrySize)
	// The flags ask for memory of the kernel's, or for buffers that it uses a part at a time.
	if le.Uint16(arg[regFlags:]) != 0 || entries == 0 || entries >= mostBuffers {
		return proc.Refuse(unix.EINVAL)
	} else if g := r.groups[id]; g != nil && (g.User != 0 || g.space != r.space) {
		return proc.Refuse(unix.EEXIST)
	} else if len(r.space.Mem.Peek(user.End-1, 1)) == 0 {
		return proc.Refuse(unix.EFAULT)
	}
	live, err := r.common.Mirror(r.space).Put(t, user.Start, make([]byte, user.Len()))
	if err != nil {
		return err
	}
	c.OnSuccess(func(*trace.Event) error {
		if g := r.groups[id]; g != nil { // the kernel has none of its buffers
			clear(g.buffers[:cap(g.buffers)])
		}
		g := r.group(id)
		g.User, g.Live, g.Entries, g.Tail = user.Start, live, entries, 0
		r.Careful = r.Careful || g.space == r.owner && g.index >= len(r.Groups)
		return nil
	})
	le.PutUint64(arg[regAddr:], uint64(live))
	return r.substitute(t, c, arg)
}
