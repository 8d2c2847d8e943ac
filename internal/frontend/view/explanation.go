package view

import (
	"slices"

	"github.com/reprise-dev/reprise/internal/analysis/lanes"
	"github.com/reprise-dev/reprise/internal/safetext"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Explanation is a report as the page lays it out.
type Explanation struct {
	Outcome text   `json:"outcome"`
	Verdict text   `json:"verdict"`
	Failed  bool   `json:"failed"`
	Parts   []part `json:"parts"`
}

// A part with a place gets a number, which is also drawn in the lanes.
type part struct {
	Title text   `json:"title"`
	Text  text   `json:"text"`
	Place *place `json:"place"`
	Bad   bool   `json:"bad"`
	// Leads says that it led to the numbered part before it.
	Leads  bool    `json:"leads"`
	Frames []frame `json:"frames"`
	Items  []item  `json:"items"`
}

type frame struct {
	Function text `json:"function"`
	File     text `json:"file"`
	Path     text `json:"path"`
	Source   text `json:"source"`
	Foreign  bool `json:"foreign"`
}

type item struct {
	Text  text   `json:"text"`
	Place *place `json:"place"`
}

type place struct {
	Position timeline.Position `json:"position"`
	Lane     int               `json:"lane"`
	Time     int64             `json:"time"`
	tid      trace.Tid
}

// text is a string from the program, which reaches the page with its control characters spelled out.
type text string

func (t text) MarshalText() ([]byte, error) { return []byte(safetext.Line(string(t))), nil }

func (e *Explanation) placed(chart *lanes.Chart, threads []*lanes.Thread) *Explanation {
	if e == nil {
		return nil
	}
	locate := func(p *place) {
		if p != nil {
			var thread *lanes.Thread
			thread, p.Time = chart.Locate(p.Position, p.tid)
			p.Lane = slices.Index(threads, thread)
		}
	}
	for _, part := range e.Parts {
		locate(part.Place)
		for _, item := range part.Items {
			locate(item.Place)
		}
	}
	return e
}
