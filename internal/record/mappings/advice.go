package mappings

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// prepareMadvise sees to the advice that drops pages.
func (k *Tracker) prepareMadvise(t *proc.Task, c *proc.Call) error {
	at, advice := pagesAt(c.Args[0], c.Args[1]), uint32(c.Args[2])
	if err := k.protectAgent(t, at); err != nil || !wellFormed(at) {
		return err
	}
	c.Then(func(e *trace.Event) (err error) {
		if c.Result != 0 && c.Result != -int64(unix.ENOMEM) { // a hole does not spare the rest
			at.End, err = advisedUpTo(t, at, advice)
		}
		if at.Len() > 0 {
			e.Ops = append(e.Ops, proc.RangeOp(trace.OpAdvise, at, advice))
		}
		return err
	})
	return nil
}

// advisedUpTo finds how far a madvise came before a mapping refused it, as a locked one does. Dropping
// pages twice does no harm, so it asks the kernel again about each mapping in turn.
func advisedUpTo(t *proc.Task, r linux.Range, advice uint32) (linux.Addr, error) {
	live, err := t.Tid.MappingsOver(r)
	if len(live) < 2 {
		return r.Start, err
	}
	for _, m := range within(live, r) {
		_, err := t.Inject(agent.Call{Nr: unix.SYS_MADVISE, Args: linux.Args{uint64(m.Start), m.Len(), uint64(advice)}})
		if agent.Refused(err) {
			return m.Start, nil
		} else if err != nil {
			return r.Start, err
		}
	}
	return r.End, nil
}

// Replay passes no advice about forks to the kernel, since its checkpoints are forks.
func (k *Tracker) prepareForkAdvice(t *proc.Task, c *proc.Call) error {
	if l := k.spaces[t.Space]; uint32(c.Args[2]) == unix.MADV_WIPEONFORK {
		l.wipesOnFork = true
	} else {
		l.dropsOnFork = true
	}
	return k.protectAgent(t, pagesAt(c.Args[0], c.Args[1]))
}

// Withheld returns the effects by which child, a process that parent has just forked into s, lacks what the advice has kept from it.
func (k *Tracker) Withheld(s *proc.Space, parent, child tracee.Tid) (ops []trace.Op) {
	if l := k.spaces[s]; l.dropsOnFork {
		had, _ := parent.Mappings() // a death shows up as a stop
		has, _ := child.Mappings()
		for _, m := range had {
			for _, hole := range holes(s, m.Range, has) {
				k.sites.Unmapped(s, hole)
				ops = l.growth.unmap(ops, hole)
			}
		}
	}
	return append(ops, k.Wiped(s, child)...)
}

// Wiped returns the effects that zero what MADV_WIPEONFORK has zeroed in tid, a process that has just been forked and has the layout of s.
func (k *Tracker) Wiped(s *proc.Space, tid tracee.Tid) (ops []trace.Op) {
	if !k.spaces[s].wipesOnFork {
		return nil
	}
	text, _ := tid.Read("smaps")
	var m tracee.Mapping
	for line := range strings.Lines(string(text)) {
		name, rest, _ := strings.Cut(line, " ")
		if !strings.HasSuffix(name, ":") {
			m = tracee.ParseMapping(line)
		} else if name == "VmFlags:" && strings.Contains(rest, " wf") {
			ops = append(ops, proc.RangeOp(trace.OpMap, m.Range, m.Prot))
		}
	}
	return ops
}
