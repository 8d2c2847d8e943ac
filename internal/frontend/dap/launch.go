package dap

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/analysis/debugger"
	"github.com/reprise-dev/reprise/internal/analysis/explain"
	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/frontend/recorder"
	"github.com/reprise-dev/reprise/internal/safetext"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace/culprit"
	"github.com/reprise-dev/reprise/internal/trace/store"
)

// launchArguments are documented in docs/editors.md, and in the extension's package.json.
type launchArguments struct {
	Trace, Process string
	Program, Cwd   string
	Args           []string
	Env            map[string]string
	StartAt        string
	StopOnEntry    bool
	SourceMap      map[string]string

	position timeline.Position // of StartAt, if that is one
}

// The places to start at, besides a position.
const (
	atEnd        = "end"
	atMain       = "main"
	atBreakpoint = "breakpoint"
)

func (a *adapter) launch(ctx context.Context, args launchArguments) (any, error) {
	switch {
	case a.d != nil:
		return nil, errors.New("a recording is open already")
	case args.Program != "" && args.Trace != "":
		return nil, errors.New(`give "program" to make a recording, or "trace" to open one, but not both`)
	case slices.Contains([]string{"", atEnd, atMain, atBreakpoint}, args.StartAt):
	case args.position.UnmarshalText([]byte(args.StartAt)) != nil:
		return nil, fmt.Errorf(`"startAt" is %q, and must be end, main, breakpoint, or a position such as 118:401136.3`, args.StartAt)
	}
	name := args.Trace
	if _, err := os.Stat(filepath.Join(args.Cwd, name)); err == nil && name != "" && !filepath.IsAbs(name) {
		name = filepath.Join(args.Cwd, name)
	}
	if args.Program != "" {
		var err error
		if name, err = a.record(ctx, args); err != nil {
			return nil, err
		}
	}
	t, err := store.Open(name, func(uint64) {})
	if err != nil {
		return nil, err
	}
	choice, err := session.Choose(t, session.Target{Process: args.Process, Position: args.position})
	var s *session.Session
	if err == nil {
		s, err = session.Open(t, choice, timeline.Options{Warn: func(message string) { a.say("%s", message) }})
	}
	if err != nil {
		t.Close()
		return nil, err
	}
	a.config, a.choice, a.d = args, choice, debugger.New(s)
	a.sources = sources{library: s.Library, trace: t, folders: args.SourceMap, say: a.say}
	a.d.Print = func(message string) { a.say("%s", message) }
	p := choice.Process
	a.say("Replaying process %d (%.200s) of %s, which %s.", p.Pid, strings.Join(p.Argv, " "), t.Dir, culprit.Outcome(p))
	a.afterwards = func() { a.event("initialized", nil) }
	return nil, nil
}

// record makes a trace. To cancel its progress only ends the program, as one ends a server.
func (a *adapter) record(ctx context.Context, args launchArguments) (string, error) {
	running, stop := context.WithCancel(ctx)
	defer stop()
	defer a.begin("Recording "+filepath.Base(args.Program)+"; cancel to end it and debug", stop).end()
	command := recorder.Command{Argv: append([]string{args.Program}, args.Args...), Dir: args.Cwd, Env: args.Env}
	output := a.newConsole()
	defer output.flush()
	dir, err := command.Record(running, &output.stdout, &output.stderr)
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	return dir, err
}

// say prints a line of our own, which may quote the program.
func (a *adapter) say(format string, args ...any) {
	a.print("console", safetext.Line(fmt.Sprintf(format, args...))+"\n")
}

// start goes to where the configuration says that debugging begins.
func (a *adapter) start(context.Context, struct{}) (any, error) {
	if a.motion.ended != nil {
		a.motion.interrupt()
	}
	p, at := a.d.Process(), a.config.StartAt
	failed := p.Status != 0 || p.Last == 0
	stopping := slices.DeleteFunc(slices.Clone(a.d.Breakpoints), func(b *debugger.Breakpoint) bool { return b.Message != nil })
	switch {
	case at != "":
	case a.config.StopOnEntry:
		at = atMain
	case failed && !slices.ContainsFunc(stopping, (*debugger.Breakpoint).HasCode): // An editor sends those of its other programs too.
		at = atEnd
	case len(stopping) > 0:
		at = atBreakpoint
	default:
		at = atMain
	}
	a.move(move{reason: "entry", run: func(ctx context.Context) (debugger.Stop, error) {
		switch at {
		case atEnd:
			return a.openAtEnd(ctx)
		case atMain, atBreakpoint:
			stop, err := a.d.JumpToStart(ctx)
			if err != nil || stop.Reason != timeline.Stepped {
				return stop, err
			} else if at == atMain {
				return a.d.Move(ctx, forward, debugger.Into, 0)
			}
			stop, err = a.d.Move(ctx, forward, debugger.Continue, 0)
			if err == nil && failed && a.config.StartAt == "" && (stop.Reason == timeline.AtSignal || stop.Reason == timeline.AtEnd) {
				return a.openAtEnd(ctx)
			}
			return stop, err
		}
		return a.d.Jump(ctx, a.config.position)
	}})
	return nil, nil
}

// openAtEnd prints the explanation, and goes to the fault or the panic that it is about.
func (a *adapter) openAtEnd(ctx context.Context) (debugger.Stop, error) {
	a.d.Output = nil // The explanation has the last of it.
	report, err := a.explain(ctx)
	switch {
	case ctx.Err() != nil:
		return a.d.JumpToStart(context.WithoutCancel(ctx))
	case err != nil:
		a.say("There is no explanation: %v.", err)
		return a.d.JumpToEnd(ctx)
	case report.Site == nil || report.Site.Position.Pid != 0 && report.Site.Position.Pid != report.Pid:
		return a.d.JumpToEnd(ctx)
	}
	stop, err := a.d.Jump(ctx, report.Site.Position)
	if err == nil && stop.Reason != timeline.Interrupted && stop.Reason != timeline.Diverged && report.Cause != explain.Success {
		a.motion.exception, stop.Text = string(report.Cause), report.Summary
	}
	return stop, err
}

func (a *adapter) explain(ctx context.Context) (*explain.Report, error) {
	report, err := debugger.Explain(ctx, a.d.Trace, a.choice, scene.Everything, timeline.Options{Progress: a.d.Progress})
	if err == nil {
		a.sayLines(report.Text(gotoCommand))
	}
	return report, err
}

func (a *adapter) sayLines(lines []string) {
	var text strings.Builder
	for _, line := range lines {
		text.WriteString(safetext.Line(line) + "\n")
	}
	a.print("console", text.String())
}

func gotoCommand(p timeline.Position) string { return ".goto " + p.String() }
