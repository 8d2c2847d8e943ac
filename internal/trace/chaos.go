package trace

import "github.com/reprise-dev/reprise/internal/linux"

// Site names an instruction in a way that holds from run to run. It is zero for code that is in no file.
type Site struct {
	File   FileID
	Offset uint64
}

// Force says how chaos kept a thread from running on.
type Force uint8

// The kinds of force.
const (
	Unforced Force = iota
	Held           // at an instruction or a wake-up that the search had chosen, or just after an access that met another's
	Split          // a few accesses after a point
	Stalled        // at a point, for a time
	Yielded        // at a point, so that another thread went first
	// Torn is the end of an unlocked read-modify-write instruction, whose read came before
	// the thread was stopped. The event's effects stand for that instruction.
	Torn
)

// Chaos says what chaos did or saw at an event. Replay does not need it.
type Chaos struct {
	Force Force
	// Site is the thread's next instruction, if the event's point is a moment.
	Site Site
	// Met is set if the thread's last instruction touched memory that a stopped thread was about to.
	Met *Meeting
}

// Meeting describes the stopped thread, and the memory. At least one of the two accesses is a write.
type Meeting struct {
	Event Seq // at which it stopped
	Tid   Tid
	Site  Site
	Addr  linux.Addr
	Len   uint8
}

// Wakes reports whether the event starts a thread, or ends a call in which it gave up the turn.
func (e *Event) Wakes() bool { return e.Kind == KindStart || e.Kind == KindSyscall && e.Point == Here }
