package heap

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/analysis/trail"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/x86/insn"
)

// Refusal is what was found out about a call of the allocator that ended the program.
type Refusal struct {
	Function string
	// Finding is nil if reprise cannot tell what was wrong.
	Finding *Finding
	// Trail is that of the pointer, if it should not have been freed.
	Trail trail.Trail
}

// ExplainRefusal looks for what has corrupted the heap, if the current thread is in a call of
// the allocator. Otherwise it returns nil and does not move. After an error, what it returns is still true.
func ExplainRefusal(s *scene.Scene) (*Refusal, error) {
	a, err := newAudit(s)
	if err != nil {
		return nil, err
	}
	defer a.close()
	inProgress := a.callInProgress()
	if inProgress == nil {
		return nil, nil
	}
	fn, err := a.reverseToEntry(inProgress)
	if fn == nil {
		return nil, err
	}
	r := &Refusal{Function: fn.name}
	return r, a.explain(r, fn)
}

func (a *audit) reverseToEntry(inProgress *source.Activation) (*function, error) {
	var stops timeline.Stops
	functions := map[linux.Addr]*function{}
	for _, t := range a.allocator.taps {
		if t.function != nil {
			functions[t.addr], stops.Breakpoints = t.function, append(stops.Breakpoints, scene.BreakIf(t.addr, insn.RSP, uint64(a.ReturnSlot(*inProgress))))
		}
	}
	if _, ok, err := a.ReverseContinue(stops); !ok || err != nil {
		return nil, err
	}
	return functions[a.Regs().PC()], nil
}

func (a *audit) explain(r *Refusal, fn *function) (err error) {
	entry := access{tid: a.Stop.Tid}
	entry.mark, err = a.Mark()
	if err != nil {
		return err
	}
	defer entry.mark.Release()
	var pointer linux.Addr
	if fn.frees != 0 {
		pointer = a.Argument(0)
	}
	notHeap := outsideHeap(a.Scene, pointer)
	reads, err := a.readsOfCall()
	if err != nil {
		return err
	}
	addresses := []linux.Addr{pointer}
	for _, c := range reads {
		addresses = append(addresses, linux.Addr(c.Start))
	}
	if err := cmp.Or(a.learn(addresses...), a.goTo(entry)); err != nil || a.lives == nil {
		return err
	}
	if pointer != 0 {
		r.Finding, err = a.checkFree(pointer, notHeap)
	}
	switch {
	case err != nil, r.Finding != nil && r.Finding.Misuse == DoubleFree:
		return err
	case r.Finding != nil:
		return a.followPointer(r, entry)
	}
	r.Finding, err = a.findCorruption(entry, reads)
	// The allocator may have carried the damage along, as when it splits a block or takes one from a list.
	const mostFollowed = 3
	for _, c := range reads[:min(len(reads), mostFollowed)] {
		if r.Finding == nil && err == nil {
			r.Finding, err = a.findCarried(entry, c)
		}
	}
	return err
}

// followPointer adds the history of a pointer that should not have been freed.
func (a *audit) followPointer(r *Refusal, entry access) error {
	if err := a.goTo(entry); err != nil {
		return err
	}
	t, found, err := a.follow(trail.Options{}, func(o trail.Options) (trail.Trail, error) { return trail.Follow(a.Scene, a.Inst().Argument(0), o) })
	r.Trail, r.Finding = t, cmp.Or(found, r.Finding)
	return err
}

// findCarried judges the store from which the allocator has derived a word.
func (a *audit) findCarried(entry access, word insn.Loc) (*Finding, error) {
	if err := a.goTo(entry); err != nil {
		return nil, err
	}
	written, err := trail.ToOutsider(a.Scene, word, func() bool { return a.callInProgress() != nil })
	if written.Bank == insn.Nowhere {
		return nil, err
	}
	first := len(a.accesses)
	if err := a.accessed(trail.Access{Loc: written, Writes: true}); err != nil {
		return nil, err
	}
	return a.verdictFrom(first)
}

