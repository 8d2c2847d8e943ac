package output

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/store"
)

// question is the transcript's key among the trace's answers.
const question = "output"

// transcript is the start of a trace's output, or all of it, as the cache holds it. The first byte says
// which. For each piece, the numbers that add lists are followed by the bytes.
type transcript struct {
	trace   *trace.Trace
	answers *store.Answers
	data    []byte
	// last is the latest event that it has, and whole is how much of data lies before that event's pieces.
	last  trace.Seq
	whole int
	// grown says that there is something to save, and full that nothing more may be added.
	grown, full bool
}

const (
	prefix = iota
	complete
)

func loadTranscript(t *trace.Trace) *transcript {
	tr := &transcript{trace: t, answers: store.AnswersOf(t)}
	tr.data = tr.answers.Get(question)
	if len(tr.data) == 0 {
		tr.data = []byte{prefix}
	}
	tr.full = tr.answers == nil
	return tr
}

func (tr *transcript) isComplete() bool { return tr.data[0] == complete }

// each visits the pieces until visit reports false, and reports whether it got through them all.
func (tr *transcript) each(visit func(w plannedWrite, fd int, data []byte) bool) bool {
	for rest := tr.data[1:]; len(rest) > 0; {
		var n [8]uint64
		for i := range n {
			value, size := binary.Uvarint(rest)
			n[i], rest = value, rest[size:]
		}
		w := plannedWrite{Write: Write{trace.Seq(n[0]), int64(n[1]), trace.Tid(n[2]), trace.Tid(n[3]), n[4] != 0}, process: &tr.trace.Processes[n[5]]}
		tr.last = w.Seq
		if !visit(w, int(n[6]), rest[:n[7]]) {
			return false
		}
		rest = rest[n[7]:]
	}
	return true
}

func (tr *transcript) add(w plannedWrite, fd int, data []byte) {
	processes := tr.trace.Processes
	i, _ := slices.BinarySearchFunc(processes, w.process, func(p trace.Process, q *trace.Process) int {
		return cmp.Or(cmp.Compare(p.First, q.First), cmp.Compare(p.Pid, q.Pid))
	})
	if !tr.full && w.Seq != tr.last {
		tr.last, tr.whole = w.Seq, len(tr.data)
	}
	const overhead = 8 * binary.MaxVarintLen64
	tr.full = tr.full || i == len(processes) || &processes[i] != w.process || len(tr.data)+overhead+len(data) > store.MaxAnswer
	if tr.full {
		return
	}
	threaded := uint64(0)
	if w.threaded {
		threaded = 1
	}
	for _, n := range [...]uint64{uint64(w.Seq), uint64(w.Time), uint64(w.Pid), uint64(w.Tid), threaded, uint64(i), uint64(fd), uint64(len(data))} {
		tr.data = binary.AppendUvarint(tr.data, n)
	}
	tr.data, tr.grown = append(tr.data, data...), true
}

// save keeps what has been added. next is the event of the first write that has not been, or 0 if all have.
func (tr *transcript) save(next trace.Seq) {
	switch {
	case next == 0 && !tr.full:
		tr.data[0] = complete
	case !tr.grown:
		return
	case next == tr.last || tr.full: // One call may write several pieces, and the cache must not end among them.
		tr.data = tr.data[:tr.whole]
	}
	tr.answers.Put(question, tr.data)
}
