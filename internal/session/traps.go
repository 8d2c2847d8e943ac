package session

import (
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/x86/bytecode"
)

// Trap asks to see each thread that reaches an instruction.
type Trap struct {
	Addr linux.Addr
	// Tests is bytecode that runs in the process, and spares the stop unless one of them holds. With none, every visit stops.
	// Another trap at the address may stop the thread too, so Visited must decide for itself.
	Tests   [][]byte
	Visited func(*replay.Thread, timeline.Position) error
}

// traps gives all who share a sweep one site for each address, since a position counts the visits of a site.
type traps struct {
	owners []any
	owned  map[any][]Trap
	at     map[linux.Addr][]Trap
	sites  map[linux.Addr]*timeline.Site
}

// SetTraps replaces an owner's traps, and sets Sites. At one address, owners take turns in the order of their first calls.
func (s *Sweep) SetTraps(owner any, list []Trap) {
	ts := &s.traps
	if ts.owned == nil {
		ts.owned = map[any][]Trap{}
	}
	if _, known := ts.owned[owner]; !known {
		ts.owners = append(ts.owners, owner)
	}
	old := ts.sites
	ts.owned[owner], ts.at, ts.sites, s.Sites = list, map[linux.Addr][]Trap{}, map[linux.Addr]*timeline.Site{}, nil
	for _, owner := range ts.owners {
		for _, t := range ts.owned[owner] {
			ts.at[t.Addr] = append(ts.at[t.Addr], t)
			if ts.sites[t.Addr] != nil {
				continue
			}
			ts.sites[t.Addr] = old[t.Addr]
			if old[t.Addr] == nil {
				ts.sites[t.Addr] = ts.newSite(t.Addr)
			}
			s.Sites = append(s.Sites, ts.sites[t.Addr])
		}
	}
	for addr, here := range ts.at {
		var tests [][]byte
		for _, t := range here {
			tests = append(tests, t.Tests...)
		}
		if slices.ContainsFunc(here, func(t Trap) bool { return t.Tests == nil }) {
			tests = nil
		}
		ts.sites[addr].Condition = bytecode.Compile(addr, tests)
	}
}

func (ts *traps) newSite(addr linux.Addr) *timeline.Site {
	return &timeline.Site{Breakpoint: timeline.Breakpoint{Addr: addr}, Visited: func(thread *replay.Thread, at timeline.Position) error {
		for _, t := range ts.at[addr] {
			if err := t.Visited(thread, at); err != nil {
				return err
			}
		}
		return nil
	}}
}
