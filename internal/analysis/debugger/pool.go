package debugger

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
)

// mostOpen bounds a pool's sessions, whose symbols take memory that is not measured.
const mostOpen = 8

// Purpose keeps a process's sessions apart. A question runs all over the
// recording, and would cost a cursor the checkpoints that make its steps quick.
type Purpose uint8

// The purposes.
const (
	Cursor Purpose = iota
	Question
)

// Pool keeps sessions open between requests, which may come from any goroutine.
type Pool struct {
	// MemoryCap bounds the replayed processes. Half is for a session in use, and half for all that are idle.
	MemoryCap uint64

	mu     sync.Mutex
	open   []*pooled // the most recently used comes last
	closed bool
	users  sync.WaitGroup
}

type poolKey struct {
	trace    *trace.Trace
	process  *trace.Process
	fromFork bool
	purpose  Purpose
}

type pooled struct {
	poolKey
	turn  chan struct{} // is full while the session is in use
	d     *Debugger     // is nil until it has been opened
	users int           // counts those that use it or wait to
	size  uint64        // is 0 until it has been measured
}

// Use lends work a debugger on the target's process, outside Do. The trace must stay open until the pool is closed or has dropped it.
func (p *Pool) Use(ctx context.Context, t *trace.Trace, target session.Target, purpose Purpose, work func(*Debugger) error) error {
	choice, err := session.Choose(t, target)
	if err != nil {
		return err
	}
	e, err := p.enter(poolKey{t, choice.Process, choice.FromFork, purpose})
	if err != nil {
		return err
	}
	defer p.leave(e)
	select {
	case e.turn <- struct{}{}:
		defer func() { <-e.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if e.d == nil {
		s, err := session.Open(t, choice, timeline.Options{MemoryCap: p.MemoryCap / 2})
		if err != nil {
			return err
		}
		e.d = New(s)
	}
	e.d.Progress, e.d.Breakpoints, e.d.Watches, e.d.Print = nil, nil, nil, func(string) {}
	return work(e.d)
}

// enter finds or adds an entry, and closes the idle ones that there is no room for.
func (p *Pool) enter(key poolKey) (*pooled, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, errors.New("reprise is shutting down")
	}
	e := &pooled{poolKey: key, turn: make(chan struct{}, 1)}
	if i := slices.IndexFunc(p.open, func(e *pooled) bool { return e.poolKey == key }); i >= 0 {
		e = p.open[i]
		p.open = slices.Delete(p.open, i, i+1)
	}
	p.open, e.users, e.size = append(p.open, e), e.users+1, 0
	p.users.Add(1)
	var idle uint64
	for i, other := range slices.Backward(p.open) {
		if other.users > 0 {
			continue
		}
		if other.d != nil && other.size == 0 {
			_ = other.d.Do(context.Background(), func() error { other.size = other.d.Memory(); return nil }) // It is then closed as too large.
		}
		if other.size == 0 || idle+other.size > p.MemoryCap/2 || len(p.open)-i > mostOpen {
			p.drop(i)
		} else {
			idle += other.size
		}
	}
	return e, nil
}

func (p *Pool) leave(e *pooled) {
	p.mu.Lock()
	defer p.mu.Unlock()
	e.users--
	p.users.Done()
}

func (p *Pool) drop(i int) {
	if d := p.open[i].d; d != nil {
		d.Close()
	}
	p.open = slices.Delete(p.open, i, i+1)
}

// Holds reports whether any session is on a trace.
func (p *Pool) Holds(t *trace.Trace) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(p.open, func(e *pooled) bool { return e.trace == t })
}

// Close waits for the work in progress, and then ends every replayed process.
func (p *Pool) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.users.Wait()
	for len(p.open) > 0 {
		p.drop(0)
	}
}
