package trail

import (
	"path"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/x86/bytecode"
	"github.com/reprise-dev/reprise/internal/x86/insn"
)

// replaced returns what c held before the store that is about to run. If that is the last of
// several, it looks before them all: a loop may write a byte at a time, and memcpy may write some bytes twice.
func (f *follower) replaced(c insn.Loc, partial bool) (old uint64, err error) {
	old, _ = f.Inst().Read(c)
	call := f.Innermost()
	frames := f.Program().Frames(call)
	inLibrary := f.IsLibraryFrame(frames[len(frames)-1])
	if c.Size != f.Word() || !partial && (f.Program().Accessible(old) || !inLibrary) {
		return old, nil
	}
	stops, ok := f.changesSince(call, c)
	if !ok {
		return old, nil
	}
	return old, f.LookAround(func() error {
		for range c.Size {
			stop, ok, err := f.ReverseContinue(stops)
			if !ok || err != nil || stop.Reason != timeline.AtWatchpoint {
				return err
			}
			st := f.Inst()
			e, _ := st.EffectOn(c)
			if e.To.Covers(c) && f.Program().Accessible(old) {
				break // This store wrote the valid pointer.
			}
			if before, _ := st.Read(c); f.Program().Accessible(before) {
				old = before
			}
		}
		return nil
	})
}

// changesSince stops at each change of c, and at the start of a call.
func (f *follower) changesSince(call source.Activation, c insn.Loc) (timeline.Stops, bool) {
	entry, ok := f.BreakIn(f.Program().Entry(call.At), call.CFA)
	return timeline.Stops{Breakpoints: []timeline.Breakpoint{entry}, Watchpoints: []timeline.Watchpoint{{Range: c.Span()}}}, ok
}

// isReturnAddress reports whether c holds the return address of a frame of the current thread.
func (f *follower) isReturnAddress(c insn.Loc) bool {
	return slices.ContainsFunc(f.Stack().Calls, func(call source.Activation) bool { return c.Start == uint64(f.ReturnSlot(call)) })
}

// inUse reports whether the pointer that the current store replaces still mattered. A new
// frame or a new allocation starts out with whatever pointers were left there.
func (f *follower) inUse(c insn.Loc, old uint64) (bool, error) {
	const redZone = 128
	calls, at := f.Stack().Calls, linux.Addr(c.Start)
	i := slices.IndexFunc(calls, func(call source.Activation) bool { return calls[0].Regs.SP() <= at+redZone && at < call.CFA })
	var stops timeline.Stops
	var ok bool
	if i >= 0 {
		stops, ok = f.changesSince(calls[i], c)
	} else if f.corruptedAt >= 0 && f.Program().ModuleAt(at) == nil { // This search can be long, so it is made only to choose between two stores.
		stops, ok = f.changesSinceFree(c)
	}
	used := true
	if !ok {
		return used, nil
	}
	err := f.LookAround(func() error {
		for range maxSteps {
			stored, _ := f.Inst().Read(c)
			stop, ok, err := f.ReverseContinue(stops)
			used = ok && stop.Reason == timeline.AtWatchpoint && !f.Backtrace(f.Stack()).Has("malloc", "calloc", "free")
			if !used || stored == old || err != nil {
				return err
			}
		}
		return nil
	})
	return used, err
}

// changesSinceFree stops at each change of c, and where glibc frees the block that holds it.
func (f *follower) changesSinceFree(c insn.Loc) (timeline.Stops, bool) {
	block, word := bytecode.Argument(f.Arch(), 0), int64(f.Word())
	size := block.Plus(-word).Word(f.Arch()) // with some flags
	holds := bytecode.Constant(c.Start).With(bytecode.Sub, block).With(bytecode.LessUnsigned, size.Plus(1-2*word))
	for _, m := range f.Program().Modules {
		if free, ok := f.Function(m, "free"); ok && strings.HasPrefix(path.Base(m.Name), "libc.so.6") {
			return timeline.Stops{Breakpoints: []timeline.Breakpoint{scene.BreakWhen(free, block, holds)}, Watchpoints: []timeline.Watchpoint{{Range: c.Span()}}}, true
		}
	}
	return timeline.Stops{}, false
}
