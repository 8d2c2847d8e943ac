package snapshot

import (
	"bytes"
	"cmp"
	"iter"
	"slices"
	"strconv"
	"time"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/sched"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

const (
	// leastEffort is how much replay a snapshot of a whole recording must spare. A jump, or a step back
	// across a snapshot, replays up to this much, so it is as long as a person will wait for those.
	leastEffort = 800 * time.Millisecond
	// lookInterval is the time between looks for a domain that is due.
	lookInterval = 200 * time.Millisecond
	// A snapshot reads unchanged memory at about 2 GB/s, and should take at most a tenth of one core.
	bytesPerSecond = 200 << 20
	// Memory that has changed is compressed, at a tenth of that speed. A whole recording can do without, so it waits this many times longer.
	thrift = 20
	// MostShared bounds the shared memory that a whole recording reads, since reading brings sparse memory into being.
	MostShared = 1 << 30
	// ForkAbove is the usual value of Taker.ForkAbove.
	ForkAbove = 16 << 20
)

// Periodic is the Policy of a whole recording, which is one with no window. It takes a snapshot of a domain when that spares enough replay.
type Periodic struct{ Taker *Taker }

// Plan picks the domain that has been due the longest, if any is.
func (p Periodic) Plan(now, due time.Duration) (*Round, time.Duration) {
	if now < due {
		return nil, due
	}
	k := p.Taker
	var chosen *proc.Space
	for s, state := range k.spaces {
		if s == s.Domain.Spaces[0] && (chosen == nil || state.tried <= k.spaces[chosen].tried) && p.isDue(s.Domain, now-state.taken) {
			chosen = s
		}
	}
	next := now + min(lookInterval, cmp.Or(k.Every, lookInterval))
	if chosen == nil {
		return nil, next
	}
	k.spaces[chosen].tried = now
	return &Round{Spaces: chosen.Domain.Spaces, Grace: min(sched.MostGrace, cmp.Or(k.Every, sched.MostGrace))}, next
}

func (p Periodic) isDue(d *proc.Domain, sinceLast time.Duration) bool {
	k, effort := p.Taker, d.Effort
	if sinceLast < cmp.Or(k.Every, leastEffort/2) {
		return false
	}
	for _, s := range d.Spaces {
		effort += cpuTime(s) - k.spaces[s].cpu
	}
	if k.Every == 0 && effort < leastEffort {
		return false
	}
	private, shared := k.Sizes(slices.Values(d.Spaces))
	return shared <= MostShared && (k.Every > 0 || effort >= thrift*Interval(private+shared))
}

// Began has nothing to do.
func (Periodic) Began() error { return nil }

// Ended leaves a failure unmentioned, since a whole recording needs no snapshot.
func (Periodic) Ended(error) {}

// effortOf estimates what an event adds to replay, beyond the time for which its thread ran.
func effortOf(e *trace.Event) time.Duration {
	const stop, seekFactor, longestSeek = 20 * time.Microsecond, 2, 40 * time.Millisecond
	if e.Moment != nil {
		return stop + seekFactor*min(time.Duration(e.Moment.Nanos), longestSeek)
	}
	return stop
}

func cpuTime(s *proc.Space) time.Duration { return tracee.Tid(s.Pid).CPUTime() }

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

func privateSize(s *proc.Space) uint64 {
	sizes := statm(s.Mem.Via)
	return sizes[1] - min(sizes[1], sizes[2])
}

// Sizes estimates what a snapshot of the spaces has to read. Those in one domain mostly share the same memory.
func (k *Taker) Sizes(spaces iter.Seq[*proc.Space]) (private, shared uint64) {
	most := map[*proc.Domain]uint64{}
	for s := range spaces {
		size := k.spaces[s].atlas.SharedSize(k.objects)
		private, shared = private+privateSize(s), shared+max(size, most[s.Domain])-most[s.Domain]
		most[s.Domain] = max(size, most[s.Domain])
	}
	return private, shared
}

// Interval is the least time between snapshots that read this many bytes.
func Interval(size uint64) time.Duration {
	return time.Duration(float64(size) / bytesPerSecond * float64(time.Second))
}
