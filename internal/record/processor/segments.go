package processor

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
)

// prepareSegment sees to a modify_ldt that sets a descriptor.
func (m *Model) prepareSegment(t *proc.Task, c *proc.Call) error {
	const size, contentsAt, code = 16, 12, 2 << 1 // struct user_desc, from <asm/ldt.h>
	descriptor := t.Space.Mem.Peek(linux.Addr(c.Args[1]), size)
	if len(descriptor) == size && descriptor[contentsAt]&code != 0 {
		m.warn("the program made a segment for 16-bit or 32-bit code; replay may diverge if that code runs")
	}
	c.Then(func(e *trace.Event) error {
		if c.Result != 0 { // its errors are 32 bits wide
			return nil
		}
		e.Ops = append(e.Ops, trace.Op{Kind: trace.OpSegment, Prot: uint32(c.Args[0]), Data: descriptor})
		// The agent's records of registers leave the selectors out.
		return t.Space.Agent.Decline(func(uint32) bool { return true })
	})
	return nil
}

func prepareThreadArea(t *proc.Task, c *proc.Call) error {
	c.OnSuccess(func(e *trace.Event) error {
		t.Space.HasThreadAreas = true
		e.Ops = t.Space.CaptureThreadAreas(e.Ops, t.Thread)
		return t.Space.Agent.Decline(func(uint32) bool { return true }) // as for modify_ldt
	})
	return nil
}

// threadLimit is what lsl gives for a selector of one of t's thread areas. It reports false if the selector names none.
func threadLimit(t *proc.Task, selector uint16) (limit uint32, valid, found bool) {
	const size, limitAt, flagsAt, inPages, notPresent = 16, 8, 12, 1 << 4, 1 << 5 // struct user_desc
	areas, _ := t.ThreadAreas()                                                   // a death shows up as a stop
	for d := range slices.Chunk(areas[:], size) {
		if le.Uint32(d) == uint32(selector>>3) {
			limit = le.Uint32(d[limitAt:])
			if d[flagsAt]&inPages != 0 {
				limit = limit<<12 | 0xfff
			}
			return limit, d[flagsAt]&notPresent == 0, true
		}
	}
	return 0, false, false
}

// localLimit is what lsl gives for a selector of t's own table.
func localLimit(t *proc.Task, selector uint16) (limit uint32, valid bool, err error) {
	const inPages = 1 << 55
	end := uint64(selector|7) + 1
	n, err := t.Inject(agent.Call{Nr: unix.SYS_MODIFY_LDT, Args: linux.Args{0, uint64(agent.Work), end}})
	if agent.Refused(err) || err == nil && n != end {
		return 0, false, nil
	}
	descriptor, _ := t.Space.Mem.Word(agent.Work + linux.Addr(end-8))
	if limit = uint32(descriptor&0xffff | descriptor>>32&0xf0000); descriptor&inPages != 0 {
		limit = limit<<12 | 0xfff
	}
	return limit, descriptor != 0, err
}
