package explain

import (
	"fmt"
	"slices"
	"strings"

	"github.com/go-delve/delve/pkg/dwarf/regnum"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/x86/insn"
)

// Values of a goroutine's status, from runtime/runtime2.go.
const (
	goRunning = 2
	goSyscall = 3
	goWaiting = 4
	goDead    = 6
	goScanned = 0x1000
)

// goRuntime reads the Go runtime's data by the layout that its debug information gives.
type goRuntime struct {
	*explainer
	module *source.Module
	g      *debuginfo.Type
}

// goRuntime returns nil for a program that is not Go's, or has no debug information.
func (s *explainer) goRuntime() *goRuntime {
	for _, m := range s.Program().Modules {
		var g *debuginfo.Type
		if m.IsGo() {
			m.Try(func() { g = s.Catalog.Of(m.File).TypeNamed("runtime.g") })
		}
		if g != nil {
			return &goRuntime{s, m, g}
		}
	}
	return nil
}

// field reads a field of a goroutine, through pointers, or gives 0.
func (rt *goRuntime) field(g uint64, path ...string) (value uint64) {
	const maxDepth = 8
	rt.module.Try(func() {
		addr, t := g, rt.g
		for range maxDepth {
			if t.Kind != debuginfo.Struct {
				value, _ = insn.Mem(addr, uint64(t.Size)).Load(rt.Space())
				if len(path) == 0 || value == 0 {
					break
				}
				addr, t, value = value, t.Elem(), 0
			}
			// A wrapper such as atomic.Uint32 has the value last.
			i := len(t.Fields) - 1
			if len(path) > 0 {
				i, path = slices.IndexFunc(t.Fields, func(f debuginfo.Field) bool { return f.Name == path[0] }), path[1:]
			}
			if i < 0 {
				break
			}
			addr, t = addr+uint64(t.Fields[i].Offset), t.Fields[i].Type
		}
	})
	return value
}

func (rt *goRuntime) word(addr uint64) uint64 {
	value, _ := source.Word(rt.Space(), linux.Addr(addr))
	return value
}

func (rt *goRuntime) id(g uint64) uint64 {
	if rt == nil {
		return 0
	}
	return rt.field(g, "goid")
}

func (rt *goRuntime) waitReason(g uint64) string {
	const longest = 64
	stringSize := 2 * rt.Word()
	table, _ := rt.module.Lookup("runtime.waitReasonStrings")
	if at := stringSize * rt.field(g, "waitreason"); at < table.Size {
		at += table.Addr + rt.module.Bias
		return string(rt.Space().Peek(linux.Addr(rt.word(at)), int(min(rt.word(at+rt.Word()), longest))))
	}
	return ""
}

// registers finds where a goroutine is: on its thread, or where it left one.
func (rt *goRuntime) registers(g, status uint64) (regs source.Registers) {
	stack := linux.Range{Start: linux.Addr(rt.field(g, "stack", "lo")), End: linux.Addr(rt.field(g, "stack", "hi"))}
	var threads []*replay.Thread
	if status == goRunning || status == goSyscall {
		threads = rt.Threads()
	}
	for _, t := range threads {
		for _, call := range rt.StackOf(source.RegistersOf(&t.Regs)).Calls {
			if stack.Contains(call.Regs.SP()) {
				return call.Regs
			}
		}
	}
	regs.Set(regnum.AMD64_Rip, rt.field(g, "sched", "pc"))
	regs.Set(regnum.AMD64_Rsp, rt.field(g, "sched", "sp"))
	regs.Set(regnum.AMD64_Rbp, rt.field(g, "sched", "bp"))
	return regs
}

