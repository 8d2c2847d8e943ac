// Package races says what chaos did to a recorded process, and which of the meetings that it saw are data races.
// It goes to each meeting in a replay and reads both instructions there, so it never reports a race that was not seen.
package races

import (
	"cmp"
	"slices"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/steps"
	"github.com/reprise-dev/reprise/internal/x86/insn"
)

const (
	// mostSwitches bounds the switches that are looked up, and mostMeetings the meetings.
	mostSwitches, mostMeetings = 16, 12
	// fewSwitches is the number of places at which chaos can have stopped threads, for a race at one to lead the report.
	fewSwitches = 3
)

// Chaos is what chaos did to a process, and what it saw.
type Chaos struct {
	// Races lists the data races that were witnessed, the likeliest cause first.
	Races    []Meeting `json:"races,omitempty"`
	Switches []Switch  `json:"forced_switches,omitempty"`
	// Unlisted counts the switches that are left out.
	Unlisted int `json:"unlisted_switches,omitempty"`
}

// Meeting is two threads at the same memory, one of them writing, with nothing to order them.
type Meeting struct {
	Address  string `json:"address"`
	Variable string `json:"variable,omitempty"`
	// Stopped stood still before its access, while Other made its own.
	Stopped Access `json:"stopped"`
	Other   Access `json:"other"`
	// Leads is set for the race, if any, that the report begins with. docs/explain.md gives the rule.
	Leads bool `json:"leads,omitempty"`

	key MeetingKey
}

// MeetingKey tells a meeting from those of other instructions, in any run.
// It holds the stopped thread's instruction, and the one after the other thread's.
type MeetingKey [2]trace.Site

// Access is a thread just before an access to memory.
type Access struct {
	scene.Site
	// Kind is "read", "write" or "update".
	Kind string `json:"kind"`
}

// Switch is a line at which chaos took the turn from a thread. Its site is that of the meeting, or else of the first time.
type Switch struct {
	scene.Site
	// Kind is "held", "split", "stalled", "yielded" or "torn".
	Kind  string `json:"kind"`
	Times int    `json:"times"`
	// Met is set if another thread meanwhile touched the memory that this one was about to, whether or not that is a data race.
	Met *Meeting `json:"met,omitempty"`
}

// examiner fills in one Chaos.
type examiner struct {
	*scene.Scene
	Chaos
	texts map[string][]string // holds the lines of the source files that have been read
	units map[*source.Unit]*unit
}

func newExaminer(in *scene.Scene) *examiner {
	return &examiner{Scene: in, texts: map[string][]string{}, units: map[*source.Unit]*unit{}}
}

// Failure is what is known of how the process failed.
type Failure struct {
	None bool
	// Addresses lists the memory that a bad value passed through.
	Addresses []string
}

// Examine says what chaos did to the scene's process. It moves, and must run inside Do.
func Examine(in *scene.Scene, failure Failure) (Chaos, error) {
	s := newExaminer(in)
	if !s.Trace.Header.Chaos {
		return s.Chaos, nil
	}
	events, err := s.chaosEvents()
	if err != nil {
		return s.Chaos, err
	}
	meetings, err := s.examineMeetings(events)
	if err == nil {
		s.chooseLead(events, failure)
		err = s.listSwitches(events, meetings)
	}
	return s.Chaos, err
}

// Judge gives the data race, or nil, for each kind of meeting in the process that is wanted. It moves, and must run inside Do.
func Judge(in *scene.Scene, wanted func(MeetingKey) bool) (map[MeetingKey]*Meeting, error) {
	s, verdicts := newExaminer(in), map[MeetingKey]*Meeting{}
	events, err := s.chaosEvents()
	if err != nil {
		return nil, err
	}
	for _, e := range firstMeetings(events) {
		if !wanted(KeyOf(e.Chaos)) {
			continue
		}
		m, isRace, err := s.examine(e)
		if err != nil {
			return nil, err
		}
		if !isRace {
			m = nil
		}
		verdicts[KeyOf(e.Chaos)] = m
	}
	return verdicts, nil
}

