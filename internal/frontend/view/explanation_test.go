package view

import (
	"testing"

	"github.com/reprise-dev/reprise/internal/analysis/explain"
	"github.com/reprise-dev/reprise/internal/analysis/scene"
)

func TestAPanicIsNotCalledTheEnd(t *testing.T) {
	site := &scene.Site{Tid: 7, Backtrace: scene.Backtrace{{Function: "main"}}}
	if title := Explain(&explain.Report{Cause: explain.Panic, Site: site}).Parts[0].Title; title != "Thread 7 panicked" {
		t.Errorf("the title is %q", title)
	}
}
