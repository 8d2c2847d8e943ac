// Package session is the one way to open a recording and look into a replay of
// it. It chooses the process, moves through its history, resolves locations
// and evaluates expressions. The questions and the debuggers are built on it.
//
// The kernel takes ptrace requests only from the thread that attached, and a
// tracer waits for every child of its thread. So each Session has a thread of
// its own, and all that moves or reads the replay must run inside Do. Any
// number of sessions can be open at once, even on one trace.
package session

import (
	"context"
	"os/exec"
	"runtime"
	"slices"
	"time"

	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/culprit"
)

// Session is a replay of one process, with its checkpoints and its symbols.
type Session struct {
	*timeline.Timeline
	Trace   *trace.Trace
	Library *source.Library
	Catalog debuginfo.Catalog
	// First is the event at which history begins. Entry is where a debugger starts: the exec of the chosen program.
	First, Entry trace.Seq
	// Stop says how the last move ended, and names the current thread.
	Stop timeline.Stop
	// Warnings lists the differences from the recording that the replay has had to overlook.
	Warnings []string

	// unsure and outside bear on whether an answer is cached, and for how long.
	unsure  bool
	outside []string

	warn      func(message string)
	requests  chan func()
	ctx       context.Context // belongs to the call of Do that is in progress
	busy      chan struct{}   // is full during a call of Do
	cancelled bool            // the last call of Do was interrupted
	program   *source.Program // is nil until it is needed after a move
	programAt layout
}

// Open starts to replay the chosen process. The trace must stay open until the session is closed.
// For a process that is opened at its fork, this replays its parent that far, and cannot be cancelled.
func Open(t *trace.Trace, c Choice, o timeline.Options) (*Session, error) {
	s := &Session{Trace: t, Library: source.NewLibrary(t), Catalog: debuginfo.Catalog{},
		requests: make(chan func()), busy: make(chan struct{}, 1)}
	s.warn = o.Warn
	o.FromFork = c.FromFork
	s.Library.Servers.Notify, s.Library.Servers.Context = s.warn, func() context.Context { return s.ctx }
	o.Warn = func(message string) {
		if !slices.Contains(s.Warnings, message) {
			s.Warnings = append(s.Warnings, message)
		}
		if s.warn != nil {
			s.warn(message)
		}
	}
	go func() {
		for request := range s.requests {
			request()
		}
	}()
	err := s.Do(context.Background(), func() (err error) {
		s.Timeline, err = timeline.Open(t, c.Process, o) // This locks the goroutine to its thread.
		if err == nil {
			s.First, s.Entry = s.Event(), s.Event()
		}
		return err
	})
	if err != nil {
		close(s.requests)
		return nil, err
	}
	if !c.FromFork && c.Program != nil {
		s.Entry = max(s.First, c.Program.First)
	}
	return s, nil
}

// EnterOwnProgram moves Entry, in a process that did not fail, to the first program with debug information: that is no mere wrapper.
func (s *Session) EnterOwnProgram() {
	p := s.Process()
	for _, program := range culprit.Programs(s.Trace, p) {
		if p.Last != 0 && p.Status == 0 && program.First < s.Entry && s.Library.File(program.File, program.Exe).HasSection(".debug_info") {
			s.Entry = max(s.First, program.First)
		}
	}
}

// Close ends every replayed process, and the session's thread. No call of Do may follow.
func (s *Session) Close() {
	s.requests <- s.Timeline.Close
	s.requests <- s.Library.Close // The thread takes this only when the processes are gone.
	close(s.requests)
}

// Do runs work on the session's thread and waits for it. Calls from several
// goroutines take turns, so work must not call Do. If ctx ends, the replay is
// interrupted, Do returns ctx's error, and the next call starts again from First.
func (s *Session) Do(ctx context.Context, work func() error) error {
	select {
	case s.busy <- struct{}{}:
		defer func() { <-s.busy }()
	case <-ctx.Done():
		return ctx.Err()
	}
	done, restart := make(chan error), s.cancelled
	s.ctx, s.cancelled = ctx, false
	s.requests <- func() {
		var err error
		if restart { // This also clears an interrupt that came after the last move had ended.
			_, err = s.Restart()
		}
		if err == nil {
			err = work()
		}
		done <- err
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		s.cancelled = true
	}
	// The timeline forgets an interrupt that comes just as one stage of a move ends, so it is repeated.
	for tick := time.Tick(10 * time.Millisecond); ; {
		s.Interrupt()
		select {
		case <-done:
			return ctx.Err()
		case <-tick:
		}
	}
}

// Start runs a command from a thread that no session can come to have, since its
// tracer would wait for the command too. The channel gets the result of cmd.Wait.
func Start(cmd *exec.Cmd) (ended <-chan error, err error) {
	results := make(chan error, 2)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		results <- err
		if err == nil {
			results <- cmd.Wait()
		}
	}()
	if err := <-results; err != nil {
		return nil, err
	}
	return results, nil
}
