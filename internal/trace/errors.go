package trace

import "fmt"

// Error says that a trace is missing, damaged or not ours.
type Error struct {
	Dir    string
	Cause  string
	Remedy string
}

func (e *Error) Error() string {
	return fmt.Sprintf("cannot read trace %s: %s; %s", e.Dir, e.Cause, e.Remedy)
}

func damaged(dir, format string, args ...any) error {
	return &Error{dir, "it is damaged: " + fmt.Sprintf(format, args...), "restore it from a copy or record again"}
}

// Damaged returns the error for an event that decodes but makes no sense.
func (t *Trace) Damaged(at Seq, cause string) error {
	return damaged(t.Dir, "event %d: %s", at, cause)
}
