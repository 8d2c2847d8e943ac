package replay

import (
	"errors"
	"runtime"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
)

// restore builds the plan's spaces that a snapshot holds.
func (m *Machine) restore(snapshot *trace.Snapshot) error {
	defer func() { m.Next = nil }()
	objects := map[trace.ObjectID]*trace.Object{}
	for i := range snapshot.Objects {
		objects[snapshot.Objects[i].ID] = &snapshot.Objects[i]
	}
	for i := range snapshot.Images {
		image := &snapshot.Images[i]
		if m.plan[image.Space] == 0 {
			continue
		}
		m.Next = &trace.Event{Seq: snapshot.Seq, Space: image.Space, Time: snapshot.Time, Tid: image.Threads[0].Tid, Ops: image.Ops}
		if err := m.restoreImage(image, objects); err != nil {
			return m.failed("start from the snapshot after", err)
		}
		if err := m.open(image.Space, m.Trace.EventsFrom(image.Space, snapshot.Seq+1)); err != nil {
			return err
		}
	}
	return nil
}

func (m *Machine) restoreImage(image *trace.Image, objects map[trace.ObjectID]*trace.Object) error {
	for _, op := range image.Ops {
		if o := objects[op.Object]; o != nil && m.objects[o.ID] == nil {
			if err := m.restoreObject(o); err != nil {
				return err
			}
		}
	}
	if err := m.beginProgram(); err != nil {
		return err
	}
	s, first := m.Current()
	initial, err := s.Xstate(first)
	if err != nil {
		return err
	}
	s.Auxv, s.loaded = image.Auxv, 0
	for _, t := range image.Threads {
		if len(t.Xstate) == 0 {
			t.Xstate = initial
		}
		s.Threads[t.Tid] = &Thread{Tid: t.Tid, Pid: t.Pid, Name: t.Name, Regs: *t.Regs, Call: t.Call, xstate: t.Xstate}
		s.Threads[t.Tid].setSegments(t.Areas)
	}
	if err := m.applyOps(s, s.Threads[first.Tid]); err != nil {
		return err
	}
	return m.eachRun(image.Pages, s.mem.Write)
}

func (m *Machine) restoreObject(o *trace.Object) error {
	object, err := m.addObject(o.ID)
	if err != nil {
		return err
	}
	err = m.eachRun(o.Pages, func(offset linux.Addr, data []byte) error {
		_, err := object.WriteAt(data, int64(offset))
		return err
	})
	return errors.Join(err, object.Truncate(int64(o.Len)))
}

// eachRun passes stored pages to write, while other cores unpack the next ones.
func (m *Machine) eachRun(ids []trace.PagesID, write func(linux.Addr, []byte) error) error {
	type result struct {
		pages trace.Pages
		err   error
	}
	var ahead []chan result
	for len(ids)+len(ahead) > 0 {
		for ; len(ids) > 0 && len(ahead) < min(2*runtime.NumCPU(), 16); ids = ids[1:] {
			id, done := ids[0], make(chan result, 1)
			ahead = append(ahead, done)
			go func() {
				pages, err := m.Trace.Pages(id)
				done <- result{pages, err}
			}()
		}
		next := <-ahead[0]
		ahead = ahead[1:]
		if next.err != nil {
			return next.err
		}
		if err := next.pages.Runs(write); err != nil {
			return err
		}
	}
	return nil
}

// maxSkipped bounds the look ahead of skipMoment.
const maxSkipped = 1000

// skipMoment spares replay the search for a moment that served only a snapshot. The thread
// went straight on from there, so it can as well run to the next point that needs no search.
func (m *Machine) skipMoment() {
	e := m.Next
	if m.EveryMoment || e == nil || e.Point != trace.AtMoment || len(m.streams) != 1 {
		return
	}
	marked := false
	for next, n := e, 0; n < maxSkipped && next != nil && next.Tid == e.Tid; n++ {
		switch {
		case len(m.unopened) > 0 && m.Trace.Space(m.unopened[0]).First < next.Seq:
			return
		case next != e && isVisit(next.Calls): // it counts from the moment
			return
		case marked && next.Point != trace.Here && (next.Point != trace.AtMoment || next.NumCalls > 0):
			m.Next.Point, m.Next.Regs, m.Next.Moment = trace.AfterCalls, nil, nil
			return
		case len(next.Ops) > 0 || next.After != nil || next.Xstate != nil || next.Check != nil:
			return
		case next.Point != trace.AtMoment && (next.Kind != trace.KindSnapshot || next.Point != trace.Here):
			return
		case n == 1 && next.Kind != trace.KindSnapshot:
			return
		}
		marked = marked || next.Kind == trace.KindSnapshot
		next = m.streams[0].peek(n)
	}
}
