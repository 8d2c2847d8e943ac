package trace

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Error says that a trace is missing, damaged or not ours.
type Error struct {
	Dir    string
	Cause  string
	Remedy string
}

func (e *Error) Error() string {
	return fmt.Sprintf("cannot read trace %s: %s; %s", e.Dir, e.Cause, e.Remedy)
}

// Damaged returns the error for a trace or a pack that is not as it was written.
func Damaged(dir, format string, args ...any) error {
	return &Error{dir, "it is damaged: " + fmt.Sprintf(format, args...), "restore it from a copy or record again"}
}

// Damaged returns the error for an event that decodes but makes no sense.
func (t *Trace) Damaged(at Seq, cause string) error {
	return Damaged(t.Dir, "event %d: %s", at, cause)
}

const listRemedy = `"reprise ls" lists your traces`

// OpenError explains why dir could not be opened as a trace.
func OpenError(dir string, err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return &Error{dir, "permission denied", "run as the user who recorded it, or ask them for a copy"}
	}
	if !exists(dir) {
		return &Error{dir, "there is no such folder", listRemedy}
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return foreign(dir)
	}
	return &Error{dir, err.Error(), listRemedy}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func foreign(dir string) error {
	if exists(filepath.Join(dir, "mmaps")) && exists(filepath.Join(dir, "tasks")) {
		return &Error{dir, "it was recorded by rr, whose format differs", "replay it with rr, or record again with reprise"}
	}
	return &Error{dir, "it is not a reprise trace", listRemedy}
}
