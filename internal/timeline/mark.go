package timeline

import (
	"errors"
	"slices"

	"github.com/reprise-dev/reprise/internal/trace"
)

// Mark is a position that can be returned to at once. It holds processes until it is released.
type Mark struct {
	Event trace.Seq

	checkpoint
	program int
	base    trace.Seq
	stop    Stop
	earlier []*checkpoint // the chain at the time
}

// Mark remembers the present.
func (tl *Timeline) Mark() (*Mark, error) {
	m, err := tl.now.Fork()
	if err != nil {
		return nil, err
	}
	return &Mark{tl.Event(), checkpoint{m, tl.clock}, tl.program, tl.base, tl.last, slices.Clone(tl.chain.list)}, nil
}

// Release frees the mark.
func (mark *Mark) Release() {
	if mark.machine != nil {
		mark.machine.Close()
		mark.machine = nil
	}
}

// Goto makes a mark the present.
func (tl *Timeline) Goto(mark *Mark) (Stop, error) {
	if mark.machine == nil {
		return Stop{}, errors.New("that checkpoint has been deleted")
	}
	if mark.program != tl.program || mark.base != tl.base {
		if err := tl.enter(mark.program, mark.base); err != nil {
			return Stop{}, err
		}
	}
	m, err := mark.machine.Fork()
	if err != nil {
		return Stop{}, err
	}
	n := len(tl.chain.list)
	for n > 1 && !placeOf(tl.chain.list[n-1].machine).before(placeOf(m)) && !slices.Contains(mark.earlier, tl.chain.list[n-1]) {
		n--
	}
	tl.chain.truncate(n)
	tl.setPresent(m, max(mark.clock, tl.chain.top().clock))
	stop, err := tl.finishMove(Stop{Reason: Stepped, Tid: mark.stop.Tid}, nil)
	if mark.stop.Reason == AtSignal || mark.stop.Reason == AtEnd || mark.stop.Reason == AtCall { // so that it is not reported again
		tl.last = mark.stop
	}
	return stop, err
}
