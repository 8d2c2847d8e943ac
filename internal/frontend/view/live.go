package view

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/reprise-dev/reprise/internal/analysis/debugger"
	"github.com/reprise-dev/reprise/internal/analysis/lanes"
	"github.com/reprise-dev/reprise/internal/analysis/query"
	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/analysis/why"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
	"github.com/reprise-dev/reprise/internal/symbols/expr"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
)

// The types here must match page/live.js. Each request names its position, so tabs do not disturb each other.

const (
	mostFrames   = 200
	mostChildren = 100
	mostVisits   = 10_000
	linesAround  = 1000
)

// live answers the served page's questions.
type live struct {
	*Page
	threads []*lanes.Thread
	pool    *debugger.Pool

	mu sync.Mutex
	// files lists the sources that backtraces have named. The page knows one by its index plus one, and can ask for no other.
	files []string
}

func (l *live) fileID(name string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.Contains(l.files, name) {
		l.files = append(l.files, name)
	}
	return slices.Index(l.files, name) + 1
}

func (l *live) fileName(id int) (string, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if id < 1 || id > len(l.files) {
		return "", fmt.Errorf("no backtrace has named a source file %d", id)
	}
	return l.files[id-1], nil
}

func (l *live) placeOf(at timeline.Position, tid trace.Tid) *place {
	p := &place{Position: at, tid: tid}
	p.locate(l.Chart, l.threads)
	return p
}

// visit runs work with the cursor at a position.
func (l *live) visit(ctx context.Context, at timeline.Position, work func(*debugger.Debugger, debugger.Stop) error) error {
	return l.pool.Use(ctx, l.Trace, session.Target{Position: at}, debugger.Cursor, func(d *debugger.Debugger) error {
		stop, err := d.Jump(ctx, at)
		if err := cmp.Or(ctx.Err(), err); err != nil {
			return err
		}
		return work(d, stop)
	})
}

type stateRequest struct {
	Position timeline.Position
	// Motion, if set, is a step to take from there.
	Motion   debugger.Motion
	Backward bool
}

type state struct {
	Place   *place      `json:"place"`
	Stopped text        `json:"stopped"`
	Frames  []liveFrame `json:"frames"`
	Own     int         `json:"own"`
}

type liveFrame struct {
	frame
	Depth  int `json:"depth"`
	FileID int `json:"id"` // 0 without lines
	Line   int `json:"line"`
}

func (l *live) state(ctx context.Context, in stateRequest) (out state, err error) {
	err = l.visit(ctx, in.Position, func(d *debugger.Debugger, stop debugger.Stop) (err error) {
		if in.Motion != "" {
			stop, err = d.Move(ctx, timeline.Direction(in.Backward), in.Motion, 0)
		}
		if err := cmp.Or(ctx.Err(), err); err != nil {
			return err
		}
		return d.Look(ctx, func() error {
			at, err := d.Where()
			if err != nil {
				return err
			}
			frames, err := d.Frames(d.Stop.Tid, mostFrames)
			out = state{Place: l.placeOf(at, d.Stop.Tid), Stopped: text(stop.Text), Own: debugger.FirstOwn(frames)}
			for _, f := range frames {
				out.Frames = append(out.Frames, l.frameOf(f))
			}
			return err
		})
	})
	return out, err
}

func (l *live) frameOf(f debugger.Frame) liveFrame {
	out := liveFrame{frame: frame{Function: text(f.Name()), Foreign: f.Library}, Depth: f.Depth, Line: f.Line}
	if f.Line != 0 {
		out.File, out.Path, out.FileID = textf("%s:%d", path.Base(f.File), f.Line), text(f.File), l.fileID(f.File)
	} else if f.Module != nil {
		out.File, out.Path = text(path.Base(f.Module.Name)), text(f.Module.Name)
	}
	return out
}

// valueRequest names a frame, or with a path, one of its variables or a part of that: each number is an index among children.
type valueRequest struct {
	Position timeline.Position
	Depth    int
	Path     []uint32
	Skip     uint32
}

type variable struct {
	Name   text  `json:"name"`
	Type   text  `json:"type"`
	Value  text  `json:"value"`
	Failed bool  `json:"failed"`
	Count  int64 `json:"count"`
}

// find runs found with the variable at the path, which is the zero value for an empty path, and with the frame's locals.
func (l *live) find(ctx context.Context, in valueRequest, found func(v debugger.Variable, locals []debugger.Variable)) error {
	return l.visit(ctx, in.Position, func(d *debugger.Debugger, _ debugger.Stop) error {
		return d.Look(ctx, func() error {
			frame, err := d.FrameAt(&in.Depth)
			if err != nil {
				return err
			}
			var v debugger.Variable
			locals := debugger.Locals(d.Focus(frame))
			for level, i := range in.Path {
				list := locals[min(int(i), len(locals)):]
				if level > 0 {
					list = v.Children(int64(i), 1)
				}
				if len(list) == 0 {
					return errors.New("there is no such variable at this position")
				}
				v = list[0]
			}
			found(v, locals)
			return nil
		})
	})
}

