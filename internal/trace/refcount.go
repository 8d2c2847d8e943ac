package trace

import (
	"os"
	"path/filepath"
	"sync"

	"github.com/reprise-dev/reprise/internal/trace/blob"
)

// refCounts counts the segments and snapshots that need each file of a trace, and deletes
// a file when none does. Hold its lock to call its methods, or those of a window.
type refCounts struct {
	sync.Mutex
	dir   string
	files map[string]*countedFile
	used  int64 // bytes in all of them
}

type countedFile struct {
	size    int64
	holders int
}

// A holder is a segment or a snapshot: a file of its own, and others that it needs.
type holder struct {
	own   string
	needs map[string]bool
}

func (r *refCounts) newHolder(own string) *holder {
	h := &holder{own: own, needs: map[string]bool{}}
	r.add(h, own, 0)
	return h
}

// hold counts a reference from h to a file, and reports whether the trace has that file.
func (r *refCounts) hold(h *holder, name string) bool {
	e := r.files[name]
	if e != nil && !h.needs[name] {
		h.needs[name] = true
		e.holders++
	}
	return e != nil
}

// add is hold for a file that may be new.
func (r *refCounts) add(h *holder, name string, size int64) {
	if r.files[name] == nil {
		r.files[name] = &countedFile{}
		r.grow(name, size)
	}
	r.hold(h, name)
}

func (r *refCounts) grow(name string, by int64) {
	e := r.files[name]
	r.used += blob.RoundUp(e.size+by) - blob.RoundUp(e.size)
	e.size += by
}

func (r *refCounts) size(h *holder) (size int64) {
	for name := range h.needs {
		size += blob.RoundUp(r.files[name].size)
	}
	return size
}

// release deletes h's own file first, so that a killed recorder leaves no segment or snapshot that lacks a file.
func (r *refCounts) release(h *holder) {
	if h == nil {
		return
	}
	r.forget(h, h.own)
	for name := range h.needs {
		r.forget(h, name)
	}
}

func (r *refCounts) forget(h *holder, name string) {
	if !h.needs[name] {
		return
	}
	delete(h.needs, name)
	e := r.files[name]
	e.holders--
	if e.holders == 0 {
		_ = os.Remove(filepath.Join(r.dir, name)) // it may never have been written
		r.used -= blob.RoundUp(e.size)
		delete(r.files, name)
	}
}
