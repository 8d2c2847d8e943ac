package dap

import (
	"context"
	"errors"
	"strings"

	"github.com/reprise-dev/reprise/internal/analysis/debugger"
	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/analysis/why"
	"github.com/reprise-dev/reprise/internal/symbols/expr"
	"github.com/reprise-dev/reprise/internal/timeline"
)

var errCommand = errors.New("the commands are .when, .goto POSITION, .why EXPR, .explain, .back into and .back out")

// command carries out a line of the debug console that starts with a dot, for what the protocol has no request.
func (a *adapter) command(ctx context.Context, line string, frameID int) (string, error) {
	name, argument, _ := strings.Cut(line, " ")
	argument = strings.TrimSpace(argument)
	switch motion := debugger.Motion(argument); {
	case name == "when":
		at, err := a.where()
		return at.String(), err
	case name == "goto":
		return "", a.jump(argument)
	case name == "back" && (motion == debugger.Into || motion == debugger.Out):
		a.continued()
		_, err := a.step(backward, motion, moveArguments{})
		return "", err
	case name == "explain":
		return "", a.showing(ctx, "Explaining", func(ctx context.Context) error {
			_, err := a.explain(ctx)
			return err
		})
	case name == "why":
		return "", a.why(ctx, argument, frameID)
	}
	return "", errCommand
}

func (a *adapter) where() (at timeline.Position, err error) {
	err = a.do(func() (err error) {
		at, err = a.d.Where()
		return err
	})
	return at, err
}

// continued tells the client of a move that it has not asked for in its own terms.
func (a *adapter) continued() {
	a.event("continued", map[string]any{"threadId": a.d.Stop.Tid, "allThreadsContinued": true})
}

func (a *adapter) jump(text string) error {
	var to timeline.Position
	if err := to.UnmarshalText([]byte(text)); err != nil {
		return err
	}
	if err := a.d.CanJump(to); err != nil {
		return err
	}
	a.continued()
	a.move(move{reason: "goto", resumable: true, run: func(ctx context.Context) (debugger.Stop, error) { return a.d.Jump(ctx, to) }})
	return nil
}

// showing asks a question, with progress that can be cancelled.
func (a *adapter) showing(ctx context.Context, title string, question func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	progress := a.begin(title, cancel)
	defer progress.end()
	a.d.Progress = progress.update
	defer func() { a.d.Progress = nil }()
	return question(ctx)
}

func (a *adapter) why(ctx context.Context, text string, frameID int) error {
	e, err := expr.Parse(text)
	if err != nil {
		return err
	}
	at, err := a.where()
	if err != nil {
		return err
	}
	var frame debugger.Frame
	if err := a.do(func() (err error) {
		frame, err = a.frame(frameID)
		return err
	}); err != nil {
		return err
	}
	at.Pid, at.Tid = a.d.Process().Pid, frame.Tid
	return a.showing(ctx, "Following "+e.Text, func(ctx context.Context) error {
		return a.d.Aside(ctx, func() error {
			answer, err := why.Why(ctx, a.d.Session, scene.Spot{Position: &at, Frame: &frame.Depth}, e, 0)
			if err == nil {
				a.sayLines(answer.Text(gotoCommand))
			}
			return err
		})
	})
}
