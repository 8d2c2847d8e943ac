package races

import (
	"testing"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
)

func TestTheLeadNamesLinesOfTheProgram(t *testing.T) {
	race := func(address string, library bool) (m Meeting) {
		m.Address = address
		m.Stopped.Backtrace = scene.Backtrace{{Module: "program"}}
		m.Other.Backtrace = scene.Backtrace{{Module: "program", Library: library}}
		return m
	}
	for library, want := range map[bool]string{false: "bad", true: "other"} {
		s := &examiner{Chaos: Chaos{Races: []Meeting{race("bad", library), race("other", false)}}}
		s.chooseLead(nil, Failure{Addresses: []string{"bad"}})
		if lead := s.Races[0]; !lead.Leads || lead.Address != want {
			t.Errorf("want %s to lead: %+v", want, s.Races)
		}
	}
}
