package timeline

import (
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// landmarks picks short runs of the instructions that follow pc, at distances that double. In code with no loop,
// counting their visits skips half of what is left, where steps would have to go through all of it.
func landmarks(s *replay.Space, pc, target linux.Addr, most int) (runs [][]linux.Addr) {
	const runLength = 8
	path := pathFrom(s, pc, target, most)
	for end := 4 * runLength; end < len(path); end *= 2 {
		runs = append(runs, path[end-runLength:end])
	}
	if len(path) > 0 {
		runs = append(runs, path[max(len(path)-runLength, 0):])
	}
	return runs
}

// pathFrom lists by address the instructions that can follow pc within its function, as far as target.
func pathFrom(s *replay.Space, pc, target linux.Addr, most int) (path []linux.Addr) {
	var (
		code      []byte
		codeAt    linux.Addr
		pending   []linux.Addr // the targets of branches that lie ahead
		generated = s.Generated(pc)
	)
	for len(path) < most && (pc != target || len(path) == 0) {
		if pc+patch.MaxLen > codeAt+linux.Addr(len(code)) {
			codeAt, code = pc, s.Peek(pc, min(4*most, 64<<10))
		}
		inst, ok := patch.In(s.Arch).Decode(code[pc-codeAt:])
		if !ok {
			break
		}
		path = append(path, pc)
		pending = slices.DeleteFunc(pending, func(at linux.Addr) bool { return at <= pc })
		const mostPending = 16
		if to := inst.Target(pc); to > pc && (inst.Kind == patch.Jump || inst.Kind == patch.Branch && len(pending) < mostPending) {
			pending = append(pending, to)
		}
		// A JIT may put data after a call that never returns.
		switch isCall := inst.Kind == patch.Call || inst.Kind == patch.CallIndirect; {
		case inst.Kind.FallsThrough() && (!generated || !isCall):
			pc += linux.Addr(inst.Len)
		case len(pending) > 0:
			pc = slices.Min(pending)
		default:
			return path
		}
	}
	return path
}
