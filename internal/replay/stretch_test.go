package replay

import (
	"debug/elf"
	"errors"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/moment"
	"github.com/reprise-dev/reprise/internal/probe"
	"github.com/reprise-dev/reprise/internal/testkit"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// ring is a recording of testdata/switches.c.
type ring struct {
	*Host
	t       *testing.T
	output  string
	symbols []elf.Symbol
}

func recordRing(t *testing.T, threads, rounds string, flags ...string) *ring {
	t.Helper()
	exe, box := testkit.Compile(t, "testdata/switches.c", "-no-pie"), testkit.New(t)
	dir := filepath.Join(box.Dir, "trace")
	recorded := box.Must("reprise", slices.Concat([]string{"record", "-o", dir}, flags, []string{exe, threads, rounds})...)
	opened, file := must(trace.Open(dir)), must(elf.Open(exe))
	defer file.Close() //nolint:errcheck // read-only
	t.Cleanup(opened.Close)
	r := &ring{must(NewHost(opened)), t, recorded.Stdout, must(file.Symbols())}
	t.Cleanup(r.Close)
	return r
}

func (r *ring) address(name string) linux.Addr {
	return linux.Addr(r.symbols[slices.IndexFunc(r.symbols, func(s elf.Symbol) bool { return s.Name == name })].Value)
}

func (r *ring) begin() *Machine {
	m := must(r.Begin(Start{Plan: Plans(r.Trace)[0]}, false))
	r.t.Cleanup(m.Close)
	return m
}

// runWhile replays, for as long as there are events and more says so.
func runWhile(m *Machine, c Control, more func(probe.Outcome) bool) (err error) {
	for out := (probe.Outcome{}); err == nil && m.Next != nil && more(out); {
		if m.Arrived {
			out, err = probe.Outcome{}, m.Apply()
		} else {
			out, err = m.Run(&c)
		}
	}
	return err
}

func toEnd(probe.Outcome) bool { return true }

func (r *ring) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// toHit runs to a visit of passed, after skipping some.
func (r *ring) toHit(m *Machine, through trace.Seq, skip uint64) {
	r.t.Helper()
	c := Control{Through: through, Probes: []*probe.Probe{{At: r.address("passed"), Skip: skip}}}
	r.check(runWhile(m, c, func(out probe.Outcome) bool { return out.Reason != probe.Hit }))
}

// expectSame compares all that a debugger sees of the threads of two machines.
func (r *ring) expectSame(fast, slow *Machine) {
	r.t.Helper()
	if fast.Next.Seq != slow.Next.Seq || fast.Consumed != slow.Consumed {
		r.t.Fatalf("at %d+%d, want %d+%d", fast.Next.Seq, fast.Consumed, slow.Next.Seq, slow.Consumed)
	}
	ours, theirs := fast.Spaces[fast.Next.Space], slow.Spaces[slow.Next.Space]
	for tid, want := range theirs.Threads {
		got := ours.Threads[tid]
		if got == nil || !moment.SameRegs(&got.Regs, &want.Regs) || !reflect.DeepEqual(got.Call, want.Call) {
			r.t.Fatalf("before event %d, thread %d is %+v, want %+v", slow.Next.Seq, tid, got, want)
		}
		const mxcsr = 24
		a, b := must(ours.Xstate(got)), must(theirs.Xstate(want))
		if moment.HashVector(a) != moment.HashVector(b) || le.Uint32(a[mxcsr:]) != le.Uint32(b[mxcsr:]) {
			r.t.Fatalf("before event %d, thread %d has other vector registers: %x", slow.Next.Seq, tid, moment.ChangedLanes(a, b))
		}
	}
}

func TestSwitchesNeedFewStops(t *testing.T) {
	for _, c := range []struct {
		name, threads, rounds string
		flags                 []string
		withoutBases          bool
		most                  uint64
	}{
		{name: "few threads", threads: "4", rounds: "1500", most: 400},
		{name: "no FSGSBASE", threads: "4", rounds: "1500", withoutBases: true, most: 400},
		{name: "portable", threads: "4", rounds: "1500", flags: []string{"--portable"}, most: 400},
		{name: "many threads", threads: "200", rounds: "40", most: 400 + 200*15}, // each must start and end
	} {
		t.Run(c.name, func(t *testing.T) {
			r := recordRing(t, c.threads, c.rounds, c.flags...)
			r.stretch.script.Bases = r.stretch.script.Bases && !c.withoutBases
			m, output := r.begin(), ""
			m.Output = func(_ *trace.Event, _ int, data []byte) { output += string(data) }
			r.check(runWhile(m, Control{Through: forever}, toEnd))
			if output != r.output || r.Stops() > c.most {
				t.Errorf("it printed %q in %d stops, want %q in at most %d", output, r.Stops(), r.output, c.most)
			}
		})
	}
}

func TestStretchesEndInTrueStates(t *testing.T) {
	r, random := recordRing(t, "5", "600"), rand.New(rand.NewPCG(1, 0))
	fast, slow := r.begin(), r.begin()
	for range 40 {
		if skip := random.Uint64N(60); random.IntN(2) == 0 {
			r.toHit(fast, forever, skip)
			r.toHit(slow, 0, skip)
			r.expectSame(fast, slow)
		}
		last := fast.Next.Seq + trace.Seq(random.IntN(100))
		// Deadlines end stretches anywhere, the agent included.
		for fast.Next.Seq <= last {
			c, runs := Control{Through: last, Deadline: tracee.Now() + time.Duration(random.IntN(100))*time.Microsecond}, 0
			r.check(runWhile(fast, c, func(probe.Outcome) bool { runs++; return runs == 1 }))
		}
		r.check(runWhile(slow, Control{}, func(probe.Outcome) bool { return slow.Next.Seq <= last }))
		r.expectSame(fast, slow)
		checkpoint := must(fast.Fork())
		t.Cleanup(checkpoint.Close)
		fast.Close()
		fast = checkpoint
	}
	r.check(runWhile(fast, Control{Through: forever}, toEnd))
}

// The indexes of faults in testdata/switches.c.
const (
	wrongRegister = iota
	wrongCall
	wrongArgument
	crash
	spin
)

// planted returns a machine that will go wrong in the middle round.
func (r *ring) planted(fault linux.Addr) *Machine {
	m := r.begin()
	r.toHit(m, forever, 0)
	s, _ := m.Current()
	r.check(s.mem.Write(r.address("faults")+fault, []byte{1}))
	return m
}

func TestDivergenceInAStretch(t *testing.T) {
	r := recordRing(t, "3", "160")
	for fault, says := range map[linux.Addr]string{wrongRegister: "r13 is 0x1", wrongCall: "it made getpid",
		wrongArgument: "it made futex", crash: "it raised SIGSEGV"} {
		got, _ := errors.AsType[*Divergence](runWhile(r.planted(fault), Control{Through: forever}, toEnd))
		want, _ := errors.AsType[*Divergence](runWhile(r.planted(fault), Control{}, toEnd))
		if got == nil || want == nil || *got != *want || !strings.Contains(got.What, says) {
			t.Errorf("fault %d is reported as\n%v, and with no stretches as\n%v", fault, got, want)
		}
	}
}

// The time-out of a lost thread applies to an event that is run by itself.
func TestLostThreadEndsAStretch(t *testing.T) {
	r := recordRing(t, "3", "160")
	m := r.planted(spin)
	for m.spent == 0 {
		c := Control{Through: forever, Deadline: tracee.Now() + 20*time.Millisecond}
		r.check(runWhile(m, c, func(out probe.Outcome) bool { return out.Reason != probe.Paused }))
	}
	m.spent = time.Hour
	if err := runWhile(m, Control{Through: forever}, toEnd); err == nil || !strings.Contains(err.Error(), "it kept running") {
		t.Errorf("the thread was not given up: %v", err)
	}
}
