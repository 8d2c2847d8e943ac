package mcp

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/reprise-dev/reprise/internal/analysis/debugger"
	"github.com/reprise-dev/reprise/internal/analysis/explain"
	"github.com/reprise-dev/reprise/internal/analysis/heap"
	"github.com/reprise-dev/reprise/internal/analysis/output"
	"github.com/reprise-dev/reprise/internal/analysis/query"
	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/analysis/why"
	"github.com/reprise-dev/reprise/internal/safetext"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
	"github.com/reprise-dev/reprise/internal/symbols/expr"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
)

func (s *server) addQuestionTools(to *mcp.Server) {
	add(s, to, &mcp.Tool{Name: "explain", Annotations: readOnly, Description: "Say why a run crashed, failed or hung. Start here. " +
		"A bad pointer is followed back to the line that spoiled it, which is the step marked blamed. For a hang, each thread's wait is given."}, (*call).explain)
	add(s, to, &mcp.Tool{Name: "why", Annotations: readOnly, Description: "Say where a number or a pointer came from: " +
		"the stores, copies, arithmetic and system calls that made its value at a position, latest first."}, (*call).why)
	add(s, to, &mcp.Tool{Name: "log", Annotations: readOnly, Description: "Add a print statement after the fact: " +
		"list each time that a line or a function ran, with the values of expressions there. Use it in place of editing and rerunning."}, (*call).log)
	add(s, to, &mcp.Tool{Name: "writes", Annotations: readOnly, Description: "List every write to a variable or an address, " +
		"by any thread or system call, with the line and the old and new value."}, (*call).writes)
	add(s, to, &mcp.Tool{Name: "heap", Annotations: readOnly, Description: "List who allocated, freed and reused the heap block at an address, " +
		"or with leaks, group the blocks that are still allocated at a position."}, (*call).heap)
	add(s, to, &mcp.Tool{Name: "grep", Annotations: readOnly, Description: "Search what the run wrote to stdout and stderr. " +
		"Each match has the position just after its write; a program that buffers its output has by then gone on from its print statement."}, (*call).grep)
}

type rangeArguments struct {
	From trace.Seq `json:"from_event,omitempty" jsonschema:"a position's event is the number that it starts with"`
	To   trace.Seq `json:"to_event,omitempty"`
}

func (in rangeArguments) within(t *trace.Trace) (session.Range, error) {
	r := session.Range{From: in.From, To: cmp.Or(in.To, math.MaxUint64)}
	if r.From > r.To {
		return r, fmt.Errorf("the range starts at event %d, after its end at %d", r.From, r.To)
	}
	return r, r.Check(t)
}

type explainArguments struct {
	processArgument
	rangeArguments
}

type explanation struct {
	Pid         trace.Tid  `json:"pid"`
	Command     string     `json:"command,omitempty"`
	Outcome     string     `json:"outcome"`
	Cause       string     `json:"cause"`
	Summary     string     `json:"summary"`
	At          *place     `json:"at,omitempty"`
	Operands    []variable `json:"operands,omitempty" jsonschema:"of a failed assertion"`
	Steps       []step     `json:"steps,omitempty" jsonschema:"what led to it, latest first"`
	Races       []race     `json:"races,omitempty" jsonschema:"data races that a hunt witnessed"`
	Switches    []line     `json:"forced_switches,omitempty" jsonschema:"of threads, by a hunt"`
	Waiters     []waiter   `json:"waiters,omitempty"`
	Output      []line     `json:"last_output,omitempty"`
	FailedCalls []line     `json:"last_failed_calls,omitempty"`
	Notes       []string   `json:"notes,omitempty"`
}

// race is two accesses, the second made while the first thread stood still.
type race struct {
	Text    string `json:"text"`
	Stopped *place `json:"stopped"`
	Other   *place `json:"other"`
}

// waiter is the threads or goroutines of a run that hangs which are alike.
type waiter struct {
	State     string   `json:"state"`
	Position  string   `json:"position,omitempty"`
	Stack     []string `json:"stack,omitempty"`
	LockTaken *place   `json:"lock_taken,omitempty"`
}

type line struct {
	Position string `json:"position"`
	Stream   string `json:"stream,omitempty"`
	Text     string `json:"text"`
}

func shown(v session.Value) string { return short(cmp.Or(v.Text, "<"+v.Error+">")) }

