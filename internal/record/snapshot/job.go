package snapshot

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// Job is one snapshot. It is described while its spaces stand still, and then stored on another goroutine.
type Job struct {
	out        *trace.SnapshotWriter
	snapshot   trace.Snapshot
	sources    []*Source
	views      [][]view // of each of the snapshot's objects, by offset
	sharedDone atomic.Bool
	err        error // of describing it
}

// view is where some offsets of an object can be read.
type view struct {
	source  *Source
	offsets linux.Range
	at      linux.Addr
}

// NewJob starts to describe a snapshot taken at the given time. others lists the living spaces that it leaves out.
func NewJob(out *trace.SnapshotWriter, at time.Duration, others []trace.SpaceID) *Job {
	return &Job{out: out, snapshot: trace.Snapshot{Seq: out.Seq, Time: int64(at), Others: others}}
}

// Add completes an image that has its threads. Spaces are read in the order in which they are added.
func (j *Job) Add(image trace.Image, atlas *Atlas, mem *tracee.Memory) *Source {
	s := &Source{image: image, regions: atlas.regions.Values(), space: mem, via: mem.Via}
	for i := range s.regions {
		g := &s.regions[i]
		if g.file != "" && !j.out.Keep(g.file) {
			g.file, g.offset = "", 0
		}
		s.image.Ops = append(s.image.Ops, g.op())
	}
	s.image.Ops = append(append(s.image.Ops, atlas.livePatches(mem)...), atlas.segments...)
	j.sources = append(j.sources, s)
	return s
}

// AddObjects adds the shared memory that the images map, and ends the description.
func (j *Job) AddObjects(all Objects) {
	views := map[trace.ObjectID][]view{}
	// A private view has to be searched for the pages that it has written, so it is the last resort.
	for _, private := range []bool{false, true} {
		for _, s := range j.sources {
			for _, g := range s.regions {
				o := all[g.object]
				if o == nil || g.private != private {
					continue
				}
				if _, seen := views[g.object]; !seen {
					views[g.object], o.lacking = nil, []linux.Range{o.clip(linux.Range{End: ^linux.Addr(0)})}
				}
				parts, err := o.takeShown(g, s.space)
				j.err = cmp.Or(j.err, err)
				for _, part := range parts {
					views[g.object] = append(views[g.object], view{s, part, g.Start + part.Start - linux.Addr(g.offset)})
				}
			}
		}
	}
	for _, id := range slices.Sorted(maps.Keys(views)) {
		slices.SortFunc(views[id], func(a, b view) int { return cmp.Compare(a.offsets.Start, b.offsets.Start) })
		j.snapshot.Objects, j.views = append(j.snapshot.Objects, trace.Object{ID: id, Len: all[id].size}), append(j.views, views[id])
	}
	j.out.Kept()
}

// SharedDone reports whether the memory that others can change has been read. No fork can stand in for that.
func (j *Job) SharedDone() bool { return j.sharedDone.Load() }

// Run stores the snapshot, which saves the given replay time. It calls progress whenever a space may be able to run again.
func (j *Job) Run(ctx context.Context, saves time.Duration, progress func()) (err error) {
	defer func() {
		for _, s := range j.sources {
			s.finish()
		}
		j.sharedDone.Store(true)
		progress()
		if err != nil {
			j.out.Abandon(err)
		}
	}()
	if j.err != nil {
		return j.err
	}
	b := &batcher{ctx: ctx, out: j.out}
	for i, views := range j.views {
		for _, v := range views {
			err := eachPiece(linux.Span(v.at, v.offsets.Len()), func(r linux.Range) error {
				return v.source.read(b, pagesOf(nil, r), v.offsets.Start-v.at, false)
			})
			if err != nil {
				return err
			}
		}
		j.snapshot.Objects[i].Pages, err = b.finish()
		if err != nil {
			return err
		}
	}
	for _, s := range j.sources {
		if err = s.readPrivate(b, true); err == nil {
			s.image.Pages, err = b.finish()
		}
		s.closeFiles()
		if err != nil {
			return err
		}
	}
	j.sharedDone.Store(true)
	for _, s := range j.sources {
		progress()
		if err := s.readPrivate(b, false); err != nil {
			return err
		}
		s.finish()
		progress()
		pages, err := b.finish()
		if err != nil {
			return err
		}
		s.image.Pages = append(s.image.Pages, pages...)
		j.snapshot.Images = append(j.snapshot.Images, s.image)
	}
	return j.out.Finish(&j.snapshot, saves)
}

// A batcher gathers pages into files. It cuts only between aligned groups,
// so that an unchanged group of a dense heap makes the same file again.
type batcher struct {
	ctx   context.Context
	out   *trace.SnapshotWriter
	pages trace.Pages
	ids   []trace.PagesID
}

const groupPages = trace.MostPages / 2

func sameGroup(a, b linux.Addr) bool {
	return a/(groupPages*linux.PageSize) == b/(groupPages*linux.PageSize)
}

func (b *batcher) beginGroup(at linux.Addr) error {
	if n := len(b.pages.Addrs); n >= groupPages/2 && !sameGroup(b.pages.Addrs[n-1], at) {
		return b.flush()
	}
	return b.ctx.Err()
}

func (b *batcher) add(at linux.Addr, data []byte) {
	if b.pages.Data == nil {
		b.pages.Data = make([]byte, 0, trace.MostPages*linux.PageSize)
	}
	b.pages.Addrs, b.pages.Data = append(b.pages.Addrs, at), append(b.pages.Data, data...)
}

func (b *batcher) flush() error {
	if err := b.ctx.Err(); err != nil || len(b.pages.Addrs) == 0 {
		return err
	}
	id, err := b.out.AddPages(&b.pages)
	b.ids, b.pages = append(b.ids, id), trace.Pages{Addrs: b.pages.Addrs[:0], Data: b.pages.Data[:0]}
	return err
}

// finish returns the files made since it was last called.
func (b *batcher) finish() (ids []trace.PagesID, err error) {
	err = b.flush()
	ids, b.ids = b.ids, nil
	return ids, err
}
