package async

import (
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/outputs"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Work is what remains to be done when a request completes.
type Work struct {
	// Space is that of the thread that submitted it.
	Space *proc.Space
	Outputs
	// Stream is which of the recording's outputs it prints Text to, or 0.
	Stream int32
	Text   []linux.Range
	// Change is set if it changes a mapped file.
	Change *Change
	// Target is set if it changes a file that is not mapped, but could be before it completes.
	Target *Target
}

// Complete does the work of a request with this result, and adds to ops its effects on t's space.
// It returns the result, which a bad buffer turns into EFAULT.
func (a *Common) Complete(t *proc.Task, ops []trace.Op, w *Work, result int64) ([]trace.Op, int64, error) {
	defer w.dropRepeated()
	if result < 0 {
		return ops, result, nil
	}
	if w.Change != nil {
		if err := a.noteChange(t, w.Change, uint64(result)); err != nil {
			return ops, result, err
		}
	}
	switch {
	case w.Space == t.Space:
		ops, result = a.deliver(ops, w, result)
	case a.spaces[w.Space] != nil: // it shares the ring, and so is standing still
		var theirs []trace.Op
		theirs, result = a.deliver(nil, w, result)
		a.Journal.Change(w.Space, theirs...)
	case result > 0 && len(w.Data) > 0:
		a.Warn("a process ended before its asynchronous read was seen to complete; unlike natively, the data does not reach shared memory")
	}
	return ops, result, nil
}

func (a *Common) deliver(ops []trace.Op, w *Work, result int64) ([]trace.Op, int64) {
	mem, faulted := w.Space.Mem, false
	give := func(p Piece, n uint64) {
		if p.Live < linux.PageSize {
			return
		}
		data := mem.Peek(p.Live, int(min(n, p.Len())))
		a.Mirror(w.Space).Filled += uint64(len(data))
		stored := mem.Store(p.Start, data)
		if stored > 0 {
			ops = append(ops, trace.Completed(p.Start, data[:stored]))
		}
		faulted = faulted || stored < len(data)
	}
	left := uint64(result)
	for _, p := range w.Data {
		give(p, left)
		left -= min(left, p.Len())
	}
	for _, other := range w.Others {
		if other.LengthAt == 0 {
			give(other.Piece, other.Len())
		} else {
			give(other.Piece, word32(w.Space, other.LengthAt))
		}
	}
	if faulted {
		a.Warn("an asynchronous request had a bad buffer, and failed with EFAULT; unlike natively, any data that it read is gone")
		return ops, -int64(unix.EFAULT)
	}
	var text []byte
	for _, piece := range outputs.Prefix(w.Text, uint64(result)) {
		text = mem.Append(text, piece.Start, int(piece.Len()))
	}
	if len(text) > 0 {
		ops = append(ops, trace.Op{Kind: trace.OpOutput, Prot: uint32(w.Stream), Data: text})
	}
	return ops, result
}
