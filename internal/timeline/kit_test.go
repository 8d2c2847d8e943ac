package timeline

import (
	"debug/elf"
	"path/filepath"
	"testing"

	"github.com/zeebo/xxh3"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/moment"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/testkit"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const everySignal = ^tracee.Sigset(0)

// session is a timeline on a fresh recording.
type session struct {
	*Timeline
	t       testing.TB
	trace   *trace.Trace
	symbols map[string]linux.Addr
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func open(t testing.TB, source string, o Options, recordFlags []string, args ...string) *session {
	t.Helper()
	exe := testkit.Compile(t, source, "-no-pie", "-Wl,-z,now")
	box := testkit.New(t)
	dir := filepath.Join(box.Dir, "trace")
	box.Must("reprise", append(append(append([]string{"record", "-o", dir}, recordFlags...), exe), args...)...)
	s := &session{t: t, trace: must(trace.Open(dir)), symbols: map[string]linux.Addr{}}
	t.Cleanup(s.trace.Close)
	file := must(elf.Open(exe))
	defer file.Close() //nolint:errcheck // read-only
	for _, sym := range must(file.Symbols()) {
		s.symbols[sym.Name] = linux.Addr(sym.Value)
	}
	s.Timeline = must(Open(s.trace, &s.trace.Processes[0], o))
	t.Cleanup(s.Close)
	return s
}

func breakAt(addrs ...linux.Addr) *Stops {
	stops := &Stops{Pass: everySignal}
	for _, a := range addrs {
		stops.Breakpoints = append(stops.Breakpoints, Breakpoint{Addr: a})
	}
	return stops
}

func (s *session) watch(name string) *Stops {
	return &Stops{Pass: everySignal, Watchpoints: []Watchpoint{{Range: linux.Span(s.symbols[name], 8)}}}
}

func (s *session) value(name string) uint64 {
	v, _ := s.Space().Raw().Word(s.symbols[name])
	return v
}

// expect fails the test unless a move ended for the given reason.
func (s *session) expect(reason Reason) func(Stop, error) Stop {
	return func(stop Stop, err error) Stop {
		s.t.Helper()
		if err != nil || stop.Reason != reason {
			s.t.Fatalf("stopped for reason %d (%v, %v) at event %d, want reason %d", stop.Reason, err, stop.Err, s.Event(), reason)
		}
		return stop
	}
}

// state is a thread that is about to run an instruction.
type state struct {
	place
	tid            trace.Tid
	regs           [17]uint64
	vector, memory uint64
	watched        uint64
}

func (s state) pc() linux.Addr { return linux.Addr(s.regs[16]) }

func (s *session) stateOf(m *replay.Machine) state {
	space, thread := m.Current()
	st := state{place: placeOf(m), tid: thread.Tid, vector: moment.HashVector(must(space.Xstate(thread)))}
	for n := range 16 {
		st.regs[n] = *thread.Regs.GPR(n)
	}
	st.regs[16] = thread.Regs.Rip
	st.watched, _ = space.Raw().Word(s.symbols["watched"])
	zero := xxh3.Hash(make([]byte, linux.PageSize))
	for _, page := range moment.HashPages(space.Raw(), must(space.WritablePages())) {
		// Pages of files come and go with no change, so they count only where the program's variables are.
		if page.Hash != zero && (page.Addr == s.symbols["watched"].PageDown() || max(page.Addr, linux.Addr(thread.Regs.Rsp))-min(page.Addr, linux.Addr(thread.Regs.Rsp)) < 2*linux.PageSize) {
			st.memory ^= page.Hash
		}
	}
	return st
}

// toInstruction moves w on until one of the process's threads is about to run an instruction.
func (s *session) toInstruction(w *walk) {
	for w.m.Arrived || w.runner(w.m) == nil {
		must(w.next(false))
	}
}

// upcoming returns the next state in which one of the process's threads runs an instruction.
func (s *session) upcoming() state {
	m := must(s.now.Fork())
	defer m.Close()
	s.toInstruction(s.newWalk(m, 0, nil))
	return s.stateOf(m)
}
