// Package dap serves a recording over the Debug Adapter Protocol.
//
// One goroutine handles the requests, in order. A move runs on another, so that
// it can be paused; while it does, nothing else touches the debugger.
package dap

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/google/go-dap"

	"github.com/reprise-dev/reprise/internal/analysis/debugger"
	"github.com/reprise-dev/reprise/internal/session"
)

var (
	errMoving   = errors.New("the replay is moving; pause it first")
	errUnopened = errors.New("no recording is open; send launch first")
)

// adapter is one client's session.
type adapter struct {
	*conn
	ctx context.Context
	// lineBase is the client's number for a file's first line.
	lineBase int

	config  launchArguments
	choice  session.Choice
	d       *debugger.Debugger // is nil before launch
	sources sources
	points  points
	refs    references
	motion  motion
	// afterwards, if a handler sets it, runs once the response has been sent.
	afterwards func()
}

// handler answers one command.
type handler struct {
	run func(*adapter, *request) (body any, err error)
	// unopened says that it needs no recording, and moving that it does not need the replay to stand still.
	unopened, moving bool
}

// with adapts a function that takes its arguments decoded.
func with[A any](run func(*adapter, context.Context, A) (any, error)) func(*adapter, *request) (any, error) {
	return func(a *adapter, r *request) (any, error) {
		var args A
		if err := r.read(&args); err != nil {
			return nil, err
		}
		return run(a, r.ctx, args)
	}
}

// looking is with for a function that reads the replay and does not move it.
func looking[A any](run func(*adapter, context.Context, A) (any, error)) func(*adapter, *request) (any, error) {
	return with(func(a *adapter, ctx context.Context, args A) (body any, err error) {
		err = a.do(func() (err error) {
			body, err = run(a, ctx, args)
			return err
		})
		return body, err
	})
}

func (a *adapter) do(work func() error) error { return a.d.Look(a.ctx, work) }

var handlers = map[string]handler{
	"initialize":        {run: with((*adapter).initialize), unopened: true},
	"launch":            {run: with((*adapter).launch), unopened: true},
	"attach":            {run: with((*adapter).launch), unopened: true},
	"configurationDone": {run: with((*adapter).start)},
	"restart":           {run: with((*adapter).start), moving: true},

	"setBreakpoints":            {run: changing((*adapter).setBreakpoints), moving: true},
	"setFunctionBreakpoints":    {run: changing((*adapter).setFunctionBreakpoints), moving: true},
	"setInstructionBreakpoints": {run: changing((*adapter).setInstructionBreakpoints), moving: true},
	"setExceptionBreakpoints":   {run: changing((*adapter).setExceptionBreakpoints), moving: true},
	"setDataBreakpoints":        {run: changing((*adapter).setDataBreakpoints), moving: true},
	"dataBreakpointInfo":        {run: looking((*adapter).dataBreakpointInfo)},

	"continue":        {run: moves(forward, debugger.Continue)},
	"next":            {run: moves(forward, debugger.Over)},
	"stepIn":          {run: moves(forward, debugger.Into)},
	"stepOut":         {run: moves(forward, debugger.Out)},
	"stepBack":        {run: moves(backward, debugger.Over)},
	"reverseContinue": {run: moves(backward, debugger.Continue)},
	"pause":           {run: with((*adapter).pause), moving: true},

	"threads":       {run: with((*adapter).threads), unopened: true, moving: true},
	"stackTrace":    {run: looking((*adapter).stackTrace)},
	"scopes":        {run: looking((*adapter).scopes)},
	"variables":     {run: looking((*adapter).variables)},
	"evaluate":      {run: with((*adapter).evaluate)},
	"exceptionInfo": {run: with((*adapter).exceptionInfo)},
	"source":        {run: with((*adapter).source), moving: true},
	"readMemory":    {run: looking((*adapter).readMemory)},
	"disassemble":   {run: looking((*adapter).disassemble)},
}

// Serve answers one client until it disconnects, its input ends, or ctx does. Every replayed process has ended by then.
func Serve(ctx context.Context, in io.Reader, out io.Writer) {
	const backlog = 1024
	outer := ctx
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	a := &adapter{conn: &conn{out: out, cancels: map[string]context.CancelFunc{}}, ctx: ctx, lineBase: 1}
	defer a.close()
	requests := make(chan *request, backlog)
	go a.read(ctx, in, requests, hangUp)
	for {
		select {
		case <-outer.Done():
			return
		case result := <-a.motion.ended:
			a.stopped(result)
		case r, ok := <-requests:
			if !ok {
				return
			} else if r.Command == "disconnect" {
				a.close()
				a.respond(r, nil, nil)
				return
			}
			a.handle(r)
		}
	}
}

func (a *adapter) handle(r *request) {
	var body any
	h, known := handlers[r.Command]
	err := r.ctx.Err()
	switch {
	case err != nil:
	case !known:
		err = fmt.Errorf("reprise does not support the request %q", r.Command)
	case a.d == nil && !h.unopened:
		err = errUnopened
	case a.motion.ended != nil && !h.moving:
		err = errMoving
	default:
		body, err = h.run(a, r)
	}
	a.respond(r, body, err)
	if next := a.afterwards; next != nil {
		a.afterwards = nil
		next()
	}
}

func (a *adapter) close() {
	if a.motion.ended != nil {
		a.motion.interrupt()
	}
	if a.d != nil {
		a.d.Close()
		a.d.Trace.Close()
		a.d = nil
	}
}

type initializeArguments struct {
	LinesStartAt1             *bool
	PathFormat                string
	SupportsProgressReporting bool
}

func (a *adapter) initialize(_ context.Context, args initializeArguments) (any, error) {
	if args.PathFormat != "" && args.PathFormat != "path" {
		return nil, fmt.Errorf(`the path format %q is not supported; use "path"`, args.PathFormat)
	}
	if args.LinesStartAt1 != nil && !*args.LinesStartAt1 {
		a.lineBase = 0
	}
	a.showsProgress = args.SupportsProgressReporting
	return dap.Capabilities{
		SupportsConfigurationDoneRequest: true, SupportsRestartRequest: true, SupportsCancelRequest: true,
		SupportsStepBack: true, SupportsSteppingGranularity: true,
		SupportsFunctionBreakpoints: true, SupportsConditionalBreakpoints: true, SupportsLogPoints: true,
		SupportsDataBreakpoints: true, SupportsInstructionBreakpoints: true, ExceptionBreakpointFilters: exceptionFilters,
		SupportsEvaluateForHovers: true, SupportsDelayedStackTraceLoading: true, SupportsExceptionInfoRequest: true,
		SupportsReadMemoryRequest: true, SupportsDisassembleRequest: true,
	}, nil
}
