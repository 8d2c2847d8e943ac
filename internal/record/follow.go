package record

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// A private mapping of a file shows stores to shared ones, except in the pages that
// it has written. So while a file has an object, replay maps that object privately.

// canFollow rules out code, since replay's probes write to it.
func canFollow(prot uint32) bool { return prot&unix.PROT_EXEC == 0 }

func (r *recorder) warnNotFollowed(name string) {
	r.warnOnce("%s is mapped privately, and for shared writing too; replay will diverge if the first mapping is used after such a write", name)
}

// follow returns the effects that make m, a private mapping, one of object.
func (s *space) follow(object trace.ObjectID, m tracee.Mapping) ([]trace.Op, error) {
	op := rangeOp(trace.OpMap, m.Range, m.Prot)
	op.Object, op.Offset, op.Name, op.To = object, m.Offset, m.Name, trace.MapPrivate
	ops := []trace.Op{op}
	copied, err := s.mem.Copied(m.Range)
	for _, part := range copied {
		ops = s.capture(ops, part.Start, part.Len())
	}
	return ops, survivable(err)
}

// stopDeferring has the agents leave to us the private mappings of a file that is getting an object.
func (r *recorder) stopDeferring(st *unix.Stat_t) {
	if stamp := agent.StampOf(st); r.copies.byStamp[stamp].id != "" {
		for s := range r.spaces {
			_ = s.agent.Know(&r.copies.known, stamp^2) // another stamp takes its slot; fails only for a space that is dying
		}
	}
}

// showsSharing reports whether another space could change what one of these mappings holds.
func (r *recorder) showsSharing(maps []tracee.Mapping) bool {
	changing := map[uint64]bool{}
	for inode, f := range r.files {
		if f.object != 0 && inode.Dev != sysvDevice {
			changing[inode.Ino] = true
		}
	}
	return slices.ContainsFunc(maps, func(m tracee.Mapping) bool { return m.Shared || changing[m.Inode.Ino] })
}
