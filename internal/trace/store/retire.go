package store

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/trace"
)

// Retention says which of a service's finished windows stay.
type Retention struct {
	Failures int
	Size     int64 // of all of them; 0 means no limit
}

// The names of saved windows have one of these before their number.
const crashInfix, requestInfix = "-crash", "-saved"

// KeepOnly makes the trace a window. The names of its saved copies say whether the user asked for them, since Retire spares those.
func (r *Recording) KeepOnly(limits trace.Limits) {
	r.Writer.KeepOnly(limits, func(temp string, requested bool) (string, error) {
		name := r.name + crashInfix
		if requested {
			name = r.name + requestInfix
		}
		return moveNumbered(temp, filepath.Dir(r.Dir()), name, r.isLatest)
	})
}

// pastWindow is a window that is no longer being recorded.
type pastWindow struct {
	dir    string
	ended  time.Time
	failed bool
}

// Retire removes old windows that lie beside this one, have its command, and were named as reprise names
// them. It keeps the latest failures that the retention allows, and a later success if there is room.
// Any goroutine may call it, before Close or after.
func (r *Recording) Retire(keep Retention) (removed []string) {
	windows := r.finishedWindows()
	slices.SortFunc(windows, func(a, b pastWindow) int { return b.ended.Compare(a.ended) })
	size, counted := int64(0), map[uint64]bool{}
	fits := func(f pastWindow) bool {
		for _, st := range statFiles(f.dir) {
			if !counted[st.Ino] { // saved windows share files by hard links
				counted[st.Ino] = true
				size += st.Blocks * 512
			}
		}
		return keep.Size == 0 || size <= keep.Size
	}
	kept := map[string]bool{r.Dir(): true}
	for i, f := range slices.DeleteFunc(slices.Clone(windows), func(f pastWindow) bool { return !f.failed }) {
		if i < keep.Failures && (fits(f) || i == 0) {
			kept[f.dir] = true
		}
	}
	for i, f := range windows {
		if !kept[f.dir] && (f.failed || i > 0 || !fits(f)) && Remove(f.dir, true) == nil {
			removed = append(removed, f.dir)
		}
	}
	return removed
}

func (r *Recording) finishedWindows() (windows []pastWindow) {
	numberedName := regexp.MustCompile(`^(?s)(.*)-(0|[1-9]\d*)$`)
	root, own := filepath.Split(r.Dir())
	entries, _ := os.ReadDir(root)
	for _, e := range entries {
		// Where the user named the folder, only the crashes beside it are ours to remove.
		m := numberedName.FindStringSubmatch(e.Name())
		if m == nil || m[1] != r.name+crashInfix && (m[1] != r.name || own == r.name) {
			continue
		}
		dir := filepath.Join(root, e.Name())
		if h, ended, err := trace.Peek(dir); err == nil && h.Window && slices.Equal(h.Argv, r.argv) && !trace.Recording(dir) {
			windows = append(windows, pastWindow{dir, ended, holdsFailure(dir)})
		}
	}
	return windows
}

func holdsFailure(dir string) bool {
	t, err := trace.Open(dir)
	if err != nil {
		return false
	}
	defer t.Close()
	return !t.Complete || slices.ContainsFunc(t.Processes, func(p trace.Process) bool {
		crashed := trace.Alarming(p.Status)
		return p.Parent == 0 && (crashed || unix.WaitStatus(p.Status).ExitStatus() > 0) || crashed && !p.Survivor
	})
}
