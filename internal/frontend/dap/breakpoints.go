package dap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/google/go-dap"

	"github.com/reprise-dev/reprise/internal/analysis/debugger"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/safetext"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
	"github.com/reprise-dev/reprise/internal/symbols/expr"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// group is breakpoints that one request replaces together. The reason is that of the stopped event.
type group struct{ reason, file string }

// points is the client's breakpoints.
type points struct {
	groups map[group][]*debugger.Breakpoint
	// ids has a number for each breakpoint and each watch.
	ids    map[any]int
	lastID int
	// watchable is the memory that the client has been offered, by its data id.
	watchable map[string]debugger.Watch
}

func (p *points) number(point any) int {
	if p.ids == nil {
		p.ids = map[any]int{}
	}
	p.lastID++
	p.ids[point] = p.lastID
	return p.lastID
}

func (p *points) identify(stop debugger.Stop) (reason string, ids []int) {
	if stop.Watch != nil {
		return "data breakpoint", []int{p.ids[stop.Watch]}
	}
	for g, list := range p.groups {
		if slices.Contains(list, stop.Hits[0]) {
			reason = g.reason
		}
	}
	for _, b := range stop.Hits {
		ids = append(ids, p.ids[b])
	}
	return reason, ids
}

// wanted is a breakpoint as the client describes it. It lies at the first of the locations that the program has.
type wanted struct {
	locations                   []debuginfo.Location
	condition, count, logFormat string
	err                         error
}

func (w wanted) parse() (b debugger.Breakpoint, err error) {
	if w.count != "" {
		return b, errors.New("a hit count has no meaning when time runs both ways; use a condition")
	}
	if strings.TrimSpace(w.condition) != "" {
		b.If, err = expr.Parse(w.condition)
	}
	if err == nil {
		b.Message, err = debugger.ParseMessage(w.logFormat)
	}
	return b, cmp.Or(w.err, err)
}

// replace sets a group's breakpoints. One that cannot be placed is kept, since a later exec may bring its code.
func (a *adapter) replace(ctx context.Context, g group, list []wanted) (any, error) {
	var kept []*debugger.Breakpoint
	answers := []dap.Breakpoint{}
	for _, w := range list {
		var b *debugger.Breakpoint
		var answer dap.Breakpoint
		parsed, err := w.parse()
		for i := 0; !answer.Verified && (err == nil || i > 0) && i < len(w.locations); i++ {
			candidate := parsed
			candidate.Location = w.locations[i]
			place, placeErr := a.d.Resolve(ctx, &candidate)
			if i == 0 || placeErr == nil {
				b, err = &candidate, placeErr
			}
			answer.Verified = placeErr == nil
			if answer.Verified && place.Line != 0 {
				answer.Line, answer.Source = place.Line-1+a.lineBase, a.sources.describe(place.File)
			}
		}
		if err != nil {
			answer.Message = safetext.Line(err.Error())
		}
		if b != nil {
			kept, answer.Id = append(kept, b), a.points.number(b)
		}
		answers = append(answers, answer)
	}
	if a.points.groups == nil {
		a.points.groups = map[group][]*debugger.Breakpoint{}
	}
	for _, b := range a.points.groups[g] {
		delete(a.points.ids, b)
	}
	a.points.groups[g] = kept
	a.d.Breakpoints = slices.Concat(slices.Collect(maps.Values(a.points.groups))...)
	slices.SortFunc(a.d.Breakpoints, func(x, y *debugger.Breakpoint) int { return a.points.ids[x] - a.points.ids[y] })
	return dap.SetBreakpointsResponseBody{Breakpoints: answers}, ctx.Err()
}

func (a *adapter) setBreakpoints(ctx context.Context, args dap.SetBreakpointsArguments) (any, error) {
	files := a.sources.recordedNames(args.Source)
	if len(files) == 0 {
		return nil, errors.New("the source has no path")
	}
	if args.Breakpoints == nil {
		for _, line := range args.Lines {
			args.Breakpoints = append(args.Breakpoints, dap.SourceBreakpoint{Line: line})
		}
	}
	var list []wanted
	for _, b := range args.Breakpoints {
		w := wanted{condition: b.Condition, count: b.HitCondition, logFormat: b.LogMessage}
		for _, file := range files {
			w.locations = append(w.locations, debuginfo.Location{File: file, Line: max(b.Line+1-a.lineBase, 1)})
		}
		list = append(list, w)
	}
	return a.replace(ctx, group{"breakpoint", cmp.Or(args.Source.Path, files[0])}, list)
}

