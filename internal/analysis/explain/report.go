package explain

import (
	"cmp"
	"fmt"
	"path"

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
	Site  *Site  `json:"site,omitempty"`
	Fault *Fault `json:"fault,omitempty"`
	// Trail is the history of the bad value, latest first.
	Trail []Step `json:"trail,omitempty"`
	// Earlier lists other things that led to the ending, latest first.
	Earlier []Step `json:"earlier,omitempty"`

	Threads    []Thread    `json:"threads,omitempty"`
	Goroutines []Goroutine `json:"goroutines,omitempty"`
	Cycles     [][]Link    `json:"cycles,omitempty"`

	Output      []Line `json:"output,omitempty"`
	FailedCalls []Call `json:"failed_calls,omitempty"`
	// Notes say what could not be told, and how to get more.
	Notes []string `json:"notes,omitempty"`
}

// Site is a thread at one point of the run.
type Site struct {
	Tid       trace.Tid         `json:"tid"`
	Position  timeline.Position `json:"position"`
	Backtrace Backtrace         `json:"backtrace"`
}

// Backtrace lists frames, innermost first. A very deep one lacks its middle, as Depth shows.
type Backtrace []Frame

// Frame is a line of a backtrace.
type Frame struct {
	Depth    int    `json:"depth"`
	PC       string `json:"pc"`
	Function string `json:"function,omitempty"`
	File     string `json:"file,omitempty"`
	Line     int    `json:"line,omitempty"`
	// Text is the source line, if the file is still as it was.
	Text   string `json:"text,omitempty"`
	Module string `json:"module,omitempty"`
	// Offset is the address within the module's file, as addr2line takes it.
	Offset  string `json:"offset,omitempty"`
	Inlined bool   `json:"inlined,omitempty"`
	// Library is set for the system's libraries, and for the language's runtime and standard library.
	Library bool `json:"library,omitempty"`
	// Lost, on the last frame, says why its caller is unknown.
	Lost string `json:"lost,omitempty"`
}

// Fault is a signal that an instruction raised.
type Fault struct {
	Signal      string `json:"signal"`
	Instruction string `json:"instruction,omitempty"`
	Address     string `json:"address,omitempty"`
}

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
)

// Step is something that happened before the end.
type Step struct {
	Kind    StepKind `json:"kind"`
	Summary string   `json:"summary"`
	// Blamed marks the one step, if any, that made the value bad. docs/explain.md gives the rule.
	Blamed   bool   `json:"blamed,omitempty"`
	Address  string `json:"address,omitempty"`
	Variable string `json:"variable,omitempty"`
	Old      string `json:"old,omitempty"`
	New      string `json:"new,omitempty"`
	Site     *Site  `json:"site,omitempty"`
}

// Thread says what a thread was doing at the end.
type Thread struct {
	Site
	// State is the predicate of a sentence, such as "waits for thread 7 to end".
	State string `json:"state"`
	Call  string `json:"call,omitempty"`
	Lock  *Lock  `json:"lock,omitempty"`
	// Joins is the thread whose end it waits for.
	Joins trace.Tid `json:"joins,omitempty"`
	// Ahead, for a thread that was running, is where it gets to when it is run on from its position.
	Ahead Backtrace `json:"ahead,omitempty"`
}

// Goroutine says what a goroutine was doing at the end.
type Goroutine struct {
	ID        uint64    `json:"id"`
	State     string    `json:"state"`
	Lock      *Lock     `json:"lock,omitempty"`
	Backtrace Backtrace `json:"backtrace,omitempty"`
}

// Lock is a lock that is waited for.
type Lock struct {
	Address  string `json:"address"`
	Variable string `json:"variable,omitempty"`
	// Holder is a thread's id, or for a goroutine's lock a goroutine's. It is 0 if unknown.
	Holder uint64 `json:"holder,omitempty"`
	Taken  *Site  `json:"taken,omitempty"`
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

// Place gives as much as is known of where the frame is, with the file's last name only.
func (f Frame) Place() string {
	switch {
	case f.Line != 0:
		return fmt.Sprintf("%s at %s:%d", cmp.Or(f.Function, f.PC), path.Base(f.File), f.Line)
	case f.Module == "":
		return f.PC
	case f.Function != "":
		return fmt.Sprintf("%s (%s+%s)", f.Function, path.Base(f.Module), f.Offset)
	}
	return path.Base(f.Module) + "+" + f.Offset
}

// Own returns the innermost frame of the program's own code, or else the innermost.
func (b Backtrace) Own() Frame {
	for _, f := range b {
		if !f.Library && f.Module != "" {
			return f
		}
	}
	if len(b) == 0 {
		return Frame{}
	}
	return b[0]
}

// Name is the function's, or else says where its code is.
func (f Frame) Name() string { return cmp.Or(f.Function, f.Place()) }
