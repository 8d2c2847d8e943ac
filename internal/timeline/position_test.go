package timeline

import (
	"math/rand/v2"
	"strings"
	"testing"
)

func TestPositionText(t *testing.T) {
	for _, text := range []string{"118", "118:end", "1:401136.3", "118:w7ffc00404040+8.10000000", "5@42", "5:4011.2:w40+1.1@42", "5:end@42/43"} {
		var p Position
		if err := p.UnmarshalText([]byte(text)); err != nil || p.String() != text {
			t.Errorf("%q reads as %q, %v", text, p, err)
		}
	}
	for _, text := range []string{"", "-1", "1:", "1:40.0", "1:w40+0.1", "1@0", "1/2", "1@2:40.1", "1:end ", "1@99999999999", "99999999999999999999"} {
		if err := new(Position).UnmarshalText([]byte(text)); err == nil {
			t.Errorf("%q is accepted", text)
		}
	}
}

func TestPositionsLeadBackToTheirStates(t *testing.T) {
	for _, program := range []string{"single", "threads", "signals", "processes"} {
		t.Run(program, func(t *testing.T) {
			s := open(t, "testdata/walk.c", Options{}, nil, program)
			s.expect(AtBreakpoint)(s.Continue(Forward, breakAt(s.symbols["begin"])))
			type sample struct {
				Position
				state
				stop Stop
			}
			var samples []sample
			random := rand.New(rand.NewPCG(*seed, 0))
			for range 450 {
				tid := s.last.Tid
				if runner := s.runner(s.now); runner != nil {
					tid = runner.Tid
				}
				stop := must(s.Step(Forward, tid, breakAt()))
				if len(samples) < 20 && (random.IntN(30) == 0 || s.now.Arrived) {
					samples = append(samples, sample{must(s.Position()), s.upcoming(), stop})
				}
			}
			if len(samples) < 10 {
				t.Fatalf("only %d samples", len(samples))
			}
			for _, i := range random.Perm(len(samples)) {
				want := samples[i]
				if stop := must(s.SeekPosition(want.Position)); s.upcoming() != want.state || stop.Tid != want.stop.Tid {
					t.Fatalf("%v opens thread %d at %x, want thread %d at %x", want.Position, stop.Tid, s.upcoming(), want.stop.Tid, want.state)
				}
			}
			never := Position{Event: samples[0].Event, Leg: Leg{Visit: s.symbols["begin"], Count: 99}}
			if _, err := s.SeekPosition(never); err == nil || !strings.Contains(err.Error(), "never reaches") {
				t.Errorf("seeking %v gives %v", never, err)
			}
		})
	}
}
