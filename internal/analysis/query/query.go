// Package query answers log and writes, each by a sweep forwards through one process.
package query

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
	"github.com/reprise-dev/reprise/internal/symbols/expr"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
)

// mostFrames bounds a backtrace.
const mostFrames = 100

// Options says what part of a recording a query is about.
type Options struct {
	Trace    *trace.Trace
	Timeline *timeline.Timeline
	// From is the event after which the query starts, and To the last that it includes.
	From, To  trace.Seq
	Backtrace bool
	// Notify receives remarks that are not results.
	Notify func(message string)
}

// Moment is what every result has.
type Moment struct {
	Position  timeline.Position
	Pid, Tid  trace.Tid
	Backtrace []source.Frame // if it was asked for
}

// session follows the code that is loaded during a sweep.
type session struct {
	Options
	timeline.Sweep
	library *source.Library
	catalog debuginfo.Catalog
	// executables are what the process runs from From on. libraries is nil until allFiles has run.
	executables, libraries []*source.File

	program *source.Program
	modules []*source.Module // the executable first
}

func newSession(o Options) (*session, error) {
	s := &session{Options: o, library: source.NewLibrary(o.Trace), catalog: debuginfo.Catalog{}}
	for _, id := range o.Timeline.Process().Spaces {
		if space := o.Trace.Space(id); space != nil && space.First <= o.To {
			if space.First <= o.From {
				s.executables = nil
			}
			s.executables = append(s.executables, s.executable(space))
		}
	}
	if len(s.executables) == 0 {
		return nil, fmt.Errorf("process %d starts after event %d", o.Timeline.Process().Pid, o.To)
	}
	slices.Reverse(s.executables) // the last is what wrappers lead to
	s.Code = func(r linux.Range) bool {
		return slices.ContainsFunc(s.modules, func(m *source.Module) bool { return m.Overlaps(r) })
	}
	return s, nil
}

func (s *session) executable(space *trace.Space) *source.File {
	for i := 0; space.File == "" && space.Forked && s.Trace.Space(space.Parent) != nil && i < len(s.Trace.Spaces); i++ {
		space = s.Trace.Space(space.Parent)
	}
	return s.library.File(space.File, space.Exe)
}

// allFiles lists the executables, and then every library that the process ever maps. That takes reading its events.
func (s *session) allFiles() ([]*source.File, error) {
	if s.libraries != nil {
		return slices.Concat(s.executables, s.libraries), nil
	}
	s.libraries = []*source.File{}
	seen := map[trace.SpaceID]bool{}
	for _, id := range s.Timeline.Process().Spaces {
		for space := s.Trace.Space(id); space != nil && !seen[space.ID]; space = s.Trace.Space(space.Parent) {
			seen[space.ID] = true
			if err := s.noteLibraries(space.ID); err != nil {
				return nil, err
			}
			if !space.Forked {
				break
			}
		}
	}
	return s.allFiles()
}

func (s *session) noteLibraries(id trace.SpaceID) error {
	if origin := s.Trace.Origin; origin != nil && origin.Image(id) != nil {
		s.noteMapped(origin.Image(id).Ops)
	}
	for cursor := s.Trace.Events(id); ; {
		e, err := cursor.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		s.noteMapped(e.Ops)
	}
}

func (s *session) noteMapped(ops []trace.Op) {
	for _, op := range ops {
		if op.Kind != trace.OpMap || op.File == "" || op.Prot&unix.PROT_EXEC == 0 {
			continue
		}
		if f := s.library.File(op.File, op.Name); !slices.Contains(s.executables, f) && !slices.Contains(s.libraries, f) {
			s.libraries = append(s.libraries, f)
		}
	}
}

// rehearse compiles before anything is replayed, so that mistakes show at once.
// It tries the executables alone first, since finding the libraries takes time.
func (s *session) rehearse(compile func(modules []*source.Module) error) error {
	unplaced := func(files []*source.File) (modules []*source.Module) {
		for _, f := range files {
			modules = append(modules, &source.Module{File: f})
		}
		return modules
	}
	if compile(unplaced(s.executables)) == nil {
		return nil
	}
	files, err := s.allFiles()
	if err != nil {
		return err
	}
	if err = compile(unplaced(files)); err != nil && files[0].Err() != nil {
		return files[0].Err()
	}
	return err
}

// sweep calls loaded at the start, and whenever a module may have come or gone.
func (s *session) sweep(from trace.Seq, loaded func() error) error {
	s.Sites, s.Stores = nil, nil
	s.Loaded = func() error {
		space := s.Timeline.Space()
		s.program = s.library.Program(s.Timeline.Mappings(), space)
		exe := s.executable(space.Space)
		s.modules = slices.Clone(s.program.Modules)
		if i := slices.IndexFunc(s.modules, func(m *source.Module) bool { return m.File == exe }); i >= 0 {
			s.modules[0], s.modules[i] = s.modules[i], s.modules[0]
		} else {
			s.modules = slices.Insert(s.modules, 0, &source.Module{File: exe})
		}
		return loaded()
	}
	return s.Timeline.Sweep(&s.Sweep, from, s.To)
}

func (s *session) state(t *replay.Thread) *expr.State {
	space := s.Timeline.Space()
	return &expr.State{Mem: space, Regs: &t.Regs, Xstate: func() ([]byte, error) { return space.Xstate(t) }}
}

func (s *session) notify(format string, args ...any) { s.Notify(fmt.Sprintf(format, args...)) }

func count(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}