func (l *live) variables(ctx context.Context, in valueRequest) ([]variable, error) {
	out := []variable{}
	err := l.find(ctx, in, func(parent debugger.Variable, list []debugger.Variable) {
		if len(in.Path) > 0 {
			list = parent.Children(int64(in.Skip), mostChildren)
		}
		for _, v := range list {
			out = append(out, variable{text(v.Name), text(v.Type), text(v.Shown()), v.Err != nil, v.Count})
		}
	})
	return out, err
}

var errOnlyParts = errors.New("only numbers and pointers can be followed back; open this value, and click a part")

// origin gives a value's history, laid out as an explanation's is.
func (l *live) origin(ctx context.Context, in valueRequest) (*Explanation, error) {
	var v debugger.Variable
	if len(in.Path) == 0 {
		return nil, errors.New("name a variable")
	} else if err := l.find(ctx, in, func(found debugger.Variable, _ []debugger.Variable) { v = found }); err != nil {
		return nil, err
	} else if v.Expr == "" {
		return nil, errOnlyParts
	}
	e, err := expr.Parse(v.Expr)
	if err != nil {
		return nil, err
	}
	out := &Explanation{}
	err = l.pool.Use(ctx, l.Trace, session.Target{Position: in.Position}, debugger.Question, func(d *debugger.Debugger) error {
		a, err := why.Why(ctx, d.Session, scene.Spot{Position: &in.Position, Frame: &in.Depth}, e, 0)
		if err != nil && ctx.Err() == nil && v.Count > 0 && !strings.HasPrefix(v.Text, "0x") {
			return fmt.Errorf("%w (%w)", errOnlyParts, err)
		} else if err != nil {
			return err
		}
		out.Verdict = text(a.Summary)
		for _, step := range slices.Concat(a.Trail, a.Earlier) {
			out.addStep(step)
		}
		out.addNotes(a.Notes)
		return nil
	})
	return out.placed(l.Chart, l.threads), err
}

type lineRequest struct {
	Position timeline.Position
	ID, Line int
}

// excerpt is the lines of a file around one.
type excerpt struct {
	First int    `json:"first"`
	Lines []text `json:"lines"`
}

func (l *live) source(_ context.Context, in lineRequest) (out excerpt, err error) {
	name, err := l.fileName(in.ID)
	if err != nil {
		return out, err
	}
	content, err := source.NewLibrary(l.Trace).Source(name)
	if errors.Is(err, fs.ErrNotExist) {
		return out, fmt.Errorf(`%s is not on this machine; "reprise pack --sources" takes sources along`, name)
	} else if err != nil {
		return out, fmt.Errorf("%s is not shown: %w", name, err)
	}
	const longestLine = 2000
	lines := strings.Split(strings.TrimSuffix(string(content), "\n"), "\n")
	middle := min(max(in.Line, 1), len(lines))
	out.First = max(middle-linesAround, 1)
	for _, line := range lines[out.First-1 : min(middle+linesAround, len(lines))] {
		out.Lines = append(out.Lines, text(strings.TrimSuffix(line[:min(len(line), longestLine)], "\r")))
	}
	return out, nil
}

// visits are the times that a line ran in one process.
type visits struct {
	Line   int      `json:"line"`
	Places []*place `json:"places"`
	Notes  []text   `json:"notes"`
}

func (l *live) visits(ctx context.Context, in lineRequest) (visits, error) {
	out := visits{Line: in.Line, Places: []*place{}, Notes: []text{}}
	name, err := l.fileName(in.ID)
	if err != nil {
		return out, err
	}
	note := func(message string) { out.Notes = append(out.Notes, text(message)) }
	at := session.Breakpoint{Location: debuginfo.Location{File: name, Line: max(in.Line, 1)}}
	err = l.pool.Use(ctx, l.Trace, session.Target{Position: in.Position}, debugger.Question, func(d *debugger.Debugger) error {
		options := query.Options{Range: session.Range{From: l.Chart.From, To: l.Chart.To}, Notify: note}
		return query.Log(ctx, d.Session, options, at, nil, func(p *query.Pass) error {
			if len(out.Places) == mostVisits {
				note(fmt.Sprintf("it ran more often, and these are the first %d; --from shows later ones", mostVisits))
				return timeline.Done
			}
			out.Line, out.Places = p.Line, append(out.Places, l.placeOf(p.Position, p.Tid))
			return nil
		})
	})
	if err != nil && len(out.Places) > 0 {
		note("the search ended early: " + err.Error())
		return out, nil
	}
	return out, err
}
