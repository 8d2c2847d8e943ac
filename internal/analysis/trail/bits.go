package trail

import (
	"fmt"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/x86/insn"
)

// FollowBits finds the store that last changed a bit field, which has a name and now shows as value.
// A store to any of its neighbours writes it too, so only a change tells which store was meant for it.
func FollowBits(s *scene.Scene, c insn.Loc, mask uint64, name, value string, o Options) (Trail, error) {
	f := newFollower(s, o)
	return f.finish(f.settle(f.throughBits(c, mask, name, value)))
}

func (f *follower) throughBits(c insn.Loc, mask uint64, name, value string) error {
	now, _ := f.Inst().Read(c)
	step := Step{Address: scene.Hex(c.Start), Variable: name, New: scene.Hex(now)}
	where := scene.Label(step.Address, name)
	for range maxMoves {
		stop, ok, err := f.ReverseContinue(timeline.Stops{Watchpoints: []timeline.Watchpoint{{Range: c.Span()}}})
		if err != nil {
			return err
		}
		switch old, mapped := f.Inst().Read(c); {
		case !ok && (stop.Reason != timeline.AtBegin || !f.fromExec()):
			return f.historyEnds(where)
		case !ok || !mapped:
			step.Kind, step.Summary = Unwritten, fmt.Sprintf("Nothing changed the bit field %s: it had held %s since its memory was mapped.", where, value)
			f.steps = append(f.steps, step)
			return nil
		case (old^now)&mask != 0:
			step.Kind, step.Old, step.Summary = Stored, scene.Hex(old), fmt.Sprintf("Thread %d last changed the bit field %s, to %s.", f.Stop.Tid, where, value)
			return f.add(step)
		}
	}
	return lostError("the bit fields beside it have changed too many times since")
}