func (a *adapter) setFunctionBreakpoints(ctx context.Context, args dap.SetFunctionBreakpointsArguments) (any, error) {
	var list []wanted
	for _, b := range args.Breakpoints {
		location, err := debuginfo.ParseLocation(b.Name)
		list = append(list, wanted{locations: []debuginfo.Location{location}, condition: b.Condition, count: b.HitCondition, err: err})
	}
	return a.replace(ctx, group{reason: "function breakpoint"}, list)
}

func (a *adapter) setInstructionBreakpoints(ctx context.Context, args dap.SetInstructionBreakpointsArguments) (any, error) {
	var list []wanted
	for _, b := range args.Breakpoints {
		addr, err := parseAddress(b.InstructionReference, b.Offset)
		if err == nil && addr == 0 {
			err = errors.New("there is no code at address 0")
		}
		list = append(list, wanted{locations: []debuginfo.Location{{Addr: uint64(addr)}}, condition: b.Condition, count: b.HitCondition, err: err})
	}
	return a.replace(ctx, group{reason: "instruction breakpoint"}, list)
}

var exceptionFilters = []dap.ExceptionBreakpointsFilter{
	{Filter: "crashes", Label: "Crash signals", Description: "SIGSEGV, SIGABRT and the like, even if they are handled", Default: true},
	{Filter: "signals", Label: "All signals"},
	{Filter: "throws", Label: "Exceptions and panics", Description: "Where C++ throws, and where Rust or Go panics"},
}

func (a *adapter) setExceptionBreakpoints(ctx context.Context, args dap.SetExceptionBreakpointsArguments) (any, error) {
	var signals tracee.Sigset
	var throws []wanted
	for _, filter := range args.Filters {
		switch filter {
		case "crashes":
			signals |= session.CrashSignals
		case "signals":
			signals = ^tracee.Sigset(0)
		case "throws":
			for _, function := range []string{"__cxa_throw", "rust_panic", "runtime.gopanic"} {
				throws = append(throws, wanted{locations: []debuginfo.Location{{Function: function}}})
			}
		default:
			return nil, fmt.Errorf("there is no exception filter %q", filter)
		}
	}
	a.d.Signals = signals
	_, err := a.replace(ctx, group{reason: "exception"}, throws)
	return nil, err
}

func (a *adapter) dataBreakpointInfo(_ context.Context, args dap.DataBreakpointInfoArguments) (any, error) {
	v, err := a.find(args)
	if err != nil {
		return nil, err
	}
	watch, err := v.Watch()
	if err != nil {
		return dap.DataBreakpointInfoResponseBody{Description: safetext.Line(err.Error())}, nil //nolint:nilerr // The protocol gives the reason this way.
	}
	id := fmt.Sprintf("%v+%d %s", watch.Start, watch.Len(), v.Path) // Bit-fields share their bytes.
	if a.points.watchable == nil {
		a.points.watchable = map[string]debugger.Watch{}
	}
	a.points.watchable[id] = watch
	return dap.DataBreakpointInfoResponseBody{DataId: id, Description: safetext.Line(v.Path), AccessTypes: []dap.DataBreakpointAccessType{"write", "read", "readWrite"}}, nil
}

func (a *adapter) setDataBreakpoints(_ context.Context, args dap.SetDataBreakpointsArguments) (any, error) {
	for _, w := range a.d.Watches {
		delete(a.points.ids, w)
	}
	a.d.Watches = nil
	answers := []dap.Breakpoint{}
	for _, b := range args.Breakpoints {
		w, offered := a.points.watchable[b.DataId]
		w.Reads, w.OnlyReads = b.AccessType == "read" || b.AccessType == "readWrite", b.AccessType == "read"
		err := debugger.CanWatch(append(slices.Clip(a.d.Watches), &w))
		if !offered {
			err = errors.New("this data breakpoint is from another session")
		} else if b.Condition != "" || b.HitCondition != "" {
			err = errors.New("a data breakpoint takes no condition")
		}
		if err != nil {
			answers = append(answers, dap.Breakpoint{Message: err.Error()})
			continue
		}
		a.d.Watches, answers = append(a.d.Watches, &w), append(answers, dap.Breakpoint{Id: a.points.number(&w), Verified: true})
	}
	return dap.SetDataBreakpointsResponseBody{Breakpoints: answers}, nil
}

func parseAddress(reference string, offset int) (linux.Addr, error) {
	addr, err := strconv.ParseUint(reference, 0, 64)
	if err != nil {
		return 0, fmt.Errorf("%q is not an address", reference)
	}
	return linux.Addr(addr + uint64(offset)), nil
}
