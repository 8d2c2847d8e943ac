package differential

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// These bounds are the interpreter's, less what one more encounter can need.
const mostActors, mostSlots = 28 - 6, 32 - 2

const forever = 0

// An actor is a thread or a process of a scenario.
type actor struct {
	id      int
	parent  *actor
	process *process
	thread  bool // it is not its process's first
}

type process struct {
	// forker is the one thread that has children, and does not block SIGCHLD. With two, the signal
	// could be queued while one blocks it within fork, and would then interrupt the other natively too.
	forker *actor
}

// A scenario is a sequence of encounters, each of which adds lines to the actors that take part. All actors
// go through their encounters in that one order, so none can wait for ever, however they are scheduled.
type scenario struct {
	*rand.Rand
	setup, lines            []string
	living                  []*actor
	actors, channels, slots int
	sharing                 bool
}

// generate returns the text of a scenario with encounters of the given kinds.
func generate(random *rand.Rand, kinds []kind) string {
	s := &scenario{Rand: random, living: []*actor{{process: &process{}}}, actors: 1}
	var weighted []kind
	for _, k := range kinds {
		weighted = append(weighted, slices.Repeat([]kind{k}, k.weight)...)
	}
	// Threads pass the turn among themselves only if no other process shares their memory, so many scenarios have none.
	ways := pick(s, []string{"thread"}, []string{"thread", "thread", "fork"}, []string{"thread", "thread", "fork", "fork", "exec", "vfork", "spawn"})
	for n := s.between(2, 5); n > 0 && s.actors < mostActors && s.slots < mostSlots; n-- {
		for len(s.living) < 2 || len(s.living) < 5 && s.oneIn(3) {
			s.start(s.anyone(), pick(s, ways...))
		}
		pick(s, weighted...).add(s)
		if a := s.anyone(); a.parent != nil && s.oneIn(4) {
			s.end(a)
		}
	}
	s.say(s.living[0], "clock")
	s.end(s.living[0])
	return strings.Join(append(s.setup, s.lines...), "")
}

func pick[T any](s *scenario, choices ...T) T { return choices[s.IntN(len(choices))] }

func (s *scenario) between(least, most int) int { return least + s.IntN(most-least+1) }

func (s *scenario) oneIn(n int) bool { return s.IntN(n) == 0 }

func (s *scenario) anyone() *actor { return pick(s, s.living...) }

// several returns from two to most different actors.
func (s *scenario) several(most int) []*actor {
	all := slices.Clone(s.living)
	s.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all[:s.between(2, min(most, len(all)))]
}

// say adds a line for an actor.
func (s *scenario) say(a *actor, words ...any) {
	s.lines = append(s.lines, fmt.Sprintln(append([]any{a.id}, words...)...))
}

// forker returns the thread that starts processes for a's process.
func (s *scenario) forker(a *actor) *actor {
	if !slices.Contains(s.living, a.process.forker) {
		a.process.forker = a
		s.say(a, "unblock", int(unix.SIGCHLD))
	}
	return a.process.forker
}

// name returns an actor that nobody starts: an exec turns another into it.
func (s *scenario) name() *actor {
	s.actors++
	return &actor{id: s.actors - 1, process: &process{}}
}

// start adds a child of parent, or of another thread in its process.
func (s *scenario) start(parent *actor, way string) *actor {
	a := s.name()
	if way == "thread" {
		a.parent, a.process, a.thread = parent, parent.process, true
	} else {
		a.parent = s.forker(parent)
	}
	s.say(a.parent, "start", a.id, way)
	s.living = append(s.living, a)
	return a
}

// end has a wait for its children, and its parent for it.
func (s *scenario) end(a *actor) {
	for _, child := range slices.Clone(s.living) {
		if child.parent == a {
			s.end(child)
		}
	}
	s.forget(a)
	if a.thread {
		s.say(a.parent, "join", a.id)
	} else if a.parent != nil {
		s.say(a.parent, "reap", a.id)
	}
}

func (s *scenario) forget(a *actor) {
	s.living = slices.DeleteFunc(s.living, func(other *actor) bool { return other == a })
}

// channel returns the number of a new channel.
func (s *scenario) channel(kind string, capacity int) int {
	s.setup = append(s.setup, fmt.Sprintln(0, "channel", s.channels, kind, capacity))
	s.channels++
	return s.channels - 1
}

// slot returns the first two arguments of a line about a new slot.
func (s *scenario) slot(parties []*actor) string {
	s.slots++
	if !slices.ContainsFunc(parties, func(a *actor) bool { return a.process != parties[0].process }) {
		return fmt.Sprintf("p%d %d", s.slots, len(parties))
	}
	if !s.sharing {
		s.setup, s.sharing = append(s.setup, "0 sharing\n"), true
	}
	return fmt.Sprintf("s%d %d", s.slots, len(parties))
}

// disturbed adds a line, during which the actor may get signals that must not change its result.
func (s *scenario) disturbed(a *actor, words ...any) {
	s.during(a, pick(s, "", "", "", "", "", "harmless", "ignored", "restarting", "interrupting", "process"), s.between(1, 4), words...)
}

// during adds a line that runs with a timer of the given kind, if any. That goes off so many times, or for ever.
func (s *scenario) during(a *actor, timer string, ticks int, words ...any) {
	if timer != "" {
		s.say(a, "timer", timer, s.between(500, 2500), ticks)
		defer s.say(a, "quiet")
	}
	s.say(a, words...)
}

// delay may hold an actor back, so that its partner blocks.
func (s *scenario) delay(a *actor) {
	if s.oneIn(2) {
		s.say(a, "sleep", s.between(1, 4000))
	}
}
