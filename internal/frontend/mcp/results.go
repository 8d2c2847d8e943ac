package mcp

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/analysis/trail"
	"github.com/reprise-dev/reprise/internal/safetext"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/trace"
)

// An agent pays for every word that it reads, so results are cut to these.
const (
	longestText = 400
	mostFrames  = 8
	pageSize    = 20
	largestPage = 200
)

// farthest bounds a skip from the end, since all that is skipped must be kept.
const farthest = 100_000

// short makes a string of the program's safe, and no longer than is useful.
func short(text string) string {
	if text = safetext.Line(text); len(text) > longestText {
		return strings.ToValidUTF8(text[:longestText], "") + "..."
	}
	return text
}

// prose makes our own sentences safe, which may quote the program.
func prose(texts []string) (safe []string) {
	for _, text := range texts {
		safe = append(safe, safetext.Line(text))
	}
	return safe
}

// place is a thread at one moment, by the innermost line of the program's own code.
type place struct {
	Position string    `json:"position"`
	Thread   trace.Tid `json:"thread"`
	Function string    `json:"function,omitempty"`
	File     string    `json:"file,omitempty"`
	Line     int       `json:"line,omitempty"`
	Source   string    `json:"source,omitempty"`
	Stack    []string  `json:"stack,omitempty"`
}

func placeOf(site *scene.Site) *place {
	if site == nil {
		return nil
	}
	own := site.Backtrace.Own()
	return &place{site.Position.String(), site.Tid, short(own.Name()), short(own.File), own.Line, short(own.Text), stackOf(site.Backtrace, mostFrames)}
}

// stackOf keeps the program's own frames, and the library function that each calls.
func stackOf(b scene.Backtrace, most int) (stack []string) {
	own := b.Own()
	for i, f := range b {
		switch {
		case f.Library && !own.Library && (i+1 == len(b) || b[i+1].Library):
		case len(stack) == most:
			return append(stack, "...")
		case f.Library && f.Function != "":
			stack = append(stack, fmt.Sprintf("#%d %s", f.Depth, short(f.Function)))
		default:
			stack = append(stack, fmt.Sprintf("#%d %s", f.Depth, short(f.Place())))
		}
	}
	return stack
}

func brief(p source.Place) string {
	p.File = path.Base(p.File)
	return short(p.String())
}

// step is one of a trail's.
type step struct {
	Kind    string `json:"kind"`
	Summary string `json:"summary"`
	Blamed  bool   `json:"blamed,omitempty" jsonschema:"this step made the value bad"`
	Input   string `json:"input,omitempty" jsonschema:"the input of a computation that this step is about"`
	At      *place `json:"at,omitempty"`
}

func stepsOf(input string, lists ...[]trail.Step) (steps []step) {
	for _, s := range slices.Concat(lists...) {
		steps = append(steps, step{string(s.Kind), safetext.Line(s.Summary), s.Blamed, input, placeOf(s.Site)})
		for _, in := range s.Inputs {
			steps = append(steps, stepsOf(short(in.Value), in.Trail)...)
		}
	}
	return steps
}

// pageArguments choose a part of a long list.
type pageArguments struct {
	Skip  uint `json:"skip,omitempty" jsonschema:"results to leave out; pass the last page's next_skip"`
	Limit uint `json:"limit,omitempty" jsonschema:"results in this page; 20 by default, 200 at most"`
	Last  bool `json:"last,omitempty" jsonschema:"page from the end, and count all"`
}

// page is a part of a list, in the list's order.
type page[T any] struct {
	Results  []T      `json:"results"`
	Total    *uint    `json:"total,omitempty" jsonschema:"is absent unless the whole list was seen"`
	NextSkip uint     `json:"next_skip,omitempty" jsonschema:"is present if there are more"`
	Notes    []string `json:"notes,omitempty"`
}

// pager collects a page from a list that comes one result at a time.
type pager[T any] struct {
	pageArguments
	kept []T
	seen uint

	mu    sync.Mutex // Several replays may run at once.
	notes []string
}

func newPager[T any](in pageArguments) *pager[T] {
	in.Limit = min(cmp.Or(in.Limit, pageSize), largestPage)
	if in.Last {
		in.Skip = min(in.Skip, farthest+1)
	}
	return &pager[T]{pageArguments: in, kept: []T{}}
}

// add takes the next result, and reports whether more are wanted.
func (p *pager[T]) add(result func() T) bool {
	p.seen++
	switch {
	case p.Last:
		p.kept = append(p.kept, result())
		p.kept = p.kept[max(len(p.kept)-int(p.Skip+p.Limit), 0):]
	case p.seen <= p.Skip:
	case uint(len(p.kept)) == p.Limit:
		return false
	default:
		p.kept = append(p.kept, result())
	}
	return true
}

func (p *pager[T]) note(message string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.notes = append(p.notes, safetext.Line(message))
}

// page returns what has been collected. An error that came after some results only ends the list, as at a divergence.
func (p *pager[T]) page(err error) (page[T], error) {
	if err != nil && p.seen == 0 {
		return page[T]{}, err
	} else if err != nil {
		p.note("the search ended early: " + err.Error())
	}
	out := page[T]{Results: p.kept, Notes: p.notes}
	if p.Last {
		out.Results = p.kept[:max(len(p.kept)-int(p.Skip), 0)]
	}
	if p.Last && p.Skip > farthest && p.seen > p.Skip {
		out.Results = []T{}
		out.Notes = append(out.Notes, fmt.Sprintf("No more than %d results can be skipped from the end; narrow the search with to_event.", farthest))
	} else if p.seen > p.Skip && p.seen-p.Skip > p.Limit {
		out.NextSkip = p.Skip + p.Limit
	}
	if err == nil && (p.Last || out.NextSkip == 0) {
		out.Total = &p.seen
	}
	return out, nil
}

// pageOf pages a list that is at hand.
func pageOf[E, T any](in pageArguments, list []E, describe func(E) T) page[T] {
	p := newPager[T](in)
	for _, e := range list {
		p.add(func() T { return describe(e) })
	}
	out, _ := p.page(nil) // Only its argument is an error.
	out.Total = new(uint(len(list)))
	return out
}
