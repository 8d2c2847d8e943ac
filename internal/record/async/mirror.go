package async

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
)

// Mirror gives each buffer of a space a place in memory of ours. That keeps its alignment, and buffers that overlap
// have places that overlap. Where it is free, the place is the buffer's address with one high bit flipped.
type Mirror struct {
	Windows []agent.Window
	// Filled counts the bytes that have passed through it since it was last trimmed.
	Filled uint64
}

const (
	flipped = 1 << 46
	// step is how much is mapped at a time. Only the pages that the kernel writes take memory.
	step = 16 << 20
	// Nowhere is a pointer that the kernel fails with EFAULT.
	Nowhere linux.Addr = 1
)

// Find returns the place of a buffer, if that has been mapped. A buffer that cannot exist has one that does not.
func (m *Mirror) Find(r linux.Range) (linux.Addr, bool) {
	switch {
	case r.Start < linux.PageSize || r.Len() == 0:
		return r.Start, true
	case r.Start >= linux.UserEnd || r.End < r.Start:
		return Nowhere, true
	}
	for _, w := range m.Windows {
		if w.Start <= r.Start && r.End <= w.End {
			return r.Start + w.Shift, true
		}
	}
	return 0, false
}

// Place is Find for a task at the entry to a call, which maps what is missing. The error may be the kernel's refusal.
func (m *Mirror) Place(t *proc.Task, r linux.Range) (linux.Addr, error) {
	if at, ok := m.Find(r); ok {
		return at, nil
	}
	wide := linux.Range{Start: r.Start &^ (step - 1), End: (r.End + step - 1) &^ (step - 1)}
	err := m.extend(t, wide)
	if agent.Refused(err) { // the program has those addresses, as under ThreadSanitizer
		err = m.add(t, wide, t.Space.Scratch.Vacant(wide.Len()), 0)
	}
	if agent.Refused(err) { // a limit may still have room for just enough
		pages := linux.Range{Start: r.Start.PageDown(), End: r.End.PageUp()}
		err = m.add(t, pages, t.Space.Scratch.Vacant(pages.Len()), 0)
	}
	at, _ := m.Find(r)
	return at, err
}

// extend maps the parts of r that are not yet at their usual places.
func (m *Mirror) extend(t *proc.Task, r linux.Range) error {
	shift, missing := (r.Start^flipped)-r.Start, []linux.Range{r}
	for _, w := range m.Windows {
		if w.Shift == shift {
			missing = linux.Without(missing, w.Range)
		}
	}
	for _, part := range missing {
		if err := m.add(t, part, part.Start+shift, unix.MAP_FIXED_NOREPLACE); err != nil {
			return err
		}
	}
	return nil
}

// add maps a window for r, and joins it with its neighbours.
func (m *Mirror) add(t *proc.Task, r linux.Range, hint linux.Addr, flags uint64) error {
	area, err := Map(t, hint, r.Len(), flags|unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE, ^uint64(0), 0)
	if err != nil {
		return err
	}
	// With huge pages, each small read could take 2 MB. A kernel that lacks them refuses.
	if _, err := t.InjectAtEntry(agent.Call{Nr: unix.SYS_MADVISE, Args: linux.Args{uint64(area.Start), area.Len(), unix.MADV_NOHUGEPAGE}}); err != nil && !agent.Refused(err) {
		return err
	}
	added := agent.Window{Range: r, Shift: area.Start - r.Start}
	m.Windows = slices.DeleteFunc(m.Windows, func(w agent.Window) bool {
		joins := w.Shift == added.Shift && (w.End == r.Start || w.Start == r.End)
		if joins {
			added.Start, added.End = min(added.Start, w.Start), max(added.End, w.End)
		}
		return joins
	})
	m.Windows = append(m.Windows, added)
	return nil
}

// Put writes a changed copy of one of the program's structures at its place, and returns that.
func (m *Mirror) Put(t *proc.Task, user linux.Addr, contents []byte) (linux.Addr, error) {
	at, err := m.Place(t, linux.Span(user, uint64(len(contents))))
	if err != nil || at < linux.PageSize {
		return at, err
	}
	return at, t.Space.Mem.Write(at, contents)
}

// Map has a task at the entry to a call map memory of ours, which is in neither the trace nor a fork.
func Map(t *proc.Task, hint linux.Addr, size, flags, fd, offset uint64) (linux.Range, error) {
	at, err := t.InjectAtEntry(agent.Call{Nr: unix.SYS_MMAP, Args: linux.Args{uint64(hint), size, agent.Hidden, flags, fd, offset}})
	if err != nil {
		return linux.Range{}, err
	}
	area := linux.Range{Start: linux.Addr(at), End: linux.Addr(at + size).PageUp()}
	return area, t.Space.Scratch.Keep(t, area)
}