// listGoroutines reports those that run the program's own code, and returns their waits for mutexes.
func (s *explainer) listGoroutines() (waits []*wait) {
	// Beyond maxListed, a goroutine that is like an earlier one has no backtrace of its own.
	const maxListed, maxRead = 200, 1 << 20
	rt := s.goRuntime()
	if rt == nil {
		return nil
	}
	all, _ := rt.module.Lookup("runtime.allgs")
	list, count := rt.word(all.Addr+rt.module.Bias), rt.word(all.Addr+rt.module.Bias+s.Word())
	if count > maxRead {
		s.Note("Only the first %d goroutines are listed.", maxRead)
	}
	backtraces, firsts, names := map[string]scene.Backtrace{}, map[string]uint64{}, map[uint64]string{}
	for i := range min(count, maxRead) {
		g := rt.word(list + s.Word()*i)
		status := rt.field(g, "atomicstatus") &^ goScanned
		if status == goDead {
			continue
		}
		regs := rt.registers(g, status)
		stack := s.StackOf(regs)
		key := stack.Key()
		if backtraces[key] == nil {
			backtraces[key] = s.Backtrace(stack)
		}
		item := Goroutine{ID: rt.id(g), State: "is ready to run", Backtrace: backtraces[key]}
		if own := item.Backtrace.Own(); own.Library || own.Module == "" {
			continue
		}
		switch status {
		case goRunning:
			item.State = "is running"
		case goSyscall:
			item.State = "is in a system call"
		case goWaiting:
			reason := rt.waitReason(g)
			item.State = "waits in " + reason
			// A goroutine that waits for a semaphore has its address, and a mutex has its state just before that.
			if sema := rt.field(g, "waiting", "elem"); sema != 0 && reason == "sync.Mutex.Lock" {
				const locked = 1
				word := insn.Mem(sema-4, 4)
				if _, ok := names[word.Start]; !ok {
					names[word.Start] = s.Variable(word, regs)
				}
				item.Lock = &Lock{Address: scene.Hex(word.Start), Variable: names[word.Start]}
				key += item.Lock.Address
				item.State = "waits for the mutex"
				waits = append(waits, &wait{waiter: item.ID, goroutine: true, forever: true, lock: item.Lock, lockAddr: word.Start, word: word, mask: locked})
			}
		}
		key += item.State
		item.SameAs = firsts[key]
		if item.SameAs == 0 {
			firsts[key] = item.ID
		} else if len(s.report.Goroutines) >= maxListed {
			item.Backtrace = nil
		}
		s.report.Goroutines = append(s.report.Goroutines, item)
	}
	return waits
}

// explainGo explains an ending that the Go runtime brought about.
func (s *explainer) explainGo() error {
	b := s.report.Site.Backtrace
	switch {
	case b.Has("runtime.checkdead"):
		s.conclude(Deadlock, "The Go runtime found that every goroutine was asleep.")
	case slices.ContainsFunc(b, func(f scene.Frame) bool { return strings.HasPrefix(f.Function, "testing.(*M).startAlarm") }):
		s.conclude(Panic, "A test timed out.")
	case b.Has("runtime.sighandler"):
		s.conclude(Signal, "The Go runtime ended it, on %s.", linux.SignalName(int(s.history.signals[s.Stop.Tid])))
	case b.Has("runtime.newstack") && b.Has("runtime.throw"):
		s.conclude(StackOverflow, "A goroutine's stack overflowed.")
	case b.Has("runtime.fatalpanic"):
		first, _ := firstGoPanic(b)
		s.conclude(Panic, "It panicked in %s%s", first.Own().Place(), saying(s.output.message(goPanicked())))
		if first.Own() != b.Own() {
			s.report.Summary += fmt.Sprintf(" It panicked again in %s.", b.Own().Place())
		}
		return nil
	case b.Own().Library:
		s.conclude(Abort, "The Go runtime met a fatal error%s", saying(s.output.message(goFatalError())))
	default:
		s.conclude(Abort, "The Go runtime met a fatal error, in %s%s", b.Own().Place(), saying(s.output.message(goFatalError())))
	}
	return s.explainWaits()
}

// firstGoPanic returns the frames of the earliest panic in progress, or else all. Deferred calls run on top of them.
func firstGoPanic(b scene.Backtrace) (scene.Backtrace, bool) {
	for i, f := range slices.Backward(b) {
		if f.Function == "runtime.gopanic" && !b[i:].Own().Library {
			return b[i:], true
		}
	}
	return b, false
}

// leadWithGoPanic puts a panic before the fault that one of its deferred calls has had.
func (s *explainer) leadWithGoPanic() {
	if r := s.report; r.Site != nil && r.Summary != "" {
		if first, ok := firstGoPanic(r.Site.Backtrace); ok {
			r.Summary = fmt.Sprintf("It panicked in %s%s A deferred call then failed too. %s", first.Own().Place(), saying(s.output.message(goPanicked())), r.Summary)
		}
	}
}
