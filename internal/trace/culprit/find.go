package culprit

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/reprise-dev/reprise/internal/trace"
)

// Match is a process, and the exec at which debugging it should begin.
type Match struct {
	*trace.Process
	// Program is nil if the process never called exec.
	Program *trace.Space
}

// Programs lists the address spaces that p made by exec, in order.
func Programs(t *trace.Trace, p *trace.Process) (programs []*trace.Space) {
	for _, id := range p.Spaces {
		if s := t.Space(id); s != nil && !s.Forked && s.Pid == p.Pid {
			programs = append(programs, s)
		}
	}
	return programs
}

// Last matches p at its last exec, past any wrappers.
func Last(t *trace.Trace, p *trace.Process) Match {
	if programs := Programs(t, p); len(programs) > 0 {
		return Match{p, programs[len(programs)-1]}
	}
	return Match{Process: p}
}

// Find returns the processes with a given id, at their first exec, or those
// that ran a given program, at that exec. A name that is no program's may be a
// script's. Those that failed come first.
func Find(t *trace.Trace, pidOrName string) ([]Match, error) {
	pid, notNumber := strconv.Atoi(pidOrName)
	scripts := !slices.ContainsFunc(t.Spaces, func(s trace.Space) bool { return runs(&s, pidOrName, false) })
	var matches []Match
	for i := range t.Processes {
		m := Match{Process: &t.Processes[i]}
		programs := Programs(t, m.Process)
		if notNumber != nil {
			programs = slices.DeleteFunc(programs, func(s *trace.Space) bool { return !runs(s, pidOrName, scripts) })
		}
		if len(programs) > 0 {
			m.Program = programs[0]
		}
		if notNumber == nil && int(m.Pid) == pid || notNumber != nil && m.Program != nil {
			matches = append(matches, m)
		}
	}
	if len(matches) == 0 {
		return nil, fmt.Errorf(`this trace has no process %q; "reprise ps" lists its processes`, pidOrName)
	}
	chosen, others := Pick(t.Processes)
	place := map[*trace.Process]int{chosen: -len(others) - 1}
	for i, p := range others {
		place[p] = i - len(others)
	}
	slices.SortStableFunc(matches, func(a, b Match) int { return place[a.Process] - place[b.Process] })
	return matches, nil
}

func runs(s *trace.Space, name string, scripts bool) bool {
	endsIn := func(path string) bool { return strings.HasSuffix("/"+path, "/"+name) }
	// The kernel runs a script as INTERPRETER SCRIPT, and gives the interpreter by its full path.
	script := len(s.Argv) > 1 && strings.HasPrefix(s.Argv[0], "/") && strings.Contains(s.Argv[1], "/") && endsIn(s.Argv[1])
	return endsIn(s.Exe) || len(s.Argv) > 0 && endsIn(s.Argv[0]) || scripts && script
}

// At returns the process that an event belongs to.
func At(t *trace.Trace, seq trace.Seq) (*trace.Process, error) {
	for e, err := range t.From(seq) {
		if err != nil {
			return nil, err
		}
		if e.Seq < seq || e.Seq-trace.Seq(e.NumCalls) > seq {
			continue
		}
		// A vfork child shares its parent's space, and has a thread of its own id there.
		for _, pid := range []trace.Tid{e.Tid, t.Space(e.Space).Pid} {
			for i := range t.Processes {
				if p := &t.Processes[i]; p.Pid == pid && slices.Contains(p.Spaces, e.Space) {
					return p, nil
				}
			}
		}
	}
	return nil, fmt.Errorf("this trace has no event %d; its last is %d", seq, t.Last)
}
