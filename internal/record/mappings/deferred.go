package mappings

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/record/proc"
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
	// offered lists the inode numbers of the files that have been in known since lately was last called.
	offered []uint64
}

func (c *copies) remember(s *proc.Space, st *unix.Stat_t, id trace.FileID, name string) error {
	if time.Since(time.Unix(st.Ctim.Unix())) < settled {
		return nil
	}
	if c.byStamp == nil {
		c.byStamp, c.unseen = map[agent.Stamp]copied{}, map[tracee.Inode]bool{}
	}
	stamp := agent.StampOf(st)
	c.byStamp[stamp], c.unseen[proc.InodeOf(st)] = copied{id, proc.InodeOf(st), name}, true
	c.offered = append(c.offered, st.Ino)
	return s.Agent.Know(&c.known, stamp)
}

// lately returns the inode numbers of the files that an agent could have begun to map since the last call.
func (c *copies) lately() map[uint64]bool {
	inos := map[uint64]bool{}
	for _, ino := range c.offered {
		inos[ino] = true
	}
	c.offered = nil
	for stamp := range c.known.All {
		if file, ok := c.byStamp[stamp]; ok {
			c.offered = append(c.offered, file.inode.Ino)
		}
	}
	return inos
}

// patchCode patches a new executable mapping of a file. If the file has no sites, the agents may make the next.
func (k *Tracker) patchCode(t *proc.Task, e *trace.Event, op trace.Op, stamp agent.Stamp) error {
	if err := k.sites.Mapped(t, e, op); err != nil || k.sites.HasSites(op.File) {
		return err
	}
	return t.Space.Agent.KnowSiteless(&k.copies.known, stamp)
}

// StopDeferring has the agents leave to us the private mappings of a file that is about to change.
func (k *Tracker) StopDeferring(st *unix.Stat_t) {
	if stamp := agent.StampOf(st); k.copies.byStamp[stamp].id != "" {
		// Changing a low bit gives a stamp that no file has, and that takes the same slot in the table.
		for s := range k.table.Spaces {
			_ = s.Agent.Know(&k.copies.known, stamp^4) // fails only for a space that is dying
		}
	}
}

// CompleteDeferred adds to e the effects of a call that the agent made. file is the one that it mapped, if any.
func (k *Tracker) CompleteDeferred(t *proc.Task, c *proc.Call, file agent.Stamp, e *trace.Event) error {
	if known, ok := k.copies.byStamp[file]; ok {
		at := pagesAt(uint64(c.Result), c.Args[1])
		k.sites.Unmapped(t.Space, at)
		k.noteMapping(t.Space, known.inode, at)
		op := proc.RangeOp(trace.OpMap, at, uint32(c.Args[2]))
		op.File, op.Offset, op.Name = known.id, c.Args[5], known.name
		e.Ops = append(e.Ops, op)
		if op.Prot&unix.PROT_EXEC != 0 {
			k.sites.MappedSiteless(t.Space, op)
		}
	} else if c.Row == nil || k.roles[c.Row.Role] == nil || k.roles[c.Row.Role](t, c) != nil {
		return agent.ErrOverwritten
	}
	return c.RunEffects(e)
}
