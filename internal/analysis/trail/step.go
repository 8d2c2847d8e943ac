package trail

import (
	"iter"
	"slices"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
)

// StepKind says what happened at a step. These names are part of the --json output.
type StepKind string

// The kinds of step.
const (
	Stored    StepKind = "store"
	Constant  StepKind = "constant"
	Computed  StepKind = "computed"
	Returned  StepKind = "return"
	Freed     StepKind = "free"
	ByCall    StepKind = "syscall"
	Unwritten StepKind = "unwritten"
	Unknown   StepKind = "unknown"
	Panicked  StepKind = "panic"
	Thrown    StepKind = "throw"
	Allocated StepKind = "allocation"
	Used      StepKind = "use"
	Forked    StepKind = "fork"
	Sent      StepKind = "send"
)

// Step is something that happened before the end.
type Step struct {
	Kind    StepKind `json:"kind"`
	Summary string   `json:"summary"`
	// Blamed marks the one step, if any, that made the value bad. docs/explain.md gives the rule.
	Blamed   bool        `json:"blamed,omitempty"`
	Address  string      `json:"address,omitempty"`
	Variable string      `json:"variable,omitempty"`
	Old      string      `json:"old,omitempty"`
	New      string      `json:"new,omitempty"`
	Site     *scene.Site `json:"site,omitempty"`
	// Inputs, on the last step of a trail, has a trail for each input of a computation.
	Inputs []Input `json:"inputs,omitempty"`
}

// Input is one of the values that another is computed from.
type Input struct {
	Value string `json:"value"`
	Trail []Step `json:"trail"`
}

// All yields the steps, each before those of its inputs.
func All(steps []Step) iter.Seq[*Step] {
	return func(yield func(*Step) bool) { visit(steps, yield) }
}

func visit(steps []Step, yield func(*Step) bool) bool {
	for i := range steps {
		if !yield(&steps[i]) || slices.ContainsFunc(steps[i].Inputs, func(in Input) bool { return !visit(in.Trail, yield) }) {
			return false
		}
	}
	return true
}
