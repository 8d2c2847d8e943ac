package record

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// settled is how long ago a file must have changed for its times to show the next change.
const settled = 2 * time.Second

// copied is a version of a file that is in the trace.
type copied struct {
	id    trace.FileID
	inode tracee.Inode
	name  string
}

// copies remembers files, so that mapping one again takes no look at it, and perhaps no stop.
type copies struct {
	byStamp map[agent.Stamp]copied
	known   agent.Known
	// unseen holds the files that a space may have mapped without our knowing yet.
	unseen map[tracee.Inode]bool
}

func (c *copies) remember(s *space, st *unix.Stat_t, id trace.FileID, name string) error {
	if time.Since(time.Unix(st.Ctim.Unix())) < settled {
		return nil
	}
	if c.byStamp == nil {
		c.byStamp, c.unseen = map[agent.Stamp]copied{}, map[tracee.Inode]bool{}
	}
	stamp := agent.StampOf(st)
	c.byStamp[stamp], c.unseen[inodeOf(st)] = copied{id, inodeOf(st), name}, true
	return s.agent.Know(&c.known, stamp)
}

// emitDeferred records a call that the agent made some time ago, after the calls that came before it.
func (r *recorder) emitDeferred(t *task, d *agent.Deferred, calls []byte, count uint32) error {
	entry := &d.Entry
	entry.Cs, entry.Ss = t.regs.Cs, t.regs.Ss
	c := &call{row: linux.Lookup(entry.OrigRax, entry.Args())}
	c.Nr, c.Args, c.Result = uint32(entry.OrigRax), entry.Args(), int64(d.Result)
	after := *entry
	after.Rax = d.Result
	e := &trace.Event{Kind: trace.KindSyscall, Point: trace.AtSyscall, Calls: calls, NumCalls: count,
		Regs: entry, After: &after, Syscall: &c.Syscall}
	if file, ok := r.copies.byStamp[d.File]; ok {
		at := pagesAt(d.Result, c.Args[1])
		t.space.forget(at)
		r.noteMapping(t.space, file.inode)
		op := rangeOp(trace.OpMap, at, uint32(c.Args[2]))
		op.File, op.Offset, op.Name = file.id, c.Args[5], file.name
		e.Ops = append(e.Ops, op)
	} else if c.row == nil || roles[c.row.Role] == nil || roles[c.row.Role](r, t, c) != nil {
		return agent.ErrOverwritten
	}
	for _, effect := range c.effects {
		if err := effect(e); err != nil {
			return err
		}
	}
	r.Stats.AgentCalls++
	r.append(t.space, t, e)
	return nil
}
