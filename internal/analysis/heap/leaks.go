package heap

import (
	"cmp"
	"context"
	"slices"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Leaks groups the blocks that were never freed. The field names here are a promise to scripts.
type Leaks struct {
	Pid trace.Tid `json:"pid"`
	Total
	// Allocations counts all, freed or not.
	Allocations uint64 `json:"allocations"`
	// Groups has the largest first.
	Groups []*Group `json:"groups"`
	Notes  []string `json:"notes,omitempty"`
}

// Total adds up some blocks.
type Total struct {
	Blocks uint64 `json:"blocks"`
	Bytes  uint64 `json:"bytes"`
}

func (t *Total) add(l *life) { t.Blocks, t.Bytes = t.Blocks+1, t.Bytes+l.Len() }

// Group is the blocks that were allocated with one backtrace. Address and Call are the first's.
type Group struct {
	Total
	Address string `json:"address"`
	Call
	// Partial says that the blocks share only the innermost call, and that the others' backtraces were not read.
	Partial bool `json:"partial,omitempty"`
}

// A backtrace costs a stop, so their number is bounded. Each instruction that calls the allocator has a share.
const mostBacktraces, leastShare = 50000, 100

// live is a ledger of the blocks that are in use.
type live struct {
	blocks      map[linux.Addr]life
	allocations uint64
}

func (lv *live) allocated(block linux.Range, by call) {
	if earlier, ok := lv.blocks[block.Start]; !ok || earlier.allocated.entered < by.entered {
		lv.allocations++
	}
	lv.blocks[block.Start] = life{Range: block, allocated: by}
}

func (lv *live) freed(start linux.Addr, by call) {
	if lv.blocks[start].allocated.entered < by.entered {
		delete(lv.blocks, start)
	}
}

// FindLeaks groups the blocks that are still allocated at a position, or with nil, at the end of the process.
func FindLeaks(ctx context.Context, opened *session.Session, at *timeline.Position) (*Leaks, error) {
	s, leaks := scene.New(opened, scene.Everything), &Leaks{Pid: opened.Process().Pid, Groups: []*Group{}}
	err := s.Do(ctx, func() error {
		until, err := enterProgram(s, at)
		if err != nil {
			return err
		}
		ledger := &live{blocks: map[linux.Addr]life{}}
		l := newListener(newFinder(s), ledger)
		if err := l.listen(0, until); err != nil {
			return err
		}
		l.noteGaps()
		leaks.Allocations = ledger.allocations
		err = leaks.group(l, ledger.blocks)
		leaks.Notes = s.AllNotes()
		return err
	})
	if err != nil {
		return nil, err
	}
	return leaks, nil
}

// enterProgram goes to the program that runs at a position, or else to the last, and returns where to stop listening.
func enterProgram(s *scene.Scene, at *timeline.Position) (timeline.Position, error) {
	if at == nil {
		spaces := s.Process().Spaces
		_, err := s.Seek(s.Trace.Space(spaces[len(spaces)-1]).First)
		return theEnd, err
	}
	if _, err := s.SeekPosition(*at); err != nil {
		return theEnd, err
	}
	return s.Position()
}

func (leaks *Leaks) group(l *listener, blocks map[linux.Addr]life) error {
	byCaller, byEntry := map[linux.Addr][]*life{}, map[uint64]*life{}
	for _, block := range blocks {
		byCaller[block.allocated.caller] = append(byCaller[block.allocated.caller], &block)
		leaks.add(&block)
	}
	var calls []call
	unread := map[uint64][]*life{} // by the entry of the first
	share := max(leastShare, mostBacktraces/max(len(byCaller), 1))
	for _, list := range byCaller {
		slices.SortFunc(list, func(a, b *life) int { return cmp.Compare(a.allocated.entered, b.allocated.entered) })
		if len(blocks) > mostBacktraces && len(list) > share {
			unread[list[share].allocated.entered], list = list[share:], list[:share+1]
			l.Note("There are too many blocks to read each one's backtrace. A group marked as partial shares only the innermost call.")
		}
		for _, block := range list {
			calls, byEntry[block.allocated.entered] = append(calls, block.allocated), block
		}
	}
	groups := map[string]*Group{}
	err := l.revisit(calls, func(c call, t *replay.Thread, at timeline.Position) {
		stack := l.StackOf(source.RegistersOf(&t.Regs))
		key, members := stack.Key(), []*life{byEntry[c.entered]}
		if unread[c.entered] != nil {
			key, members = c.caller.String(), unread[c.entered]
		}
		if groups[key] == nil {
			site := &scene.Site{Tid: t.Tid, Position: at, Backtrace: l.Backtrace(stack)}
			groups[key] = &Group{Address: members[0].Start.String(), Call: Call{c.name, site}, Partial: unread[c.entered] != nil}
			leaks.Groups = append(leaks.Groups, groups[key])
		}
		for _, block := range members {
			groups[key].add(block)
		}
	})
	slices.SortStableFunc(leaks.Groups, func(a, b *Group) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return err
}

func (t Total) String() string {
	return scene.Count(t.Bytes, "byte") + " in " + scene.Count(t.Blocks, "block")
}

// Text lays out up to most of the groups as lines.
func (leaks *Leaks) Text(command scene.Command, most int) []string {
	w := &scene.Writer{Command: command}
	w.Line("Never freed: %v, of %s. The program may still have pointers to them.", leaks.Total, scene.Count(leaks.Allocations, "allocation"))
	shown := leaks.Groups[:min(len(leaks.Groups), most)]
	for _, g := range shown {
		w.Line("  %v, from %s%s", g.Total, g.Backtrace.Chain(), map[bool]string{true: " (partial)"}[g.Partial])
	}
	if n := len(leaks.Groups) - len(shown); n > 0 {
		w.Line("  ... %s; -n shows more", scene.Count(n, "smaller group"))
	}
	for _, g := range shown {
		w.Heading("%v, by %s; the first is at %s", g.Total, g.Function, g.Address)
		w.Site(g.Site, "  ")
	}
	return w.End(leaks.Notes)
}
