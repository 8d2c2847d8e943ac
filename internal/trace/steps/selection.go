package steps

import "github.com/reprise-dev/reprise/internal/trace"

// Selection is a part of a trace.
type Selection struct {
	From, To trace.Seq // both included
	// Processes is nil for all of them.
	Processes map[*trace.Process]bool
}

// Covers reports whether an event is in the range.
func (s Selection) Covers(seq trace.Seq) bool { return s.From <= seq && seq <= s.To }

// Includes reports whether a process is selected.
func (s Selection) Includes(p *trace.Process) bool { return s.Processes == nil || s.Processes[p] }

// processIndex lists the processes that had each id, in order.
type processIndex map[trace.Tid][]*trace.Process

func indexProcesses(t *trace.Trace) processIndex {
	index := processIndex{}
	for i := range t.Processes {
		p := &t.Processes[i]
		index[p.Pid] = append(index[p.Pid], p)
	}
	return index
}

// at finds the process that had an id at an event. It makes one up if the trace describes none.
func (index processIndex) at(pid trace.Tid, seq trace.Seq) *trace.Process {
	if len(index[pid]) == 0 {
		index[pid] = []*trace.Process{{Pid: pid, First: seq}}
	}
	list := index[pid]
	for len(list) > 1 && list[1].First <= seq {
		list = list[1:]
	}
	return list[0]
}
