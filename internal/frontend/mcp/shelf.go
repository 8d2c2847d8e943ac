package mcp

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/store"
)

// shelf keeps each trace open while a call or a replay uses it.
type shelf struct {
	inUse func(*trace.Trace) bool

	mu      sync.Mutex
	open    []*shelved
	current string // the path of the one last used
}

type shelved struct {
	*trace.Trace
	// stamp tells it from another trace that comes to have its name, and from its own later self while it is recorded.
	stamp os.FileInfo
	users int
}

// with runs work on the trace that a name stands for. An empty name means the one last used, or else the latest.
func (s *shelf) with(name string, work func(*trace.Trace) error) error {
	t, err := s.take(name)
	if err != nil {
		return err
	}
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		t.users--
	}()
	return work(t.Trace)
}

func (s *shelf) take(name string) (*shelved, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	path, err := store.Find(cmp.Or(name, s.current))
	if err != nil {
		return nil, err
	}
	stamp, err := os.Stat(filepath.Join(path, trace.EventsName))
	if err != nil {
		stamp, _ = os.Stat(path) // It is a pack, or else Open says what is wrong.
	}
	i := slices.IndexFunc(s.open, func(t *shelved) bool {
		return os.SameFile(t.stamp, stamp) && t.stamp.ModTime().Equal(stamp.ModTime()) && t.stamp.Size() == stamp.Size()
	})
	if i < 0 {
		t, err := store.Open(path, func(uint64) {})
		if err != nil {
			return nil, err
		}
		s.open, i = append(s.open, &shelved{Trace: t, stamp: stamp}), len(s.open)
	}
	taken := s.open[i]
	taken.users, s.current = taken.users+1, path
	s.open = slices.DeleteFunc(s.open, func(t *shelved) bool {
		idle := t.users == 0 && !s.inUse(t.Trace)
		if idle {
			t.Close()
		}
		return idle
	})
	return taken, nil
}

func (s *shelf) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.open {
		t.Close()
	}
	s.open = nil
}
