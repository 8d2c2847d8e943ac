package uring

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/async"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// params is struct io_uring_params from <linux/io_uring.h>.
type params []byte

// The offsets of its fields.
const (
	paramSQEntries, paramCQEntries, paramFlags, paramFeatures                 = 0, 4, 8, 20
	paramSQHead, paramSQTail, paramSQFlags, paramSQDropped, paramSQArray      = 40, 44, 56, 60, 64
	paramCQHead, paramCQTail, paramCQOverflow, paramCompletions, paramCQFlags = 80, 84, 96, 100, 104
	paramsSize                                                                = 120
)

func (p params) get(field int) uint32 { return le.Uint32(p[field:]) }

const (
	setupSQPoll, setupSQAffinity, setupLongRequests, setupLongCompletions, setupNoSQArray = 1 << 1, 1 << 2, 1 << 10, 1 << 11, 1 << 16
	// knownSetup has the flags of Linux 6.1 and NO_SQARRAY. With a polling thread, the program would submit with no call.
	knownSetup = (1<<14-1)&^(setupSQPoll|setupSQAffinity) | setupNoSQArray
	// knownFeatures has those up to IORING_FEAT_REG_REG_RING.
	knownFeatures = 1<<14 - 1
	// neededFeature is IORING_FEAT_CQE_SKIP, of Linux 5.17. By then each ring has an inode, and requests are read when submitted.
	neededFeature = 1 << 11
)

// core is one io_uring.
type core struct {
	*agent.Ring
	common *async.Common
	owner  *proc.Space
	// state holds the agent.Ring. The other two are the kernel's, and are mapped while the program has a view.
	state, kernel, requests shared
	// These count the spaces that have it, and those of them that have a view.
	holders, viewers int

	tracked    map[uint32]*tracked  // by slot, for those of kind SlotRecorder
	silent     []uint64             // for the next request in the kernel's queue; see tracked
	kept       map[linux.Range]bool // parts of mirrors that requests with no completion send from
	groups     map[uint16]*group
	files      map[uint32]*async.File // registered
	registered int                    // one more than the index of the last registered buffer
	eventfd    int                    // ours, or -1
}

// ring is an io_uring as one space has it.
type ring struct {
	*core
	space    *proc.Space
	fd       int32 // the descriptor by which it was set up
	views    views
	borrowed int // the view that stands for the other one of the ring's, or NumViews
	names    int // how many registered indexes it has
}

func (p *Proxy) prepareSetup(t *proc.Task, c *proc.Call) error {
	given := params(t.Space.Mem.Peek(linux.Addr(c.Args[1]), paramsSize))
	switch {
	case p.common.Absent:
		return proc.Refuse(unix.ENOSYS)
	case len(given) < paramsSize || t.Space.Mem.Store(linux.Addr(c.Args[1]), given) < paramsSize:
		return proc.Refuse(unix.EFAULT)
	case given.get(paramFlags)&^knownSetup != 0:
		return proc.Refuse(unix.EINVAL)
	}
	if err := cmp.Or(p.sweep(t), t.Space.Mem.Write(agent.Strings, given)); err != nil {
		return err
	}
	fd, err := t.InjectAtEntry(agent.Call{Nr: unix.SYS_IO_URING_SETUP, Args: linux.Args{c.Args[0], uint64(agent.Strings)}})
	if refusal, ok := errors.AsType[*agent.CallError](err); ok {
		return proc.Refuse(refusal.Errno)
	} else if err := cmp.Or(err, t.Space.Mem.Read(agent.Strings, given)); err != nil {
		return err
	}
	le.PutUint32(given[paramFeatures:], given.get(paramFeatures)&knownFeatures)
	if err = p.addRing(t, int32(fd), given); err == nil {
		return t.AnswerWith(c, int64(fd), c.Args[1], given)
	}
	if _, err := t.InjectAtEntry(agent.Call{Nr: unix.SYS_CLOSE, Args: linux.Args{fd}}); err != nil {
		return err
	}
	if errors.Is(err, unix.EMFILE) {
		return proc.Refuse(unix.EMFILE)
	} else if !errors.Is(err, unix.ENOSYS) {
		p.common.Warn("the program was told that there is no io_uring, since reprise cannot follow one here: %v", err)
	}
	return proc.Refuse(unix.ENOSYS)
}

// addRing starts to follow the ring that t, which is at the entry to a call, has as fd.
func (p *Proxy) addRing(t *proc.Task, fd int32, given params) error {
	if given.get(paramFeatures)&neededFeature == 0 {
		return unix.ENOSYS
	}
	var st unix.Stat_t
	if err := t.Tid.StatFd(fd, &st); err != nil {
		return err
	}
	state, err := newState(t)
	if err != nil {
		return err
	}
	r := &core{Ring: state.ring(), common: p.common, owner: t.Space, state: state,
		tracked: map[uint32]*tracked{}, groups: map[uint16]*group{}, files: map[uint32]*async.File{}, kept: map[linux.Range]bool{}, eventfd: -1}
	// Tokens start far from any pointer or small number, and cannot wrap around.
	r.Dev, r.Ino, r.Serial = st.Dev, st.Ino, (1<<63|rand.Uint64()>>2)&^uint64(len(r.Slots)-1)
	r.describe(given)
	p.add(&ring{core: r, space: t.Space, fd: fd, borrowed: agent.NumViews})
	return p.tellAgent(t.Space)
}

