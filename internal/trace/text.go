package trace

import (
	"fmt"

	"github.com/reprise-dev/reprise/internal/linux"
)

// String summarises an event for diagnostics.
func (e *Event) String() string {
	text := fmt.Sprintf("event %d: space %d, thread %d, kind %d, point %d, %d calls, %d effects",
		e.Seq, e.Space, e.Tid, e.Kind, e.Point, e.NumCalls, len(e.Ops))
	if e.Regs != nil {
		text += fmt.Sprintf(", at %v", e.Regs.PC())
	}
	if c := e.Syscall; c != nil {
		text += fmt.Sprintf(", %s = %d", linux.FormatCall(uint64(c.Nr), c.Args, c.Strings), c.Result)
	}
	return text
}
