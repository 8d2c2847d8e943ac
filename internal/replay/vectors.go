package replay

import (
	"errors"
	"sync"

	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

// A thread's vector and x87 registers are in one of three places: in the real thread if they are
// loaded, in Thread.xstate if that is not nil, and otherwise in its save area, where the agent switches them.

// stateSize is the size of this processor's XSAVE image.
var stateSize = sync.OnceValue(cpu.StateSize)

// lendVectors gives t a save area, where its vector registers then lie unless they are loaded. It reports whether it could.
func (s *Space) lendVectors(t *Thread) bool {
	if t.area == 0 {
		t.area = s.takeArea()
	}
	if t.area == 0 {
		return false
	}
	if s.loaded != t.Tid && t.xstate != nil {
		// The slow way reports what is wrong with such an image.
		if xstate := cpu.WidenState(t.xstate); len(xstate) != stateSize() || s.mem.Write(t.area, xstate) != nil {
			return false
		}
	}
	t.xstate = nil
	return true
}

// load gives the real thread t's vector registers and segments.
func (s *Space) load(t *Thread) error {
	if err := s.loadSegments(t); err != nil || s.loaded == t.Tid {
		return err
	}
	xstate, err := s.Xstate(t)
	if previous := s.Threads[s.loaded]; previous != nil && err == nil {
		previous.xstate, err = s.live.Xstate()
	}
	if err != nil {
		return err
	}
	s.loaded = t.Tid
	return s.live.SetXstate(xstate)
}

// Xstate returns t's vector and x87 registers, in the standard XSAVE layout.
func (s *Space) Xstate(t *Thread) ([]byte, error) {
	switch {
	case s.loaded == t.Tid:
		return s.live.Xstate()
	case t.xstate != nil || t.area == 0:
		return cpu.WidenState(t.xstate), nil
	}
	xstate := make([]byte, stateSize())
	err := s.mem.Read(t.area, xstate)
	cpu.AsFromPtrace(xstate)
	return xstate, err
}

// SetXstate replaces what Xstate returns.
func (s *Space) SetXstate(t *Thread, xstate []byte) error {
	xstate = cpu.WidenState(xstate)
	if len(xstate) > cpu.PortableSize && len(xstate) != stateSize() {
		return errors.New("the program used registers beyond x86-64-v3, such as AVX-512's, that this processor lacks " +
			"or saves in another layout; replay on one like that which recorded")
	}
	t.xstate = xstate
	if s.loaded == t.Tid {
		return s.live.SetXstate(xstate)
	}
	return nil
}