func (c *call) explain(in explainArguments) (out explanation, err error) {
	var r *explain.Report
	if err := c.traces.with(in.Trace, func(t *trace.Trace) error {
		events, err := in.within(t)
		if err != nil {
			return err
		}
		choice, err := session.Choose(t, session.Target{Process: in.Process})
		if err == nil {
			r, err = debugger.Explain(c.ctx, t, choice, events, timeline.Options{Progress: c.replaying, MemoryCap: c.pool.MemoryCap / 2})
		}
		return err
	}); err != nil {
		return out, err
	}
	out = explanation{Pid: r.Pid, Command: short(strings.Join(r.Argv, " ")), Outcome: r.Outcome, Cause: string(r.Cause), Summary: safetext.Line(r.Summary),
		At: placeOf(r.Site), Steps: stepsOf("", r.Trail, r.Earlier), Waiters: waitersOf(r), Notes: prose(r.Notes)}
	if more := len(out.Waiters) - pageSize; more > 0 {
		out.Waiters, out.Notes = out.Waiters[:pageSize], append(out.Notes, fmt.Sprintf("%d more waiters are left out; print shows any thread.", more))
	}
	for _, m := range r.Races {
		out.Races = append(out.Races, race{short(m.String()), placeOf(&m.Stopped.Site), placeOf(&m.Other.Site)})
	}
	for _, w := range r.Switches {
		out.Switches = append(out.Switches, line{Position: w.Position.String(), Text: short(w.String())})
	}
	for _, v := range r.Operands {
		out.Operands = append(out.Operands, variable{short(v.Expr), shown(v)})
	}
	const lastLines = 8
	for _, l := range r.Output[max(len(r.Output)-lastLines, 0):] {
		out.Output = append(out.Output, line{Position: l.Position.String(), Text: short(l.Text)})
	}
	for _, failed := range r.FailedCalls {
		out.FailedCalls = append(out.FailedCalls, line{Position: failed.Position.String(), Text: short(failed.Text)})
	}
	return out, nil
}

// waitersOf lists first those that wait for a lock.
func waitersOf(r *explain.Report) []waiter {
	var locked, others []waiter
	add := func(w waiter, lock *explain.Lock) {
		if lock == nil {
			others = append(others, w)
		} else {
			w.LockTaken = placeOf(lock.Taken)
			locked = append(locked, w)
		}
	}
	for _, group := range r.ThreadGroups() {
		t := group.First
		add(waiter{State: short(group.Heading), Position: t.Position.String(), Stack: stackOf(t.Backtrace, mostFrames/2)}, t.Lock)
	}
	for _, group := range r.GoroutineGroups() {
		add(waiter{State: short(group.Heading), Stack: stackOf(group.First.Backtrace, mostFrames/2)}, group.First.Lock)
	}
	return slices.Concat(locked, others)
}

type spotArguments struct {
	processArgument
	Position string `json:"position,omitempty" jsonschema:"from another result; by default the crash, or the end"`
	Frame    *int   `json:"frame,omitempty" jsonschema:"a number from the stack; by default the innermost frame of the program's own code"`
}

func (in spotArguments) spot() (scene.Spot, error) {
	at := scene.Spot{Frame: in.Frame}
	if in.Position == "" {
		return at, nil
	}
	at.Position = &timeline.Position{}
	return at, at.Position.UnmarshalText([]byte(in.Position))
}

// askAt puts a question about a spot.
func (c *call) askAt(in spotArguments, purpose debugger.Purpose, question func(*debugger.Debugger, scene.Spot) error) error {
	at, err := in.spot()
	if err != nil {
		return err
	}
	return c.use(in.processArgument, at.Position, purpose, func(d *debugger.Debugger) error { return question(d, at) })
}

type whyArguments struct {
	spotArguments
	Expression string `json:"expression"`
	Both       uint8  `json:"both,omitempty" jsonschema:"follow every input of a computation, this many levels deep; by default the trail ends at one with several inputs"`
	pageArguments
}

type origin struct {
	Value   string     `json:"value"`
	Summary string     `json:"summary"`
	Steps   page[step] `json:"steps"`
}

func (c *call) why(in whyArguments) (out origin, err error) {
	e, err := expr.Parse(in.Expression)
	if err != nil {
		return out, err
	}
	err = c.askAt(in.spotArguments, debugger.Question, func(d *debugger.Debugger, at scene.Spot) error {
		a, err := why.Why(c.ctx, d.Session, at, e, int(in.Both))
		if err == nil {
			out = origin{short(a.Value), safetext.Line(a.Summary), pageOf(in.pageArguments, stepsOf("", a.Trail, a.Earlier), func(s step) step { return s })}
			out.Steps.Notes = prose(a.Notes)
		}
		return err
	})
	return out, err
}

type heapArguments struct {
	spotArguments
	Expression string `json:"expression,omitempty" jsonschema:"an address, a pointer, or anything that lies in the block"`
	Leaks      bool   `json:"leaks,omitempty"`
	pageArguments
}

