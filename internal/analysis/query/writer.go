package query

import (
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/pattern"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/symbols/expr"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Cause says what made a write.
type Cause string

// The causes.
const (
	ByInstruction Cause = "instruction"
	BySyscall     Cause = "syscall"
	ByProcess     Cause = "process" // another, which shares the memory
	ByKernel      Cause = "kernel"  // as for a signal's frame, or at the end of a thread
)

// Write is one write to a target. The field names here are a promise to scripts.
type Write struct {
	session.Result
	// Place is where the thread wrote or made the call. If that is in a library,
	// Caller is the nearest place in the program's own code. Either may be nil.
	*source.Place
	Caller  *source.Place `json:"caller,omitempty"`
	Cause   Cause         `json:"by"`
	Syscall string        `json:"syscall,omitempty"`
	Address string        `json:"address"`
	// Expr names the part of the target that changed.
	Expr string `json:"expr"`
	expr.Change
}

// operand matches an expression that a field or an index can follow as it is.
var operand = pattern.Lazy(`^[\pL_](?:[\pL\w.:]|->|\[\w*\])*$`)

func (w *watcher) describe(o *expr.Object, write timeline.Write) *Write {
	out := &Write{Result: session.Result{Position: write.Position, Pid: w.Process().Pid, Tid: write.Tid},
		Change: o.Change(w.Space(), write.Old, write.New), Address: o.Start.String(), Expr: w.Expr.Text, Cause: ByKernel}
	if out.Part != "" && !operand().MatchString(out.Expr) {
		out.Expr = "(" + out.Expr + ")"
	}
	out.Expr += out.Part
	t := w.Thread(write.Tid)
	switch {
	case write.Event == 0:
		out.Cause = ByInstruction
	case write.Kind == trace.KindMemory:
		out.Cause = ByProcess
	case write.Call != nil:
		out.Cause, out.Syscall = BySyscall, linux.CallName(uint64(write.Call.Nr))
	}
	if t == nil || out.Cause == ByKernel || out.Cause == ByProcess {
		return out
	}
	frames := w.framesOfWrite(t, o.Range)
	if len(frames) == 0 {
		return out
	}
	out.Place = &frames[0].Place
	if w.backtrace {
		out.Backtrace = frames
	}
	if i := slices.IndexFunc(frames, w.isOwn); i > 0 {
		out.Caller = &frames[i].Place
	}
	return out
}

// framesOfWrite returns the backtrace of the instruction that t has just run, as far as it is needed.
func (w *watcher) framesOfWrite(t *replay.Thread, written linux.Range) (frames []source.Frame) {
	// A call's write, of its return address, leaves the thread in the next function.
	callee, _ := w.Program().SymbolAt(t.Regs.PC())
	skip := callee.Addr == t.Regs.Rip && written.Overlaps(linux.Span(linux.Addr(t.Regs.Rsp), w.Space().Arch.Word()))
	for a := range w.Program().Activations(w.Space(), source.RegistersOf(&t.Regs)) {
		if skip {
			skip = false
			continue
		}
		if len(frames) == 0 {
			a.At = a.Regs.PC() - 1
		}
		frames = append(frames, w.Program().Frames(a)...)
		if len(frames) >= maxFrames || !w.backtrace && slices.ContainsFunc(frames, w.isOwn) {
			break
		}
	}
	return frames
}

// isOwn guesses whether a frame is in the user's code, rather than the system's or a language's library.
func (w *watcher) isOwn(f source.Frame) bool {
	if f.Module == nil || f.Module.File != w.Modules[0].File && !w.Catalog.Of(f.Module.File).HasOwn() {
		return false
	}
	if pkg, _, _ := strings.Cut(f.Function, "."); f.Module.IsGo() && pkg != "main" && (strings.Contains(f.File, "/src/"+pkg+"/") || strings.HasPrefix(f.File, pkg+"/")) {
		return false
	}
	return !slices.ContainsFunc([]string{"/usr/include/", "/usr/lib/", "/rustc/"}, func(dir string) bool { return strings.HasPrefix(f.File, dir) }) &&
		!strings.Contains(f.File, "/rustlib/src/") && (f.Line != 0 || len(f.Module.Units()) == 0)
}
