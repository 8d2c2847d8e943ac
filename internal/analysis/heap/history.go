package heap

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/symbols/expr"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
)

// History lists the blocks that have held an address. The field names here are a promise to scripts.
type History struct {
	Pid     trace.Tid `json:"pid"`
	Address string    `json:"address"`
	// Position is where the question was asked, and State is "live", "freed" or "unallocated" there.
	Position timeline.Position `json:"position"`
	State    string            `json:"state"`
	Summary  string            `json:"summary"`
	// Blocks has the oldest first. Before and After count those that are left out at either end.
	Blocks []Block  `json:"blocks"`
	Before int      `json:"omitted_before,omitempty"`
	After  int      `json:"omitted_after,omitempty"`
	Notes  []string `json:"notes,omitempty"`
}

// Block is one allocation.
type Block struct {
	Address string `json:"address"`
	// Size is what was asked for.
	Size uint64 `json:"size"`
	// Current marks the block that State is about.
	Current    bool  `json:"current,omitempty"`
	Allocated  *Call `json:"allocated"`
	Freed      *Call `json:"freed,omitempty"`
	FreedAgain *Call `json:"freed_again,omitempty"`
}

// Call is a thread at the entry of one of the allocator's functions.
type Call struct {
	Function string `json:"function"`
	*scene.Site
}

// DefaultBlocks is a number of blocks that a person can read through.
const DefaultBlocks = 10

// HistoryOf lists up to most of the blocks that have held the address that an expression gives at a spot.
// It prefers those just before the spot. A pointer or a number is the address, and anything else lies at it.
func HistoryOf(ctx context.Context, opened *session.Session, at scene.Spot, e *expr.Expr, most int) (*History, error) {
	s, h := scene.New(opened, scene.Everything), &History{Pid: opened.Process().Pid, Blocks: []Block{}}
	err := s.Do(ctx, func() error {
		focus, err := s.Arrive(at)
		if err != nil {
			return err
		}
		v, err := focus.Compile(e)
		var addr linux.Addr
		if err == nil {
			addr, err = v.Address(focus.State)
		}
		if err != nil {
			return fmt.Errorf("cannot tell what address %s stands for: %w", e.Text, err)
		}
		h.Address, h.Position = addr.String(), focus.Site.Position
		return h.search(s, addr, max(most, 1))
	})
	if err != nil {
		return nil, err
	}
	return h, nil
}

func (h *History) search(s *scene.Scene, addr linux.Addr, most int) error {
	here, err := s.Position() // The user's may count writes, which a tape cannot.
	if err != nil {
		return err
	}
	elsewhere := outsideHeap(s, addr)
	ls := newLives(addr)
	l := newListener(newFinder(s), ls)
	if err := l.listen(0, theEnd); err != nil {
		return err
	}
	l.noteGaps()
	now, _, err := l.timeAt(here)
	if err != nil {
		return err
	}
	current, list := ls.at(addr, now), slices.DeleteFunc(slices.Clone(ls.all), func(l *life) bool { return !l.holds(addr) })
	if neighbour := ls.below(addr, now); current == nil && neighbour != nil {
		current, list = neighbour, slices.DeleteFunc(slices.Clone(ls.all), func(l *life) bool { return l != neighbour && !l.holds(addr) })
	}
	end := min(len(list), max(slices.Index(list, current)+1+most/4, most))
	h.Before, h.After = max(end-most, 0), len(list)-end
	list = list[h.Before:end]
	var calls []call
	for _, block := range list {
		calls = append(calls, block.allocated, block.freed, block.again)
	}
	sites, err := l.sites(calls...)
	if err != nil {
		return err
	}
	shown := func(c call) *Call {
		if c.function == nil {
			return nil
		}
		return &Call{c.name, sites[c.entered]}
	}
	h.State, h.Summary = "unallocated", fmt.Sprintf("%v is %s.", addr, cmp.Or(elsewhere, "in no block that reprise saw being allocated by then"))
	for _, block := range list {
		h.Blocks = append(h.Blocks, Block{block.Start.String(), block.Len(), block == current, shown(block.allocated), shown(block.freed), shown(block.again)})
	}
	if current != nil {
		h.Summary = fmt.Sprintf("%v is %s, which is live.", addr, relation(addr, current))
		if current.holds(addr) {
			h.State = "live"
		}
		if current.freedBy(now) {
			h.State, h.Summary = "freed", fmt.Sprintf("%v is %s, which has been freed.", addr, relation(addr, current))
		}
	}
	h.Notes = s.AllNotes()
	return nil
}

// relation says where an address is, with respect to a block.
func relation(a linux.Addr, l *life) string {
	block := "a block of " + scene.Count(l.Len(), "byte")
	switch {
	case a == l.Start:
		return "at the start of " + block
	case a == l.End:
		return "just past the end of " + block
	case a < l.Start:
		return scene.Count(uint64(l.Start-a), "byte") + " before " + block
	case a > l.End:
		return scene.Count(uint64(a-l.End), "byte") + " past the end of " + block
	}
	return scene.Count(uint64(a-l.Start), "byte") + " into " + block
}

// outsideHeap says where an address is if no allocator can have given it out, and is otherwise "".
func outsideHeap(s *scene.Scene, a linux.Addr) string {
	m := s.Program().MappingAt(a)
	switch {
	case a < 16*linux.PageSize || a >= linux.UserEnd:
		return "not an address that the program can use"
	case s.Program().ModuleAt(a) != nil:
		return "in " + path.Base(s.Program().ModuleAt(a).Name) + ", and not on the heap"
	case m != nil && m.Name == "[stack]":
		return "on the stack, and not on the heap"
	}
	return ""
}

// Text lays the history out as lines.
func (h *History) Text(command scene.Command) []string {
	w := &scene.Writer{Command: command}
	w.Line("At %v, %s", h.Position, h.Summary)
	if h.Before > 0 {
		w.Line("  ... %s; -n shows more", scene.Count(h.Before, "earlier block"))
	}
	for _, b := range h.Blocks {
		fate := "never freed"
		if b.Freed != nil {
			fate = "freed in " + b.Freed.Backtrace.Chain()
		}
		if b.FreedAgain != nil {
			fate += "; freed again in " + b.FreedAgain.Backtrace.Chain()
		}
		w.Line("%s %s at %s: allocated in %s; %s", map[bool]string{false: " ", true: "*"}[b.Current], scene.Count(b.Size, "byte"), b.Address, b.Allocated.Backtrace.Chain(), fate)
	}
	if h.After > 0 {
		w.Line("  ... %s; -n shows more", scene.Count(h.After, "later block"))
	}
	for _, b := range h.Blocks {
		for i, c := range []*Call{b.Allocated, b.Freed, b.FreedAgain} {
			if c != nil {
				what := []string{"allocated " + scene.Count(b.Size, "byte") + " at " + b.Address, "freed them", "freed them again"}[i]
				w.Heading("Thread %d %s, by %s", c.Tid, what, c.Function)
				w.Site(c.Site, "  ")
			}
		}
	}
	return w.End(h.Notes)
}
