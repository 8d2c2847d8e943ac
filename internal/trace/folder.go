package trace

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/trace/blob"
)

// AnswersName is a folder in a trace's, which caches the answers to questions. Nothing else needs it.
const AnswersName = "answers"

// Recording reports whether a Writer has the trace in dir open.
func Recording(dir string) bool {
	f, _, err := blob.OpenRegular(filepath.Join(dir, EventsName))
	if err != nil {
		return false
	}
	defer func() { _ = f.Close() }()
	return unix.Flock(int(f.Fd()), unix.LOCK_SH|unix.LOCK_NB) == unix.EWOULDBLOCK
}

// IsTrace reports whether reprise made dir, however damaged it is now.
func IsTrace(dir string) bool {
	f, _, err := blob.OpenRegular(filepath.Join(dir, EventsName))
	if err != nil {
		return false
	}
	defer func() { _ = f.Close() }()
	var b [len(magic)]byte
	n, _ := f.ReadAt(b[:], 0)
	if string(b[:]) == magic {
		return true
	}
	// Without the magic, judge by the other files in the folder.
	entries, err := os.ReadDir(dir)
	copies := 0
	for _, e := range entries {
		switch name := e.Name(); {
		case name == AnswersName && e.IsDir():
		case !e.Type().IsRegular():
			return false
		case FileID(name).Valid():
			copies++
		case name != EventsName && !strings.HasPrefix(name, blob.TempPrefix):
			return false
		}
	}
	return err == nil && (copies > 0 || strings.HasPrefix(magic, string(b[:n])))
}

// Peek returns the header of the trace in dir, and when a window's last segment was written.
// It succeeds on a window that Open refuses for want of a snapshot.
func Peek(dir string) (h Header, written time.Time, err error) {
	t, err := openHead(dir)
	if err != nil {
		return h, written, err
	}
	t.Close()
	if segments := numbered(dir, segmentPrefix); len(segments) > 0 {
		if info, err := os.Stat(filepath.Join(dir, numberedName(segmentPrefix, slices.Max(segments)))); err == nil {
			written = info.ModTime()
		}
	}
	return t.Header, written, nil
}

func numberedName(prefix string, seq Seq) string { return prefix + strconv.FormatUint(uint64(seq), 10) }

// numbered lists, in rising order, the numbers that follow prefix in the names in a folder.
func numbered(dir, prefix string) (numbers []Seq) {
	entries, _ := os.ReadDir(dir) // opening the trace has reported what is wrong with the folder
	for _, e := range entries {
		n, _ := strconv.ParseUint(strings.TrimPrefix(e.Name(), prefix), 10, 64)
		if e.Name() == numberedName(prefix, Seq(n)) {
			numbers = append(numbers, Seq(n))
		}
	}
	slices.Sort(numbers)
	return numbers
}