// checkFree returns nil if the pointer that the thread is about to free is a live block's, or may be.
func (a *audit) checkFree(pointer linux.Addr, notHeap string) (*Finding, error) {
	whole := a.listener.cues[0].After <= a.Space().First && !a.Space().Forked && a.listener.unseen == 0
	now, _, err := a.now()
	if err != nil {
		return nil, err
	}
	block := a.at(pointer, now)
	if exact := a.last(now, func(l *life) bool { return l.Start == pointer }); exact != nil && exact.freedBy(now) {
		sites, err := a.listener.sites(exact.allocated, exact.freed)
		if err != nil {
			return nil, err
		}
		return &Finding{DoubleFree, "That is a double free.", []trail.Step{release(exact, sites), allocation(exact, sites)}}, nil
	}
	switch {
	case block != nil && block.Start == pointer, block == nil && notHeap == "" && !whole:
		return nil, nil
	case block == nil:
		return &Finding{Misuse: InvalidFree, Summary: fmt.Sprintf("It was given %v, which is %s.", pointer, cmp.Or(notHeap, "in no block that it had allocated"))}, nil
	}
	sites, err := a.listener.sites(block.allocated)
	if err != nil {
		return nil, err
	}
	return &Finding{InvalidFree, fmt.Sprintf("It was given %v, which is %s.", pointer, relation(pointer, block)), []trail.Step{allocation(block, sites)}}, nil
}

// readsOfCall steps a copy of the thread up to its first system call or fault. It lists what that last read of the heap, latest first.
func (a *audit) readsOfCall() (reads []insn.Loc, err error) {
	const mostSteps, mostReads = 100000, 12
	d, err := a.Divert()
	if err != nil {
		return nil, err
	}
	defer d.Close()
	top := a.Regs().Rsp
	for range mostSteps {
		st := scene.InstOf(d.Space(), a.Stop.Tid)
		if st.IsSyscall() || st.Regs.Rsp > top {
			break
		}
		for _, operand := range st.Accesses() {
			c, inFrame := operand.Loc, st.Regs.Rsp <= operand.Start+128 && operand.Start <= top
			if st.Reads(operand) && c.Size <= 8 && operand.Segment == 0 && !inFrame && a.Program().Accessible(c.Start) && outsideHeap(a.Scene, linux.Addr(c.Start)) == "" {
				reads = append(slices.DeleteFunc(reads[max(len(reads)-mostReads, 0):], c.Covers), c)
			}
		}
		if stop, err := d.Run(a.Stop.Tid, true, nil); err != nil {
			return nil, err
		} else if stop.Reason != timeline.Stepped {
			break
		}
	}
	slices.Reverse(reads)
	return reads, nil
}

// findCorruption looks for the last store by the program to each of the words that the allocator has read.
func (a *audit) findCorruption(entry access, reads []insn.Loc) (*Finding, error) {
	for len(reads) > 0 {
		var stops timeline.Stops
		for ; len(reads) > 0; reads = reads[1:] {
			more := timeline.Stops{Watchpoints: append(slices.Clip(stops.Watchpoints), timeline.Watchpoint{Range: reads[0].Span(), Writes: true})}
			if !more.Fits() && len(stops.Watchpoints) > 0 {
				break
			}
			stops = more
		}
		if err := a.goTo(entry); err != nil {
			return nil, err
		}
		if finding, err := a.judgeStores(stops); finding != nil || err != nil {
			return finding, err
		}
	}
	return nil, nil
}

func (a *audit) judgeStores(stops timeline.Stops) (*Finding, error) {
	// The allocator may change a flag in a word that is corrupt already, so the search goes on past a few of its stores.
	const patience = 3
	byAllocator := map[timeline.Watchpoint]int{}
	for {
		stop, ok, err := a.ReverseContinue(stops)
		if !ok || err != nil {
			return nil, err
		}
		c, first := insn.Mem(uint64(stop.Watchpoint.Start), stop.Watchpoint.Len()), len(a.accesses)
		if e, ok := a.Inst().EffectOn(c); ok {
			c = c.Within(e.To)
		}
		if a.callInProgress() != nil {
			if byAllocator[stop.Watchpoint]++; byAllocator[stop.Watchpoint] < patience {
				continue
			}
		} else if err := a.accessed(trail.Access{Loc: c, Writes: true}); err != nil {
			return nil, err
		}
		stops.Watchpoints = slices.DeleteFunc(slices.Clone(stops.Watchpoints), func(w timeline.Watchpoint) bool { return w == stop.Watchpoint })
		if len(a.accesses) > first {
			if finding, err := a.verdictFrom(first); finding != nil || err != nil {
				return finding, err
			} else if err := a.goTo(a.accesses[first]); err != nil {
				return nil, err
			}
		}
	}
}
