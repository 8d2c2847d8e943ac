package parallel

import (
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// During a phase nearly every call is traced, and the kernel may then touch any page. What it reads does not matter, since the results are
// recorded. But nothing may change under a thread that is ahead, and nothing that such a thread has written may get into an event.

// timeToReadMaps is how long no phase begins after the program has opened the list of its mappings.
const timeToReadMaps = 100 * time.Millisecond

// plainRoles are those of the calls that change no memory but their outputs.
var plainRoles = []linux.Role{linux.RoleNone, linux.RoleClose, linux.RoleDup, linux.RoleYield, linux.RoleSocketTimeout, linux.RoleSigreturn}

func isPlain(c *proc.Call) bool {
	return slices.Contains(plainRoles, c.Row.Role) && !c.Row.Opaque && c.Row.Arch == linux.AMD64
}

// BeforeCall is told of each traced call before it is prepared. Most kinds end the phase.
func (c *Coordinator) BeforeCall(t *proc.Task, call *proc.Call) error {
	if call.Row.Role == linux.RolePtrace { // it may be about any process
		for _, p := range c.phases {
			p.ending = true
			if err := p.drain(); err != nil {
				return err
			}
		}
	}
	p := c.phases[t.Space]
	if p == nil {
		return nil
	}
	p.ledger.charge(callCost)
	p.thread(t).knowsMask = false
	changed, ok, err := changedMemory(t, call)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(call.Strings, func(path string) bool { return strings.HasSuffix(path, "maps") }) { // the keys split mappings
		defer func() { c.retries[t.Space].at += timeToReadMaps }()
		ok = false
	}
	if !ok {
		return p.end(t, t.InjectAtEntry)
	}
	if call.Nr == unix.SYS_FUTEX && len(call.Row.Out) > 0 { // FUTEX_WAKE_OP, whose word is read before the call
		if err := p.drain(); err != nil {
			return err
		}
	}
	if call.Row.Role == linux.RoleMmap || call.Row.Role == linux.RoleMprotect {
		p.mappings += 2
	}
	if err := p.disown(t, changed); err != nil {
		return err
	}
	return t.SetRights(tracee.AllRights)
}

// changedMemory returns the pages whose mappings a call may change, and whether a phase can outlast it.
func changedMemory(t *proc.Task, c *proc.Call) (r linux.Range, ok bool, err error) {
	const plainFlags = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS
	at := linux.Range{Start: linux.Addr(c.Args[0]), End: linux.Addr(c.Args[0] + c.Args[1]).PageUp()}
	switch c.Row.Role {
	case linux.RoleMmap:
		ok = c.Args[3]&^(unix.MAP_FIXED|unix.MAP_NORESERVE|unix.MAP_STACK|unix.MAP_POPULATE) == plainFlags && c.Args[2]&unix.PROT_EXEC == 0
		if c.Args[3]&unix.MAP_FIXED == 0 {
			return r, ok, nil
		}
	case linux.RoleMprotect:
		ok = c.Args[2]&^(unix.PROT_READ|unix.PROT_WRITE) == 0
	case linux.RoleMunmap, linux.RoleMadvise:
		ok = true
	case linux.RoleBrk: // it drops the mappings that follow on from the new end
		at = linux.Range{Start: at.Start.PageUp(), End: at.Start.PageUp()}
		maps, err := t.Tid.MappingsOver(linux.Range{Start: at.Start, End: linux.UserEnd})
		for i := 0; i < len(maps) && maps[i].Start <= at.End; i++ {
			at.End = maps[i].End
		}
		return at, true, err
	default:
		return r, isPlain(c), nil
	}
	if !ok || at.End < at.Start || at.Start != at.Start.PageDown() {
		return r, false, nil
	}
	maps, err := t.Tid.MappingsOver(at)
	return at, !slices.ContainsFunc(maps, func(m tracee.Mapping) bool { return m.Inode.Ino != 0 || m.Prot&unix.PROT_EXEC != 0 }), err
}

// disown makes pages shared, before their mappings change.
func (p *phase) disown(t *proc.Task, r linux.Range) error {
	for _, e := range p.owners.within(r) {
		if e.owner == barred || e.owner == reserved {
			return p.end(t, t.InjectAtEntry)
		}
		if err := p.release(e.owner); err != nil {
			return err
		}
		p.move(e.Range, shared)
	}
	return nil
}

// BeforeOutputs is called before the outputs of t's call are written to the program's memory, by the kernel or by the recorder.
func (c *Coordinator) BeforeOutputs(t *proc.Task, call *proc.Call) error {
	p := c.phases[t.Space]
	if p == nil || p.space.Domain.Ahead() == 0 {
		return nil
	}
	row := call.Row
	// A call with another role may have begun before the phase.
	if proc.MayBlock(row) && !isPlain(call) || call.Echo != nil && row.Sink.Kind != linux.SinkBuffer ||
		slices.ContainsFunc(row.Out, func(out linux.Out) bool { return out.Kind > linux.Sized }) {
		return p.drain()
	}
	for _, r := range call.Outputs.Buffers() {
		if err := p.claim(t, r, true); err != nil {
			return err
		}
	}
	if call.Echo != nil { // replay prints from its own memory
		return p.claim(t, linux.Span(linux.Addr(call.Args[1]), call.Args[2]), false)
	}
	return nil
}

// claim takes a buffer from the threads that are ahead, for good if it is plain data.
func (p *phase) claim(t *proc.Task, r linux.Range, write bool) error {
	for _, e := range p.owners.within(linux.Range{Start: r.Start.PageDown(), End: max(r.End.PageUp(), r.Start)}) {
		l := p.laneOf(e.owner)
		if e.owner == frozen && !write || e.owner != frozen && (l == nil || !l.isAhead()) {
			continue
		}
		if err := p.share(t, access{addr: max(e.Start, r.Start), key: e.owner, write: true}); err != nil {
			return err
		}
	}
	return nil
}
