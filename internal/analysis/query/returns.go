package query

import (
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// returns waits for calls to return. It watches the callers' code, since a function that ends in a tail call has no return of its own.
type returns struct {
	*session.Sweep
	// waiting has several calls for a frame if one has ended in a tail call of the next.
	waiting map[frameID][]awaited
	traps   []session.Trap
	watched map[linux.Addr]bool
	space   trace.SpaceID
	// begun counts the calls that were waited for, and ended those that returned.
	begun, ended int
}

// frameID names a call by the stack pointer before it. A goroutine's stack moves, so there that counts from the stack's top.
type frameID struct{ g, sp uint64 }

type awaited struct {
	to       linux.Addr
	returned func(*replay.Thread, timeline.Position) error
}

// goStack returns the top of a goroutine's stack. It tells Go's code, which runs on that stack, from C's in the same file.
func goStack(s *session.Sweep, t *replay.Thread) (top uint64, ok bool) {
	if m := s.Program().ModuleAt(t.Regs.PC()); m == nil || !m.IsGo() {
		return 0, false
	}
	g := source.Goroutine(s.Space(), &t.Regs)
	low, _ := source.Word(s.Space(), linux.Addr(g))
	top, _ = source.Word(s.Space(), goStackTop(s.Space().Arch, g).Start)
	return top, low <= t.Regs.Rsp && t.Regs.Rsp < top
}

// callerOf finds the stack pointer before a thread's innermost call, and the return address. Each is 0 if it is not known.
func callerOf(s *session.Sweep, t *replay.Thread) (cfa, to linux.Addr) {
	for a := range s.Program().Activations(s.Space(), source.RegistersOf(&t.Regs)) {
		if cfa != 0 {
			return cfa, a.Regs.PC()
		}
		cfa = a.CFA
	}
	return cfa, 0
}

func (rs *returns) frame(t *replay.Thread, sp uint64) frameID {
	if top, ok := goStack(rs.Sweep, t); ok {
		return frameID{source.Goroutine(rs.Space(), &t.Regs), top - sp}
	}
	return frameID{sp: sp}
}

// await has returned called when the thread's innermost call returns.
func (rs *returns) await(t *replay.Thread, returned func(*replay.Thread, timeline.Position) error) {
	rs.begun++
	cfa, to := callerOf(rs.Sweep, t)
	if to == 0 {
		return
	}
	id := rs.frame(t, uint64(cfa))
	others := slices.DeleteFunc(rs.waiting[id], func(a awaited) bool { return a.to != to })
	rs.waiting[id] = append(others, awaited{to, returned})
	if rs.watched[to] {
		return
	}
	rs.watched[to] = true
	rs.traps = slices.Insert(slices.Clone(rs.traps), 0, session.Trap{Addr: to, Visited: rs.arrived})
	// An exception, a panic or a longjmp ends a call with no return. The next call from there must not be taken for it.
	if call, ok := rs.callBefore(to); ok {
		rs.traps = append(rs.traps, session.Trap{Addr: call, Visited: func(t *replay.Thread, _ timeline.Position) error {
			delete(rs.waiting, rs.frame(t, t.Regs.Rsp))
			return nil
		}})
	}
	rs.SetTraps(rs, rs.traps)
}

func (rs *returns) callBefore(to linux.Addr) (linux.Addr, bool) {
	if function, ok := rs.Program().Extent(to - 1); ok {
		m := rs.Program().ModuleAt(to - 1)
		for addr, code := range m.Instructions(uint64(function.Start)-m.Bias, uint64(to)-m.Bias) {
			if inst, _ := patch.In(m.Arch()).Decode(code); addr+m.Bias+uint64(len(code)) == uint64(to) {
				return linux.Addr(addr + m.Bias), inst.Kind == patch.Call || inst.Kind == patch.CallIndirect
			}
		}
	}
	return 0, false
}

// poppedResult is the stack pointer before a call that has just returned a struct. A 32-bit function takes that struct's address off the stack.
func poppedResult(t *replay.Thread) uint64 {
	if t.Regs.Arch() == linux.I386 {
		return t.Regs.Rsp - 4
	}
	return t.Regs.Rsp
}

func (rs *returns) arrived(t *replay.Thread, at timeline.Position) error {
	id := rs.frame(t, t.Regs.Rsp)
	if calls := rs.waiting[id]; id.g == 0 && (len(calls) == 0 || calls[0].to != t.Regs.PC()) {
		id.sp = poppedResult(t)
	}
	calls := rs.waiting[id]
	if len(calls) == 0 || calls[0].to != t.Regs.PC() {
		return nil
	}
	delete(rs.waiting, id)
	// A handler of an exception may jump here, but its own calls have then overwritten the return address.
	if popped, _ := source.Word(rs.Space(), linux.Addr(id.sp-rs.Space().Arch.Word())); popped != t.Regs.Rip && id.g == 0 {
		return nil
	}
	for _, call := range slices.Backward(calls) {
		rs.ended++
		if err := call.returned(t, at); err != nil {
			return err
		}
	}
	return nil
}

// update drops the traps whose code is gone.
func (rs *returns) update() {
	if space := rs.Space().ID; rs.waiting == nil || space != rs.space {
		rs.space, rs.waiting, rs.watched, rs.traps = space, map[frameID][]awaited{}, map[linux.Addr]bool{}, nil
	}
	rs.traps = slices.DeleteFunc(slices.Clone(rs.traps), func(t session.Trap) bool {
		gone := !rs.Program().Executable(t.Addr)
		if gone {
			delete(rs.watched, t.Addr)
		}
		return gone
	})
	rs.SetTraps(rs, rs.traps)
}