// KeyOf is for a note that has a meeting.
func KeyOf(note *trace.Chaos) MeetingKey { return MeetingKey{note.Met.Site, note.Site} }

func (s *examiner) chaosEvents() (events []*trace.Event, err error) {
	for _, id := range s.Process().Spaces {
		if space := s.Trace.Space(id); err == nil && space != nil && space.Pid == s.Process().Pid {
			err = s.Events(id, s.To, func(e *trace.Event) error {
				if e.Chaos != nil && max(s.From, s.First) <= e.Seq && e.Seq <= s.To {
					events = append(events, &trace.Event{Seq: e.Seq, Tid: e.Tid, Chaos: e.Chaos})
				}
				return nil
			})
		}
	}
	return events, err
}

// firstMeetings lists the first meeting of each pair of instructions.
func firstMeetings(events []*trace.Event) (distinct []*trace.Event) {
	seen := map[MeetingKey]bool{}
	for _, e := range events {
		if e.Chaos.Met != nil && !seen[KeyOf(e.Chaos)] {
			seen[KeyOf(e.Chaos)], distinct = true, append(distinct, e)
		}
	}
	return distinct
}

// choose returns up to n of the events, in order. It leaves out the earliest, but the telling ones only if it must.
func choose(events []*trace.Event, n int, telling func(*trace.Chaos) bool) []*trace.Event {
	chosen := slices.Clone(events)
	for _, dropsTelling := range []bool{false, true} {
		excess := len(chosen) - n
		chosen = slices.DeleteFunc(chosen, func(e *trace.Event) bool {
			drop := excess > 0 && telling(e.Chaos) == dropsTelling
			if drop {
				excess--
			}
			return drop
		})
	}
	return chosen
}

func isAimed(note *trace.Chaos) bool { return note.Force == trace.Held || note.Force == trace.Torn }

// examineMeetings returns some of those, and notes the races among them.
func (s *examiner) examineMeetings(events []*trace.Event) (meetings []*Meeting, err error) {
	distinct := firstMeetings(events)
	if len(distinct) > mostMeetings {
		s.Note("Only %d of %d meetings of threads at one address were looked at.", mostMeetings, len(distinct))
	}
	atAim := func(note *trace.Chaos) bool {
		return slices.ContainsFunc(events, func(e *trace.Event) bool { return isAimed(e.Chaos) && e.Chaos.Site == note.Met.Site })
	}
	for _, e := range choose(distinct, mostMeetings, atAim) {
		m, isRace, err := s.examine(e)
		if err != nil {
			return nil, err
		}
		if m != nil {
			meetings = append(meetings, m)
		}
		if isRace && !slices.ContainsFunc(s.Races, m.sameLines) {
			s.Races = append(s.Races, *m)
		}
	}
	return meetings, nil
}

func (m *Meeting) sameLines(o Meeting) bool {
	a, b, c, d := place(&m.Stopped.Site), place(&m.Other.Site), place(&o.Stopped.Site), place(&o.Other.Site)
	return a == c && b == d || a == d && b == c
}

func place(site *scene.Site) string { return site.Backtrace.Own().Place() }

// examine goes to just before the access that set off a debug register, where both threads stand before theirs.
// It returns nil unless their instructions bear the meeting out.
func (s *examiner) examine(e *trace.Event) (_ *Meeting, isRace bool, err error) {
	met := e.Chaos.Met
	if _, err := s.Seek(e.Seq); err != nil || s.Thread(e.Tid) == nil || s.Thread(met.Tid) == nil {
		return nil, false, err
	}
	s.Stop.Tid = e.Tid
	if moved, err := s.ReverseStep(); !moved || err != nil || s.Event() < met.Event || s.Thread(met.Tid) == nil {
		return nil, false, err
	}
	other, err := s.Site()
	if err != nil {
		return nil, false, err
	}
	memory, regs := insn.Mem(uint64(met.Addr), uint64(met.Len)), source.RegistersOf(&s.Thread(met.Tid).Regs)
	stopped := scene.Site{Tid: met.Tid, Position: other.Position, Backtrace: s.Backtrace(s.StackOf(regs))}
	stopped.Position.Pid, stopped.Position.Tid = s.Process().Pid, met.Tid
	a, b := s.sideOf(&stopped, memory), s.sideOf(other, memory)
	if a == nil || b == nil || !a.Writes && !b.Writes {
		return nil, false, nil
	}
	m := &Meeting{Address: scene.Hex(memory.Start), Stopped: Access{stopped, a.kind()}, Other: Access{*other, b.kind()}, key: KeyOf(e.Chaos)}
	m.Variable = cmp.Or(s.Variable(memory, regs), s.Variable(memory, source.RegistersOf(s.Regs())))
	return m, isDataRace(a, b), nil
}

