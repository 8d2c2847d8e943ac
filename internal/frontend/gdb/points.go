package gdb

import (
	"cmp"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/bytecode"
)

// pointKind is the type in a Z packet.
type pointKind uint64

const (
	softwareBreak pointKind = iota
	hardwareBreak
	writeWatch
	readWatch
	accessWatch
)

// breakpointKey names a breakpoint or a watchpoint. A repeated Z replaces the earlier one.
type breakpointKey struct {
	kind pointKind
	linux.Range
}

func (f *fields) point() breakpointKey {
	kind, at, n := pointKind(f.number(",")), linux.Addr(f.number(",")), f.number(";")
	if kind <= hardwareBreak {
		n = 1
	}
	key := breakpointKey{kind, linux.Span(at, n)}
	f.bad = f.bad || kind > accessWatch || key.End <= key.Start
	return key
}

// conditions parses a list of X<length>,<bytecode>, which GDB does not separate.
func (f *fields) conditions() (list [][]byte) {
	for text := range strings.SplitSeq(f.text(""), "X") {
		if condition := (fields{rest: text}); text != "" {
			n, code := condition.number(","), condition.hex(";")
			f.bad = f.bad || condition.bad || n != uint64(len(code))
			list = append(list, code)
		}
	}
	return list
}

func (c *connection) insertPoint(f *fields) string {
	key, conditions := f.point(), f.conditions()
	if f.bad {
		return replyMalformed
	}
	const longestWatch = 4 << 20 // It is compared after each write.
	in := c.general
	in.points[key] = bytecode.CompileNumbered(cmp.Or(c.Root.Trace.Space(in.symbolsFor), c.Space().Space).Arch, key.Start, conditions)
	if key.kind >= writeWatch && (key.End > linux.UserEnd || key.Len() > longestWatch || !in.stopsAt(0).CanWatch()) {
		delete(in.points, key)
		return replyRefused
	}
	return replyOK
}

func (c *connection) removePoint(f *fields) string {
	key := f.point()
	if f.bad {
		return replyMalformed
	}
	delete(c.general.points, key)
	return replyOK
}

// catchCalls handles QCatchSyscalls. A list with no number means every call.
func (c *connection) catchCalls(f *fields) string {
	on, numbers := f.number(";") == 1, map[uint64]bool{}
	for f.rest != "" {
		numbers[f.number(";")] = true
	}
	if f.bad {
		return replyMalformed
	}
	c.general.catches = nil
	if on {
		c.general.catches = func(nr uint32) bool { return len(numbers) == 0 || numbers[uint64(nr)] }
	}
	return replyOK
}

func (in *inferior) hasPoint(kind pointKind, r linux.Range) bool {
	_, ok := in.points[breakpointKey{kind, r}]
	return ok
}

func (c *connection) stops() *timeline.Stops { return c.stopsAt(c.pass) }

func (in *inferior) stopsAt(pass tracee.Sigset) *timeline.Stops {
	stops := &timeline.Stops{Pass: pass, Calls: in.catches}
	for key, condition := range in.points {
		switch {
		case key.kind >= writeWatch:
			stops.Watchpoints = append(stops.Watchpoints, timeline.Watchpoint{Range: key.Range, Reads: key.kind != writeWatch, OnlyReads: key.kind == readWatch})
		case !in.hasPoint(softwareBreak, key.Range) || !in.hasPoint(hardwareBreak, key.Range):
			stops.Breakpoints = append(stops.Breakpoints, timeline.Breakpoint{Addr: key.Start, Condition: condition})
		case key.kind == softwareBreak: // the two may differ in their conditions
			stops.Breakpoints = append(stops.Breakpoints, timeline.Breakpoint{Addr: key.Start})
		}
	}
	slices.SortFunc(stops.Breakpoints, func(a, b timeline.Breakpoint) int { return cmp.Compare(a.Addr, b.Addr) })
	slices.SortFunc(stops.Watchpoints, func(a, b timeline.Watchpoint) int { return cmp.Compare(a.Start, b.Start) })
	return stops
}
