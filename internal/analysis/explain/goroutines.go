package explain

import (
	"slices"
	"strings"

	"github.com/go-delve/delve/pkg/dwarf/regnum"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/linux"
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
	const stringSize, longest = 16, 64
	table, _ := rt.module.Lookup("runtime.waitReasonStrings")
	if at := stringSize * rt.field(g, "waitreason"); at < table.Size {
		at += table.Addr + rt.module.Bias
		return string(rt.Space().Peek(linux.Addr(rt.word(at)), int(min(rt.word(at+8), longest))))
	}
	return ""
}

// registers finds where a goroutine is: on its thread, or where it left one.
func (rt *goRuntime) registers(g, status uint64) (regs source.Registers) {
	stack := linux.Range{Start: linux.Addr(rt.field(g, "stack", "lo")), End: linux.Addr(rt.field(g, "stack", "hi"))}
	for _, t := range rt.Threads() {
		if status != goRunning && status != goSyscall {
			break
		}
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
	const maxListed, maxRead = 200, 1 << 16
	rt := s.goRuntime()
	if rt == nil {
		return nil
	}
	all, _ := rt.module.Lookup("runtime.allgs")
	list, count := rt.word(all.Addr+rt.module.Bias), rt.word(all.Addr+rt.module.Bias+8)
	for i := range min(count, maxRead) {
		g := rt.word(list + 8*i)
		status := rt.field(g, "atomicstatus") &^ goScanned
		if status == goDead {
			continue
		}
		regs := rt.registers(g, status)
		item := Goroutine{ID: rt.id(g), State: "is ready to run", Backtrace: s.Backtrace(s.StackOf(regs))}
		if own := item.Backtrace.Own(); own.Library || own.Module == "" {
			continue
		}
		if len(s.report.Goroutines) == maxListed {
			s.Note("Only the first %d goroutines are listed.", maxListed)
			break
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
				item.Lock = &Lock{Address: scene.Hex(word.Start), Variable: s.Variable(word, regs)}
				item.State = "waits for the mutex"
				waits = append(waits, &wait{waiter: item.ID, goroutine: true, forever: true, lock: item.Lock, lockAddr: word.Start, word: word, mask: locked})
			}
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
		s.conclude(Panic, "It panicked in %s.", b.Own().Place())
		return nil
	case b.Own().Library:
		s.conclude(Abort, "The Go runtime met a fatal error.")
	default:
		s.conclude(Abort, "The Go runtime met a fatal error, in %s.", b.Own().Place())
	}
	return s.explainWaits()
}