// hasOwnLines reports whether both backtraces have a frame of the program's own. A tail call into a library leaves none.
func hasOwnLines(m Meeting) bool {
	return !m.Stopped.Backtrace.Own().Library && !m.Other.Backtrace.Own().Library
}

// chooseLead puts first a race on memory that the bad value passed through, or else the last, if chaos did little besides.
// One that names two lines of the program takes the place of one that does not.
func (s *examiner) chooseLead(events []*trace.Event, failure Failure) {
	races := s.Races
	slices.Reverse(races)
	i := slices.IndexFunc(races, func(m Meeting) bool { return slices.Contains(failure.Addresses, m.Address) })
	places := map[trace.Site]bool{}
	for _, e := range events {
		if note := e.Chaos; note.Force != trace.Unforced && note.Force != trace.Yielded && note.Met == nil {
			places[note.Site] = true
		}
	}
	if i < 0 && len(races) > 0 && (len(places) <= fewSwitches || failure.None) {
		i = 0
	}
	if own := slices.IndexFunc(races, hasOwnLines); i >= 0 && own >= 0 && !hasOwnLines(races[i]) {
		i = own
	}
	if i >= 0 {
		races[0], races[i] = races[i], races[0]
		races[0].Leads = true
	}
}

func (s *examiner) listSwitches(events []*trace.Event, meetings []*Meeting) error {
	type key struct {
		trace.Force
		trace.Site
	}
	var distinct []*trace.Event
	times := map[*trace.Event]int{}
	first := map[key]*trace.Event{}
	for _, e := range events {
		k := key{e.Chaos.Force, e.Chaos.Site}
		if k.Force == trace.Unforced {
			continue
		}
		if first[k] == nil || k.File == "" {
			first[k], distinct = e, append(distinct, e)
		}
		times[first[k]]++
	}
	for _, n := range times {
		s.Unlisted += n
	}
	for _, e := range choose(distinct, mostSwitches, isAimed) {
		s.Unlisted -= times[e]
		at := e.Seq
		if e.Chaos.Force == trace.Torn { // the event is the instruction itself
			at--
		}
		if _, err := s.Seek(at); err != nil {
			return err
		}
		if t := s.Thread(e.Tid); t != nil {
			site := scene.Site{Tid: e.Tid, Position: s.After(at, e.Tid), Backtrace: s.Backtrace(s.StackOf(source.RegistersOf(&t.Regs)))}
			item := Switch{Site: site, Kind: steps.Name(steps.ForceNames, e.Chaos.Force), Times: times[e]}
			if i := slices.IndexFunc(meetings, func(m *Meeting) bool { return m.key[0] == e.Chaos.Site }); i >= 0 && at == e.Seq && e.Chaos.Site.File != "" {
				item.Site, item.Met = meetings[i].Stopped.Site, meetings[i]
			}
			s.add(item)
		}
	}
	return nil
}

func (c *Chaos) add(item Switch) {
	i := slices.IndexFunc(c.Switches, func(old Switch) bool { return old.Kind == item.Kind && place(&old.Site) == place(&item.Site) })
	if i < 0 {
		c.Switches = append(c.Switches, item)
		return
	}
	old := &c.Switches[i]
	old.Times += item.Times
	if old.Met == nil && item.Met != nil {
		old.Site, old.Met = item.Site, item.Met
	}
}