type block struct {
	Address    string `json:"address"`
	Bytes      uint64 `json:"bytes"`
	Count      uint64 `json:"count,omitempty" jsonschema:"of the blocks in a group of leaks"`
	Current    bool   `json:"current,omitempty" jsonschema:"the block that the summary is about"`
	Allocated  *place `json:"allocated,omitempty"`
	Freed      *place `json:"freed,omitempty"`
	FreedAgain *place `json:"freed_again,omitempty"`
}

type blocks struct {
	Summary string      `json:"summary"`
	Blocks  page[block] `json:"blocks"`
}

func placeOfCall(c *heap.Call) *place {
	if c == nil {
		return nil
	}
	return placeOf(c.Site)
}

func (c *call) heap(in heapArguments) (out blocks, err error) {
	if in.Leaks == (in.Expression != "") {
		return out, errors.New("give either an expression or leaks")
	}
	in.Limit = cmp.Or(in.Limit, pageSize/4)
	err = c.askAt(in.spotArguments, debugger.Question, func(d *debugger.Debugger, at scene.Spot) (err error) {
		if in.Leaks {
			out, err = c.leaks(d.Session, at, in.pageArguments)
		} else {
			out, err = c.history(d.Session, at, in)
		}
		return err
	})
	return out, err
}

func (c *call) leaks(s *session.Session, at scene.Spot, in pageArguments) (out blocks, err error) {
	leaks, err := heap.FindLeaks(c.ctx, s, at.Position)
	if err != nil {
		return out, err
	}
	out.Summary = fmt.Sprintf("%d bytes in %d blocks are still allocated, of %d allocations.", leaks.Bytes, leaks.Blocks, leaks.Allocations)
	out.Blocks = pageOf(in, leaks.Groups, func(g *heap.Group) block {
		return block{Address: g.Address, Bytes: g.Bytes, Count: g.Blocks, Allocated: placeOfCall(&g.Call)}
	})
	out.Blocks.Notes = prose(leaks.Notes)
	return out, nil
}

// history has no pages: its limit is how many blocks it keeps, of those nearest to the position.
func (c *call) history(s *session.Session, at scene.Spot, in heapArguments) (out blocks, err error) {
	e, err := expr.Parse(in.Expression)
	if err != nil {
		return out, err
	}
	h, err := heap.HistoryOf(c.ctx, s, at, e, int(min(in.Limit, largestPage)))
	if err != nil {
		return out, err
	}
	out.Summary = safetext.Line(h.Summary)
	out.Blocks = pageOf(pageArguments{Limit: in.Limit}, h.Blocks, func(b heap.Block) block {
		return block{b.Address, b.Size, 0, b.Current, placeOfCall(b.Allocated), placeOfCall(b.Freed), placeOfCall(b.FreedAgain)}
	})
	out.Blocks.Total, out.Blocks.Notes = new(uint(h.Before+len(h.Blocks)+h.After)), prose(h.Notes)
	if h.Before+h.After > 0 {
		out.Blocks.Notes = append(out.Blocks.Notes, fmt.Sprintf("%d earlier and %d later blocks are left out; raise limit, or ask at another position.", h.Before, h.After))
	}
	return out, nil
}

// sweepArguments are what log and writes share.
type sweepArguments struct {
	processArgument
	Condition string `json:"condition,omitempty" jsonschema:"use only the passes of the location at which this expression holds"`
	Backtrace bool   `json:"backtrace,omitempty"`
	rangeArguments
	pageArguments
}

func parseBreakpoint(location, condition string) (b session.Breakpoint, err error) {
	b.Location, err = debuginfo.ParseLocation(location)
	if err == nil && condition != "" {
		b.If, err = expr.ParseAt(b.Location, condition)
	}
	return b, err
}

// event is what a result of log or of writes begins with.
type event struct {
	Position string    `json:"position"`
	Thread   trace.Tid `json:"thread"`
	Where    string    `json:"where,omitempty"`
	Stack    []string  `json:"stack,omitempty"`
}

func eventOf(r *session.Result, where string) event {
	e := event{Position: r.Position.String(), Thread: r.Tid, Where: where}
	for _, f := range r.Backtrace[:min(len(r.Backtrace), mostFrames)] {
		e.Stack = append(e.Stack, brief(f.Place))
	}
	return e
}

