package replay

import (
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
)

// The first few save areas lie in the agent's scratch memory. The others lie in an annex, far from
// the mappings of ordinary programs, which is given up if the program turns out to want the place.
var annex = linux.Span(0x6b00_0000_0000, 96<<20)

// saveAreas hands out room for threads' vector registers.
type saveAreas struct {
	taken uint64 // areas
	free  []linux.Addr
	annex linux.Range // empty unless it is mapped
	// crowded is set once there can be no annex.
	crowded bool
}

// takeArea returns 0 if none is left.
func (s *Space) takeArea() (at linux.Addr) {
	const alignment = 64
	a := &s.areas
	if last := len(a.free) - 1; last >= 0 {
		at, a.free = a.free[last], a.free[:last]
		return at
	}
	size := uint64(stateSize()+alignment-1) &^ (alignment - 1)
	at = agent.Scratch + linux.Addr(a.taken*size)
	if near := uint64(agent.ScratchEnd-agent.Scratch) / size; a.taken >= near {
		if a.annex.Len() == 0 && !a.crowded {
			s.mapAnnex()
		}
		if at = a.annex.Start + linux.Addr((a.taken-near)*size); at+linux.Addr(size) > a.annex.End {
			return 0
		}
	}
	a.taken++
	return at
}

func (s *Space) mapAnnex() {
	call := mapAnonymous(annex, unix.PROT_READ|unix.PROT_WRITE)
	call.Args[3] ^= unix.MAP_FIXED | unix.MAP_FIXED_NOREPLACE
	if s.inject(call) != nil { // further threads then switch the slow way
		s.areas.crowded = true
		return
	}
	s.areas.annex = annex
	// A huge page for a few areas would be copied after each checkpoint. A kernel that has none refuses.
	_ = s.inject(agent.Call{Nr: unix.SYS_MADVISE, Args: linux.Args{uint64(annex.Start), annex.Len(), unix.MADV_NOHUGEPAGE}})
}

// wantsAnnex reports whether an effect touches the addresses that the annex has.
func (a *saveAreas) wantsAnnex(op *trace.Op) bool {
	return a.annex.Overlaps(linux.Span(op.Addr, op.Len)) || op.Kind == trace.OpRemap && a.annex.Overlaps(linux.Span(op.To, op.Offset))
}

// leaveAnnex takes the threads' registers out of the annex, and unmaps it.
func (s *Space) leaveAnnex() (err error) {
	for _, t := range s.Threads {
		if !annex.Contains(t.area) {
			continue
		}
		t.xstate, err = s.Xstate(t)
		if err != nil {
			return err
		}
		t.area = 0
	}
	s.areas.annex, s.areas.free, s.areas.crowded = linux.Range{}, nil, true
	return s.inject(unmap(annex))
}
