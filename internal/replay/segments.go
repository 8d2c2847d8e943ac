package replay

import (
	"cmp"

	"github.com/reprise-dev/reprise/internal/tracee"
)

// A 32-bit thread finds its own variables through a segment. Each thread has its own descriptors for those.

// setSegments gives t the descriptors in data, which is empty if it has none.
func (t *Thread) setSegments(data []byte) {
	t.segments = nil
	if len(data) > 0 {
		t.segments = new(tracee.ThreadAreas)
		copy(t.segments[:], data)
	}
}

// loadSegments gives the real thread t's descriptors.
func (p *process) loadSegments(t *Thread) error {
	if p.segments == t.segments {
		return nil
	}
	p.segments = t.segments
	return p.live.SetThreadAreas(*cmp.Or(t.segments, &tracee.ThreadAreas{}))
}
