package session

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Sweep is a run forwards through a range of events, which keeps track of the code that is loaded.
type Sweep struct {
	*Session
	timeline.Sweep
	// After is the event after which the sweep starts, and To is the last that it includes.
	After, To trace.Seq
	// Modules is the code that is loaded now, with the executable first.
	Modules []*source.Module

	// executables are what the process runs within the range. libraries is nil until allFiles has run.
	executables, libraries []*source.File
	traps                  traps
}

// NewSweep prepares a sweep. It replays nothing.
func (s *Session) NewSweep(r Range) (*Sweep, error) {
	sw := &Sweep{Session: s, After: max(max(r.From, 1)-1, s.First), To: r.To}
	for _, id := range s.Process().Spaces {
		if space := s.Trace.Space(id); space != nil && space.First <= r.To {
			if space.First <= sw.After {
				sw.executables = nil
			}
			sw.executables = append(sw.executables, sw.executable(space))
		}
	}
	if len(sw.executables) == 0 {
		return nil, fmt.Errorf("process %d starts after event %d", s.Process().Pid, r.To)
	}
	slices.Reverse(sw.executables) // The last is the real program, and the others are wrappers.
	sw.Code = func(r linux.Range) bool {
		return slices.ContainsFunc(sw.Modules, func(m *source.Module) bool { return m.Overlaps(r) })
	}
	return sw, nil
}

// Run replays the range. It calls loaded at the start, and whenever a module may have come or gone.
func (s *Sweep) Run(loaded func() error) error {
	s.Sites, s.Stores, s.traps = nil, nil, traps{}
	s.Loaded = func() error {
		if err := s.ctx.Err(); err != nil {
			return err // The seek to the start may have been cut short.
		}
		s.program = nil
		exe := s.executable(s.Space().Space)
		s.Modules = slices.Clone(s.Program().Modules)
		if i := slices.IndexFunc(s.Modules, func(m *source.Module) bool { return m.File == exe }); i >= 0 {
			s.Modules[0], s.Modules[i] = s.Modules[i], s.Modules[0]
		} else {
			s.Modules = slices.Insert(s.Modules, 0, &source.Module{File: exe})
		}
		return loaded()
	}
	err := s.Timeline.Sweep(&s.Sweep, s.After, s.To)
	s.program = nil
	return cmp.Or(s.ctx.Err(), err)
}

// Precompile tries compile before anything is replayed, so that mistakes show at once.
// It starts with the executables alone, since finding the libraries takes time.
func (s *Sweep) Precompile(compile func(modules []*source.Module) error) error {
	unloaded := func(files []*source.File) (modules []*source.Module) {
		for _, f := range files {
			modules = append(modules, &source.Module{File: f})
		}
		return modules
	}
	if compile(unloaded(s.executables)) == nil {
		return nil
	}
	files, err := s.allFiles()
	if err != nil {
		return err
	}
	if err = compile(unloaded(files)); err != nil && files[0].Err() != nil {
		return files[0].Err()
	}
	return err
}

func (s *Sweep) executable(space *trace.Space) *source.File {
	for i := 0; space.File == "" && space.Forked && s.Trace.Space(space.Parent) != nil && i < len(s.Trace.Spaces); i++ {
		space = s.Trace.Space(space.Parent)
	}
	return s.Library.File(space.File, space.Exe)
}

// allFiles lists the executables, and then every library that the process ever maps. That takes reading its events.
func (s *Sweep) allFiles() ([]*source.File, error) {
	if s.libraries != nil {
		return slices.Concat(s.executables, s.libraries), nil
	}
	s.libraries = []*source.File{}
	seen := map[trace.SpaceID]bool{}
	for _, id := range s.Process().Spaces {
		for space := s.Trace.Space(id); space != nil && !seen[space.ID]; space = s.Trace.Space(space.Parent) {
			seen[space.ID] = true
			if origin := s.Trace.Origin; origin != nil && origin.Image(space.ID) != nil {
				s.addLibraries(origin.Image(space.ID).Ops)
			}
			if err := s.Events(space.ID, math.MaxUint64, func(e *trace.Event) error { s.addLibraries(e.Ops); return nil }); err != nil {
				return nil, err
			}
			if !space.Forked {
				break
			}
		}
	}
	return s.allFiles()
}

func (s *Sweep) addLibraries(ops []trace.Op) {
	for _, op := range ops {
		if op.Kind != trace.OpMap || op.File == "" || op.Prot&unix.PROT_EXEC == 0 {
			continue
		}
		if f := s.Library.File(op.File, op.Name); !slices.Contains(s.executables, f) && !slices.Contains(s.libraries, f) {
			s.libraries = append(s.libraries, f)
		}
	}
}

// Events reads an address space's events from the trace, up to the one that holds event number to.
func (s *Session) Events(space trace.SpaceID, to trace.Seq, visit func(*trace.Event) error) error {
	for cursor := s.Trace.Events(space); ; {
		e, err := cursor.Next()
		if errors.Is(err, io.EOF) || err == nil && e.CallSeq(0) > to {
			return nil
		}
		if err == nil {
			err = visit(e)
		}
		if err != nil {
			return err
		}
	}
}

// Result is what every result of a sweep begins with. The field names here are a promise to scripts.
type Result struct {
	Position  timeline.Position `json:"position"`
	Pid       trace.Tid         `json:"pid"`
	Tid       trace.Tid         `json:"tid"`
	Backtrace []source.Frame    `json:"backtrace,omitempty"`
}
