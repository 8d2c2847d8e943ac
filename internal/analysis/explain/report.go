package explain

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/reprise-dev/reprise/internal/analysis/heap"
	"github.com/reprise-dev/reprise/internal/analysis/races"
	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/analysis/trail"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Cause is the kind of ending. These names are part of the --json output, so they must not change.
type Cause string

// The causes.
const (
	Success            Cause = "success"
	ExitStatus         Cause = "exit_status"
	BadAccess          Cause = "bad_access"
	BadJump            Cause = "bad_jump"
	StackOverflow      Cause = "stack_overflow"
	StackSmashed       Cause = "stack_smashed"
	Arithmetic         Cause = "arithmetic"
	IllegalInstruction Cause = "illegal_instruction"
	Assertion          Cause = "assertion"
	Exception          Cause = "exception"
	Panic              Cause = "panic"
	Abort              Cause = "abort"
	Deadlock           Cause = "deadlock"
	Signal             Cause = "signal"
	Unfinished         Cause = "unfinished"
)

// Report says why a process ended. Its strings come from the program, and may hold anything.
type Report struct {
	Pid  trace.Tid `json:"pid"`
	Argv []string  `json:"argv,omitempty"`
	// Outcome is the predicate of a sentence, such as "died of SIGSEGV".
	Outcome  string `json:"outcome"`
	ExitCode *int   `json:"exit_code,omitempty"`
	Signal   string `json:"signal,omitempty"`

	Cause   Cause  `json:"cause"`
	Summary string `json:"summary"`
	// Site is where it went wrong: the fault, the panic, or else the end.
	Site  *scene.Site `json:"site,omitempty"`
	Fault *Fault      `json:"fault,omitempty"`
	// Operands has the values that a failed assertion compared.
	Operands []session.Value `json:"operands,omitempty"`
	// Misuse is set if the ending goes back to a mistake with the heap, whose steps are in Earlier.
	Misuse heap.Misuse `json:"heap_misuse,omitempty"`
	// Trail is the history of the bad value, latest first.
	Trail []trail.Step `json:"trail,omitempty"`
	// Earlier lists other things that led to the ending, latest first.
	Earlier []trail.Step `json:"earlier,omitempty"`

	races.Chaos

	Threads    []Thread    `json:"threads,omitempty"`
	Goroutines []Goroutine `json:"goroutines,omitempty"`
	Cycles     [][]Link    `json:"cycles,omitempty"`

	// Recovered lists the last instructions whose faults the program survived.
	Recovered []Recovered `json:"recovered_faults,omitempty"`

	Output      []Line `json:"output,omitempty"`
	FailedCalls []Call `json:"failed_calls,omitempty"`
	// Notes say what could not be told, and how to get more.
	Notes []string `json:"notes,omitempty"`
}

// Fault is a signal that an instruction raised.
type Fault struct {
	Signal      string `json:"signal"`
	Instruction string `json:"instruction,omitempty"`
	Address     string `json:"address,omitempty"`
}

// Recovered is the last fault of one instruction.
type Recovered struct {
	Signal  string `json:"signal"`
	Address string `json:"address"`
	// Event is what ExplainFault takes, and Count is the number of the instruction's faults.
	Event    trace.Seq         `json:"event"`
	Count    int               `json:"count"`
	Tid      trace.Tid         `json:"tid"`
	Position timeline.Position `json:"position"`
	Frame    scene.Frame       `json:"frame"`
}

// Thread says what a thread was doing at the end.
type Thread struct {
	scene.Site
	// State is the predicate of a sentence, such as "waits for thread 7 to end".
	State string `json:"state"`
	Call  string `json:"call,omitempty"`
	Lock  *Lock  `json:"lock,omitempty"`
	// Joins is the thread whose end it waits for.
	Joins trace.Tid `json:"joins,omitempty"`
	// Ahead, for a thread that was running, is where it gets to when it is run on from its position.
	Ahead scene.Backtrace `json:"ahead,omitempty"`
	// SameAs is an earlier thread with the same state and backtrace.
	SameAs trace.Tid `json:"same_as,omitempty"`
}

// Goroutine says what a goroutine was doing at the end.
type Goroutine struct {
	ID        uint64          `json:"id"`
	State     string          `json:"state"`
	Lock      *Lock           `json:"lock,omitempty"`
	Backtrace scene.Backtrace `json:"backtrace,omitempty"`
	// SameAs is an earlier goroutine with the same state and backtrace.
	SameAs uint64 `json:"same_as,omitempty"`
}

// Group is some threads or goroutines that are alike, with a heading that says what they do.
type Group[T any] struct {
	First   *T
	Heading string
}

// ThreadGroups puts the threads that are alike together.
func (r *Report) ThreadGroups() []Group[Thread] {
	return group(r.Threads, "Thread", func(t *Thread) (uint64, uint64, string) { return uint64(t.Tid), uint64(t.SameAs), t.State })
}

// GoroutineGroups puts the goroutines that are alike together.
func (r *Report) GoroutineGroups() []Group[Goroutine] {
	return group(r.Goroutines, "Goroutine", func(g *Goroutine) (uint64, uint64, string) { return g.ID, g.SameAs, g.State })
}

func group[T any](all []T, noun string, describe func(*T) (id, sameAs uint64, state string)) (groups []Group[T]) {
	const mostNamed = 4
	members := map[uint64][]string{}
	for i := range all {
		id, sameAs, _ := describe(&all[i])
		members[cmp.Or(sameAs, id)] = append(members[cmp.Or(sameAs, id)], fmt.Sprint(id))
	}
	for i := range all {
		id, _, state := describe(&all[i])
		switch ids := members[id]; {
		case len(ids) == 1:
			groups = append(groups, Group[T]{&all[i], fmt.Sprintf("%s %d %s", noun, id, state)})
		case len(ids) > 1:
			n := len(ids)
			if n > mostNamed {
				ids = append(ids[:mostNamed-1], fmt.Sprint(n-mostNamed+1, " more"))
			}
			groups = append(groups, Group[T]{&all[i], fmt.Sprintf("Each of %d %ss (%s) %s", n, strings.ToLower(noun), scene.List(ids), state)})
		}
	}
	return groups
}

// Lock is a lock that is waited for.
type Lock struct {
	Address  string `json:"address"`
	Variable string `json:"variable,omitempty"`
	// Holder is a thread's id, or for a goroutine's lock a goroutine's. It is 0 if unknown.
	Holder uint64      `json:"holder,omitempty"`
	Taken  *scene.Site `json:"taken,omitempty"`
}

// Link is a part of a cycle: Waiter waits for the next link's, through a lock or else to see it end.
type Link struct {
	Waiter    uint64 `json:"waiter"`
	Goroutine bool   `json:"goroutine,omitempty"`
	Lock      string `json:"lock,omitempty"`
}

// Line is a line of output, with the position just after the write that began it.
type Line struct {
	FD       int               `json:"fd"`
	Text     string            `json:"text"`
	Position timeline.Position `json:"position"`
}

// Call is a system call that failed.
type Call struct {
	Tid      trace.Tid         `json:"tid"`
	Text     string            `json:"text"`
	Position timeline.Position `json:"position"`
}
