// Package async holds what io_uring and AIO have in common.
//
// The kernel writes the outputs of an asynchronous request at a time that nobody can see. So it is never given
// the program's buffer, but a mirror of it. The data is copied over at the point where the program learns of the completion.
package async

import (
	"time"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/journal"
	"github.com/reprise-dev/reprise/internal/record/mappings"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/stdio"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// Parts is what asynchronous I/O needs of the rest of the recorder.
type Parts struct {
	Journal  *journal.Journal
	Mappings *mappings.Tracker
	Streams  stdio.Streams
	Warn     func(format string, args ...any)
	// Absent has the program see a kernel with no asynchronous I/O.
	Absent bool
}

// Common is the state that both interfaces use.
type Common struct {
	Parts
	// FallsShort has a function for each role whose calls wait for several things. Given the sum of a
	// call's results, it reports whether the call would have gone on waiting, had nothing woken it.
	FallsShort map[linux.Role]func(t *proc.Task, c *proc.Call, done uint64) bool

	spaces             map[*proc.Space]*space
	repeats            map[*proc.Task]*repeat
	unreported         map[tracee.Inode]bool // files that requests with no completion have changed
	queues             int                   // in all spaces
	interval, nextPoll time.Duration
}

// space is an address space that has had a queue.
type space struct {
	mirror Mirror
	queues []Queue
	mark   uint32 // their progress at the last poll
	asked  bool   // a thread has been asked to stop for its completions
	blind  bool   // what the agent has been told
}

// New returns the state of a recording that has made no request yet.
func New(parts Parts) *Common {
	return &Common{Parts: parts, FallsShort: map[linux.Role]func(*proc.Task, *proc.Call, uint64) bool{},
		spaces: map[*proc.Space]*space{}, repeats: map[*proc.Task]*repeat{}, unreported: map[tracee.Inode]bool{}, interval: longestPoll}
}

func (a *Common) space(s *proc.Space) *space {
	if a.spaces[s] == nil {
		a.spaces[s] = &space{}
	}
	return a.spaces[s]
}

// Mirror returns that of a space.
func (a *Common) Mirror(s *proc.Space) *Mirror { return &a.space(s).mirror }

// Fork is told of s, a new fork of parent. Its agent has been told what the parent's has.
func (a *Common) Fork(s, parent *proc.Space) {
	if from := a.spaces[parent]; from != nil {
		a.space(s).blind = from.blind
	}
}

// Forget drops a space that has ended.
func (a *Common) Forget(s *proc.Space) {
	if state := a.spaces[s]; state != nil {
		a.queues -= len(state.queues)
		delete(a.spaces, s)
	}
}

// Leave drops a task that is leaving its space.
func (a *Common) Leave(t *proc.Task) { delete(a.repeats, t) }
