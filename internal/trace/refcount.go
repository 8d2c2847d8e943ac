package trace

import (
	"os"
	"path/filepath"
	"sync"

	"github.com/reprise-dev/reprise/internal/trace/blob"
)

// A ledger knows which segments and snapshots need each file of a trace, and
// deletes a file when none does. Its methods, and a window's, need its lock.
type ledger struct {
	sync.Mutex
	dir   string
	files map[string]*entry
	used  int64 // bytes in all of them
}

type entry struct {
	size    int64
	holders int
}

// A holder is a segment or a snapshot: a file of its own, and others that it needs.
type holder struct {
	own   string
	needs map[string]bool
}

func (l *ledger) newHolder(own string) *holder {
	h := &holder{own: own, needs: map[string]bool{}}
	l.add(h, own, 0)
	return h
}

// hold has h need a file, and reports whether the trace has that file.
func (l *ledger) hold(h *holder, name string) bool {
	e := l.files[name]
	if e != nil && !h.needs[name] {
		h.needs[name] = true
		e.holders++
	}
	return e != nil
}

// add enters a file that h needs, unless it is known.
func (l *ledger) add(h *holder, name string, size int64) {
	if l.files[name] == nil {
		l.files[name] = &entry{}
		l.grow(name, size)
	}
	l.hold(h, name)
}

func (l *ledger) grow(name string, by int64) {
	e := l.files[name]
	l.used += blob.RoundUp(e.size+by) - blob.RoundUp(e.size)
	e.size += by
}

func (l *ledger) size(h *holder) (size int64) {
	for name := range h.needs {
		size += blob.RoundUp(l.files[name].size)
	}
	return size
}

// release deletes h's own file first, so that a killed recorder leaves nothing that lacks a part.
func (l *ledger) release(h *holder) {
	if h == nil {
		return
	}
	l.forget(h, h.own)
	for name := range h.needs {
		l.forget(h, name)
	}
}

func (l *ledger) forget(h *holder, name string) {
	if !h.needs[name] {
		return
	}
	delete(h.needs, name)
	e := l.files[name]
	if e.holders--; e.holders == 0 {
		_ = os.Remove(filepath.Join(l.dir, name)) // it may never have been written
		l.used -= blob.RoundUp(e.size)
		delete(l.files, name)
	}
}
