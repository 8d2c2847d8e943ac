package trail

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
)

// WriteBlame adds a line for each step that is blamed.
func WriteBlame(w *scene.Writer, steps []Step) {
	for step := range All(steps) {
		if step.Blamed {
			w.Line("That goes back to %s: %s", step.Site.Backtrace.Chain(), strings.ToLower(step.Summary[:1])+step.Summary[1:])
		}
	}
}

// WriteRoute adds a line with the program's own lines that the steps are at, if there are several.
func WriteRoute(w *scene.Writer, steps []Step) {
	var places []string
	for step := range All(steps) {
		if step.Site == nil {
			continue
		}
		f := step.Site.Backtrace.Own()
		if place := fmt.Sprintf("%s:%d", path.Base(f.File), f.Line); f.Line != 0 && !f.Library && !slices.Contains(places, place) {
			places = append(places, place)
		}
	}
	if len(places) > 1 {
		w.Line("Its history, latest first, runs through %s.", scene.List(places))
	}
}

// Write adds a paragraph with the steps, if there are any.
func Write(w *scene.Writer, heading string, steps []Step) {
	if len(steps) > 0 {
		w.Heading("%s", heading)
	}
	write(w, steps, "  ")
}

func write(w *scene.Writer, steps []Step, indent string) {
	for _, step := range steps {
		w.Line("%s%s", indent, step.Summary)
		if step.Site != nil {
			w.Site(step.Site, indent+"  ")
		}
		for _, input := range step.Inputs {
			w.Line("%sWhere %s came from:", indent, input.Value)
			write(w, input.Trail, indent+"  | ")
		}
	}
}
