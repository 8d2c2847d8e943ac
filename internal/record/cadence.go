package record

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

const (
	// leastEffort is how much replay a snapshot of a whole recording must spare.
	leastEffort = 4 * time.Second
	// A snapshot reads memory at about 2 GB/s, and should take at most a tenth of one core.
	bytesPerSecond = 200 << 20
	restFactor     = 4 // times as long as the last one took, which counts its writing too
	// mostShared bounds the shared memory that a whole recording reads, since reading brings sparse memory into being.
	mostShared = 1 << 30
	// TwinAbove is the usual value of Options.TwinAbove.
	TwinAbove = 16 << 20
)

// effortOf estimates what an event adds to replay, beyond the time for which its thread ran.
func effortOf(e *trace.Event) time.Duration {
	const stop, seekFactor = 20 * time.Microsecond, 2
	if e.Moment != nil {
		return stop + seekFactor*min(time.Duration(e.Moment.Nanos), leastEffort/100)
	}
	return stop
}

func (s *space) cpuTime() time.Duration { return tracee.Tid(s.Pid).CPUTime() }

// takeEffort returns the replay that a snapshot of s would spare, and starts counting again.
func (s *space) takeEffort(now time.Duration) time.Duration {
	cpu := s.cpuTime()
	effort := s.domain.effort + cpu - s.cpu
	s.cpu, s.domain.effort, s.domain.imaged = cpu, 0, now
	return effort
}

// statm returns a process's mapped, resident and shared bytes.
func statm(tid tracee.Tid) (sizes [3]uint64) {
	text, _ := tid.Read("statm")
	for i, field := range bytes.Fields(text) {
		if pages, _ := strconv.ParseUint(string(field), 10, 64); i < len(sizes) {
			sizes[i] = pages * linux.PageSize
		}
	}
	return sizes
}

func (s *space) privateSize() uint64 {
	sizes := statm(s.mem.Via)
	return sizes[1] - min(sizes[1], sizes[2])
}

// sizes estimates what a snapshot of the spaces has to read. Those in one domain mostly share the same memory.
func (r *recorder) sizes(spaces []*space) (private, shared uint64) {
	most := map[*domain]uint64{}
	for _, s := range spaces {
		size := s.atlas.SharedSize(r.objects)
		private, shared = private+s.privateSize(), shared+max(size, most[s.domain])-most[s.domain]
		most[s.domain] = max(size, most[s.domain])
	}
	return private, shared
}

func costOf(size uint64) time.Duration {
	return time.Duration(float64(size) / bytesPerSecond * float64(time.Second))
}

// roundDeadline is when tendSnapshots must next be called.
func (r *recorder) roundDeadline() time.Duration {
	switch {
	case r.round == nil:
		return r.nextRound
	case r.round.done == nil:
		return r.round.giveUp
	}
	return tracee.Never
}

// tendSnapshots starts a round if one is due, and moves it on.
func (r *recorder) tendSnapshots(now time.Duration) error {
	switch {
	case r.round != nil || r.ending:
	case r.Window != nil:
		r.planWindow(now)
	case now >= r.nextRound:
		r.nextRound = now + min(commitInterval, cmp.Or(r.SnapshotEvery, commitInterval))
		if d := r.neediest(now); d != nil {
			r.gather(&round{grace: min(mostSwitchGrace, cmp.Or(r.SnapshotEvery, mostSwitchGrace))}, d.spaces)
		}
	}
	if r.round != nil {
		return r.tendRound(now)
	}
	if r.ending {
		r.nextRound = tracee.Never
	}
	return nil
}

// neediest returns the domain that has been due for a snapshot the longest, or nil.
func (r *recorder) neediest(now time.Duration) (chosen *domain) {
	for s := range r.spaces {
		d := s.domain
		if s != d.spaces[0] || now-d.imaged < cmp.Or(r.SnapshotEvery, leastEffort/2) || chosen != nil && chosen.tried < d.tried {
			continue
		}
		effort := d.effort
		for _, member := range d.spaces {
			effort += member.cpuTime() - member.cpu
		}
		if r.SnapshotEvery == 0 && effort < leastEffort {
			continue
		}
		if private, shared := r.sizes(d.spaces); shared <= mostShared && (r.SnapshotEvery > 0 || effort >= costOf(private+shared)) {
			chosen = d
		}
	}
	if chosen != nil {
		chosen.tried = now
	}
	return chosen
}

func (r *recorder) allSpaces() []*space { return slices.Collect(maps.Keys(r.spaces)) }

// snapshotEnded sets the time of the next. A whole recording needs none, so there a failure goes unmentioned.
func (r *recorder) snapshotEnded(took time.Duration, err error) {
	if err == nil {
		r.Stats.Snapshots++
	}
	r.nextRound = tracee.Now() + cmp.Or(r.SnapshotEvery, restFactor*took)
	if r.Window != nil {
		r.windowSnapshotEnded(err)
	}
}
