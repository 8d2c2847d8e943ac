package uring

import (
	"maps"
	"slices"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/async"
)

// Many requests may have the same user data. So one whose completion needs work gets a slot, and the kernel
// gets a token for that slot as its user data. The others keep their own, and cost nothing when they complete.

// tracked is that work.
type tracked struct {
	async.Work
	token uint64
	// installs are the files that it registers, at indexes that may be known only when it completes.
	installs  *installation
	group     *group // from which the kernel chooses its buffer
	cancelled int64  // requests that we have cancelled for it, which its result must count
	closes    bool   // it frees fd
	fd        uint32
	sends     []async.Piece // from the mirror
	// silent has the tokens of the requests before it in its chain that have work, and no completion if they succeed.
	silent []uint64
	// isTimer is set if it times the last of those, and so may complete first.
	isTimer bool
}

func (q *tracked) writes() bool { return len(q.Data)+len(q.Others) > 0 || q.group != nil }

// isSimple reports whether q has nothing to do but deliver data.
func (q *tracked) isSimple() bool {
	return len(q.Others)+len(q.silent)+len(q.sends) == 0 && q.Stream == 0 && q.Change == nil && q.Target == nil && q.installs == nil &&
		q.cancelled == 0 && !q.closes
}

func (q *tracked) isNeeded() bool { return q.writes() || !q.isSimple() }

func (r *core) isFull() bool { return r.Free == 0 && int(r.NumSlots) >= len(r.Slots) }

// track gives a request a slot, and returns its token. The agent can complete it if it is simple, and its own process's.
func (r *core) track(userData uint64, q *tracked) uint64 {
	index := r.NumSlots
	if r.Free != 0 {
		index = (r.Free - 1) % uint32(len(r.Slots))
		r.Free = r.Slots[index].Len
	} else {
		r.NumSlots++
	}
	r.Serial += uint64(len(r.Slots))
	slot, simple := agent.RingSlot{Token: r.Serial + uint64(index), UserData: userData, Kind: agent.SlotRecorder}, q.isSimple() && q.Space == r.owner
	switch {
	case simple && len(q.Data) == 1:
		slot.Kind, slot.User, slot.Live, slot.Len = agent.SlotBuffer, q.Data[0].Start, q.Data[0].Live, uint32(q.Data[0].Len())
	case simple && q.group != nil && q.group.index < len(r.Groups):
		slot.Kind, slot.Group = agent.SlotGroup, uint8(q.group.index)
	default:
		q.token, r.tracked[index] = slot.Token, q
	}
	r.Slots[index] = slot
	return slot.Token
}

func (r *core) release(index uint32) {
	delete(r.tracked, index)
	r.Slots[index] = agent.RingSlot{Len: r.Free}
	r.Free = index + 1
}

// slotOf returns the slot of a token.
func (r *core) slotOf(userData uint64) (index uint32, ok bool) {
	index = uint32(userData % uint64(len(r.Slots)))
	return index, index < r.NumSlots && r.Slots[index].Kind != agent.SlotUnused && r.Slots[index].Token == userData
}

// trackedAt describes the request in a slot, whoever has submitted it.
func (r *core) trackedAt(index uint32) tracked {
	if q := r.tracked[index]; q != nil && q.token == r.Slots[index].Token {
		return *q
	}
	slot, q := r.Slots[index], tracked{Work: async.Work{Space: r.owner}}
	switch slot.Kind {
	case agent.SlotGroup:
		q.group = r.groups[r.Groups[int(slot.Group)%len(r.Groups)].ID]
	case agent.SlotClose:
		q.closes, q.fd = true, slot.Len
	case agent.SlotWrite, agent.SlotWriteRegistered:
	default:
		q.Data = []async.Piece{{Range: linux.Span(slot.User, uint64(slot.Len)), Live: slot.Live}}
	}
	return q
}

// AppendBusy lists what the requests in flight use of the mirror, and the provided buffers.
func (r *ring) AppendBusy(list []linux.Range) ([]linux.Range, bool) {
	if r.isMapped() {
		if head, tail := r.queued(); head != tail { // the kernel has yet to read their iovecs
			return list, false
		}
	}
	for _, index := range r.inFlight() {
		if q := r.trackedAt(index); q.Space == r.space {
			list = q.AppendLive(async.Outputs{Data: q.sends}.AppendLive(list))
		}
	}
	for _, g := range r.groups {
		if g.space == r.space {
			list = g.appendLive(list)
		}
	}
	return slices.AppendSeq(list, maps.Keys(r.kept)), true
}

// inFlight lists the slots that are in use.
func (r *core) inFlight() (indexes []uint32) {
	for i := range min(r.NumSlots, uint32(len(r.Slots))) {
		if r.Slots[i].Kind != agent.SlotUnused {
			indexes = append(indexes, i)
		}
	}
	return indexes
}