// sweep runs a query for one page of its results. The query's callback returns what emit does.
func sweep[T any](c *call, in sweepArguments, run func(s *session.Session, o query.Options, emit func(func() T) error) error) (page[T], error) {
	p := newPager[T](in.pageArguments)
	return p.page(c.use(in.processArgument, nil, debugger.Question, func(d *debugger.Debugger) error {
		r, err := in.within(d.Trace)
		if err != nil {
			return err
		}
		if process := d.Process(); in.Process == "" && len(d.Trace.Processes) > 1 {
			p.note(fmt.Sprintf("Only process %d (%s) was searched; open_trace lists the others, and process chooses one.", process.Pid, short(strings.Join(process.Argv, " "))))
		}
		return run(d.Session, query.Options{Range: r, Backtrace: in.Backtrace, Notify: p.note}, func(result func() T) error {
			if !p.add(result) {
				return timeline.Done
			}
			return nil
		})
	}))
}

type logArguments struct {
	Location    string   `json:"location" jsonschema:"FILE:LINE, a function, or an address"`
	Expressions []string `json:"expressions,omitempty"`
	sweepArguments
}

type pass struct {
	event
	Values map[string]string `json:"values,omitempty"`
}

func (c *call) log(in logArguments) (page[pass], error) {
	at, err := parseBreakpoint(in.Location, in.Condition)
	var exprs []*expr.Expr
	for _, text := range in.Expressions {
		e, parseErr := expr.ParseAt(at.Location, text)
		exprs, err = append(exprs, e), cmp.Or(err, parseErr)
	}
	if err != nil {
		return page[pass]{}, err
	}
	return sweep(c, in.sweepArguments, func(s *session.Session, o query.Options, emit func(func() pass) error) error {
		return query.Log(c.ctx, s, o, at, exprs, func(p *query.Pass) error {
			return emit(func() pass {
				values := map[string]string{}
				for _, v := range p.Values {
					values[v.Expr] = shown(v)
				}
				return pass{eventOf(&p.Result, brief(p.Place)), values}
			})
		})
	})
}

type writesArguments struct {
	Expression string `json:"expression" jsonschema:"a global or an address; with location, anything in scope there"`
	Location   string `json:"location,omitempty" jsonschema:"FILE:LINE or a function at which to evaluate the expression; a local is followed through each call"`
	Size       uint32 `json:"size,omitempty" jsonschema:"bytes to watch; 8 by default for an address"`
	sweepArguments
}

type write struct {
	event
	By      string `json:"by" jsonschema:"instruction, syscall, process or kernel"`
	Syscall string `json:"syscall,omitempty"`
	Caller  string `json:"caller,omitempty" jsonschema:"the program's own line, if a library wrote"`
	Part    string `json:"part"`
	Old     string `json:"old"`
	New     string `json:"new"`
}

func (c *call) writes(in writesArguments) (page[write], error) {
	e, err := expr.Parse(in.Expression)
	target := query.Target{Expr: e, Size: int64(in.Size)}
	switch {
	case err != nil:
	case in.Location != "":
		target.At = &session.Breakpoint{}
		*target.At, err = parseBreakpoint(in.Location, in.Condition)
	case in.Condition != "":
		err = errors.New("a condition needs a location")
	}
	if err != nil {
		return page[write]{}, err
	}
	return sweep(c, in.sweepArguments, func(s *session.Session, o query.Options, emit func(func() write) error) error {
		return query.Writes(c.ctx, s, o, target, func(w *query.Write) error {
			return emit(func() write {
				out := write{eventOf(&w.Result, ""), string(w.Cause), w.Syscall, "", short(w.Expr), short(w.Old), short(w.New)}
				if w.Place != nil {
					out.Where = brief(*w.Place)
				}
				if w.Caller != nil {
					out.Caller = brief(*w.Caller)
				}
				return out
			})
		})
	})
}

type grepArguments struct {
	Pattern string `json:"pattern" jsonschema:"a regular expression in RE2's syntax; (?i) ignores case"`
	traceArgument
	Process string `json:"process,omitempty" jsonschema:"pid or program name; all by default"`
	rangeArguments
	pageArguments
}

func (c *call) grep(in grepArguments) (page[line], error) {
	re, err := regexp.Compile(in.Pattern)
	if err != nil {
		return page[line]{}, err
	}
	p := newPager[line](in.pageArguments)
	return p.page(c.traces.with(in.Trace, func(t *trace.Trace) error {
		r, err := in.within(t)
		if err != nil {
			return err
		}
		sel, err := r.Select(t, in.Process)
		if err != nil {
			return err
		}
		return output.Lines(c.ctx, t, sel, output.Observer{Warn: p.note, Progress: c.replaying}, func(l *output.Line) error {
			w, ok := l.Match(re, sel)
			if ok && !p.add(func() line { return line{w.Position().String(), l.Stream(), short(string(l.Text))} }) {
				return output.ErrEnough
			}
			return nil
		})
	}))
}