// newState makes the memory that we share with the agent.
func newState(t *proc.Task) (shared, error) {
	if err := t.Space.Mem.Write(agent.Strings, []byte("reprise\x00")); err != nil {
		return shared{}, err
	}
	fd, err := t.InjectAtEntry(agent.Call{Nr: unix.SYS_MEMFD_CREATE, Args: linux.Args{uint64(agent.Strings), unix.MFD_CLOEXEC}})
	if err != nil {
		return shared{}, err
	}
	defer t.InjectAtEntry(agent.Call{Nr: unix.SYS_CLOSE, Args: linux.Args{fd}}) //nolint:errcheck // a death shows up as a stop
	ours, err := copyDescriptor(t, fd)
	if err != nil {
		return shared{}, err
	}
	defer unix.Close(ours) //nolint:errcheck // the mapping stays
	if err := unix.Ftruncate(ours, agent.RingSize); err != nil {
		return shared{}, err
	}
	return share(t, fd, ours, t.Space.Scratch.Vacant(agent.RingSize+linux.PageSize), 0, agent.RingSize)
}

func (r *core) describe(p params) {
	flags := p.get(paramFlags)
	r.SQEntries, r.CQEntries, r.RequestSize, r.CompletionSize = p.get(paramSQEntries), p.get(paramCQEntries), linux.RequestSize, completionSize
	if flags&setupLongRequests != 0 {
		r.RequestSize *= 2
	}
	if flags&setupLongCompletions != 0 {
		r.CompletionSize *= 2
	}
	if flags&setupNoSQArray == 0 {
		r.SQArray = p.get(paramSQArray)
	}
	r.SQTail, r.CQHead, r.CQFlags, r.Completions = p.get(paramSQTail), p.get(paramCQHead), p.get(paramCQFlags), p.get(paramCompletions)
	for i, field := range [agent.NumWords]int{paramSQHead, paramSQFlags, paramSQDropped, paramCQOverflow, paramCQTail} {
		r.Words[i].Offset = p.get(field)
	}
	r.LearnOperations()
}

// tellAgent links the rings that a space owns into its agent's list.
func (p *Proxy) tellAgent(s *proc.Space) error {
	var next linux.Addr
	for _, r := range p.rings[s] {
		if r.owner == s {
			r.Next, next = next, r.state.theirs.Start
		}
	}
	return s.Agent.SetRings(next)
}

// sweep drops the rings that the program has neither mapped nor open. No call tells us of the last close.
func (p *Proxy) sweep(t *proc.Task) (err error) {
	s := t.Space
	if len(p.rings[s]) == 0 {
		return nil
	}
	p.rings[s] = slices.DeleteFunc(p.rings[s], func(r *ring) bool {
		var st unix.Stat_t
		if r.views != (views{}) || r.names > 0 || t.Tid.StatFd(r.fd, &st) == nil && r.is(&st) {
			return false
		}
		if r.owner == s {
			err = cmp.Or(err, r.state.unmap(t, t.InjectAtEntry))
		}
		p.common.Unfollow(s, r)
		r.drop()
		return true
	})
	return cmp.Or(err, p.tellAgent(s))
}

func (r *core) is(st *unix.Stat_t) bool { return r.Dev == st.Dev && r.Ino == st.Ino }

// drop ends a space's hold on the ring. A call of another thread's may still refer to it.
func (r *ring) drop() {
	r.setViews(views{})
	r.holders--
	if r.holders == 0 {
		r.Ring = nil
		r.setEventfd(-1)
		r.state.close()
	}
}

// find returns the ring that t means by a descriptor or a registered index, or nil.
func (p *Proxy) find(t *proc.Task, fd uint64, registered bool) *ring {
	if registered {
		return p.indexes[t][uint32(fd)]
	}
	var st unix.Stat_t
	rings := p.rings[t.Space]
	if len(rings) == 0 || t.Tid.StatFd(int32(fd), &st) != nil {
		return nil
	}
	if i := slices.IndexFunc(rings, func(r *ring) bool { return r.is(&st) }); i >= 0 {
		return rings[i]
	}
	return nil
}

// need is find for a call that is about to use the ring. With no ring and no error, the kernel will refuse the call.
func (p *Proxy) need(t *proc.Task, fd uint64, registered bool) (*ring, error) {
	if p.common.Absent {
		return nil, proc.Refuse(unix.ENOSYS)
	}
	if r := p.find(t, fd, registered); r != nil || registered || !isRing(t, fd) {
		return r, nil
	}
	return nil, p.refuseForeign(t)
}

// refuseForeign answers a call on a ring whose views t's space can never have.
func (p *Proxy) refuseForeign(t *proc.Task) error {
	p.common.Warn("%s uses an io_uring that it neither set up nor inherited mapped, which cannot be recorded; it got EOPNOTSUPP, and may do better with --no-async-io", t.Space.Exe)
	return proc.Refuse(unix.EOPNOTSUPP)
}

func isRing(t *proc.Task, fd uint64) bool {
	name, _ := tracee.Readlink(t.Tid.FdPath(int32(fd)))
	return name == "anon_inode:[io_uring]"
}
