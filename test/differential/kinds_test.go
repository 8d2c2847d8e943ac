package differential

import (
	"golang.org/x/sys/unix"
)

// A kind of encounter adds lines whose results Linux defines. The interpreter's files describe each operation.
type kind struct {
	name   string
	weight int // is low for those that spend time computing
	add    func(*scenario)
}

var allKinds = []kind{
	{"transfer", 10, (*scenario).transfer},
	{"timeout", 4, (*scenario).timeout},
	{"interruption", 3, (*scenario).interruption},
	{"neighbour", 3, (*scenario).neighbour},
	{"crowd", 1, (*scenario).crowd},
	{"lock", 6, (*scenario).lock},
	{"queue", 6, (*scenario).queue},
	{"barriers", 2, (*scenario).barriers},
	{"futex", 5, (*scenario).futex},
	{"dead-owner", 1, (*scenario).deadOwner},
	{"race", 2, (*scenario).race},
	{"spin", 1, (*scenario).spin},
	{"compute", 2, (*scenario).compute},
	{"signals", 5, (*scenario).signals},
	{"kill", 3, (*scenario).kill},
	{"mappings", 6, (*scenario).mappings},
	{"stack", 1, (*scenario).stack},
	{"limits", 1, (*scenario).limits},
	{"footprint", 1, (*scenario).footprint},
	{"inheritance", 1, (*scenario).inheritance},
}

var (
	pollingCalls = []string{"poll", "ppoll", "select", "pselect", "epoll"}
	timedCalls   = append([]string{"nanosleep", "until", "futex", "futex_until", "sigtimedwait", "recv"}, pollingCalls...)
)

// transfer moves data that is often more than its channel holds.
func (s *scenario) transfer() {
	pair, medium, capacity := s.several(2), pick(s, "pipe", "stream", "stream", "packets"), pick(s, 4096, 16384, 65536)
	size, spare := s.between(1, pick(s, 100, capacity, 5*capacity)), pick(s, 0, 1, 5000, 1<<20, 300<<20)
	send, receive, wait := pick(s, "write", "writev"), pick(s, "read", "readv"), pick(s, "some", pick(s, pollingCalls...))
	if medium != "pipe" {
		send, receive = pick(s, send, "send", "sendmsg"), pick(s, receive, "recv", "recvmsg")
	}
	if medium == "packets" {
		size = min(size, capacity/2)
	} else if (receive == "recv" || receive == "recvmsg") && s.oneIn(2) {
		wait, spare = "all", 0
	}
	channel := s.channel(medium, capacity)
	if s.oneIn(6) { // its SIGCHLD has no handler
		child := s.start(pair[0], "fork")
		s.say(child, "sleep", s.between(1, 3000))
		defer s.end(child)
	}
	s.delay(pick(s, pair...))
	s.disturbed(pair[0], "send", channel, send, size)
	s.disturbed(pair[1], "receive", channel, receive, wait, size, spare)
}

// timeout never ends if each ignored signal starts the wait afresh.
func (s *scenario) timeout() {
	s.during(s.anyone(), pick(s, "", "harmless", "ignored"), forever, "wait", pick(s, timedCalls...), s.between(1, 8))
}

// interruption ends a long wait by a handler. No call with a timeout is restarted.
func (s *scenario) interruption() {
	s.during(s.anyone(), pick(s, "restarting", "interrupting", "process"), forever, "wait", pick(s, timedCalls...), 1000000)
}

// neighbour stores to a part of a blocked call's buffer that the kernel will not write.
func (s *scenario) neighbour() {
	pair := s.several(2)
	slot, channel := s.slot(pair), s.channel("stream", 4096)
	s.disturbed(pair[0], "neighbour_wait", slot, channel, pick(s, "read", "readv", "recvfrom", "select", "pselect", "epoll"))
	s.say(pair[1], "neighbour_store", slot, channel, s.between(1, 3000))
}

func (s *scenario) crowd() {
	s.say(s.anyone(), "crowd", s.between(2, 12), pick(s, 100, 100<<10, 1<<20, 24<<20), s.between(1, 3000))
}

// together gives the same line to several actors.
func (s *scenario) together(most int, operation string, words ...any) {
	parties := s.several(most)
	slot := s.slot(parties)
	for _, a := range parties {
		s.disturbed(a, append([]any{operation, slot}, words...)...)
	}
}

func (s *scenario) lock() {
	s.together(5, "lock", pick(s, "mutex", "mutex", "inheriting", "robust", "rwlock", "semaphore", "polled"), s.between(1, 12), pick(s, "none", "yield", "sleep"))
}

func (s *scenario) barriers() { s.together(5, "barriers", s.between(1, 8)) }

// race is long enough to be preempted. Without calls, that takes a moment.
func (s *scenario) race() {
	laps := s.between(200, 5000) * 1000
	s.together(2, "race", laps, pick(s, laps, laps, 50000))
}

func (s *scenario) queue() {
	parties := s.several(5)
	slot, putters, share := s.slot(parties), s.between(1, len(parties)-1), s.between(1, 6)
	for i, a := range parties {
		role, items := "put", share*(len(parties)-putters)
		if i >= putters {
			role, items = "take", share*putters
		}
		s.disturbed(a, "queue", slot, role, items, pick(s, 0, 0, s.between(300, 2000)))
	}
}

func (s *scenario) futex() {
	parties := s.several(5)
	slot := s.slot(parties)
	s.disturbed(parties[0], "futex_wake", slot, pick(s, "one", "all", "bitset", "requeue", "op"))
	for _, a := range parties[1:] {
		s.disturbed(a, "futex_wait", slot, pick(s, "plain", "timed", "bitset"))
	}
}

// deadOwner ends an actor that holds a robust mutex.
func (s *scenario) deadOwner() {
	heir := s.anyone()
	owner := s.start(heir, pick(s, "thread", "fork"))
	slot := s.slot([]*actor{heir, owner})
	s.say(owner, "abandon", slot)
	s.delay(owner)
	s.disturbed(heir, "inherit", slot)
	s.end(owner)
}

func (s *scenario) spin() {
	parties := s.several(3)
	slot, rounds := s.slot(parties), s.between(1, 2)
	for rank, a := range parties {
		s.disturbed(a, "spin", slot, rank, rounds, pick(s, "pause", "count", "yield", "clock"))
	}
}

// compute may be interrupted often enough to get a counter.
func (s *scenario) compute() {
	s.during(s.anyone(), pick(s, "restarting", "process"), forever, "compute", pick(s, "integers", "doubles", "x87", "strings"), pick(s, 1, 2, 7))
}

func (s *scenario) signals() {
	pair, channel, count := s.several(2), s.channel("pipe", 4096), s.between(1, 6)
	how := pick(s, "suspend", "ppoll", "sigwaitinfo", "signalfd")
	if s.oneIn(12) {
		how = "spin"
	}
	s.during(pair[0], pick(s, "", "", "harmless"), 1, "collect", channel, how, count)
	s.say(pair[1], "signal", channel, pick(s, "process", "thread"), count, pick(s, 0, s.between(1, 500)))
}

// kill ends a process at any time while it calls exec, or while its threads or children come and go.
func (s *scenario) kill() {
	victim := s.start(s.anyone(), "fork")
	s.say(victim, "mute")
	switch way := pick(s, "thread", "fork", "vfork", "exec", "exec in a thread"); way {
	case "exec":
		s.say(victim, "become", victim.id)
	case "exec in a thread":
		thread := s.start(victim, "thread")
		s.say(thread, "become", victim.id)
		s.end(thread)
	default:
		s.end(s.start(victim, way))
		s.say(victim, "again")
	}
	s.say(victim.parent, "sleep", s.between(1, 6000))
	if s.oneIn(5) {
		s.say(victim.parent, "kill", victim.id, int(unix.SIGSTOP))
		s.delay(victim.parent)
		s.say(victim.parent, "kill", victim.id, int(unix.SIGCONT))
	}
	if s.oneIn(2) {
		s.say(victim.parent, "kill_unseen", victim.id)
	} else {
		s.say(victim.parent, "kill", victim.id, int(pick(s, unix.SIGKILL, unix.SIGTERM)))
	}
	s.end(victim)
}

func (s *scenario) mappings() {
	const pages, filePages = 6, 4
	a := s.forker(s.anyone())
	s.say(a, "map", 0, pages, "private", pick[any](s, "anonymous", 0), "rw")
	for range s.between(3, 14) {
		first := s.IntN(pages)
		count, value, protection := s.between(1, pages-first), s.between(1, 99), pick(s, "rw", "rw", "rw", "r", "none")
		pick(s,
			func() { s.say(a, "map", first, count, pick(s, "private", "shared"), "anonymous", protection) },
			func() { s.say(a, "map", first, count, pick(s, "private", "shared"), s.IntN(filePages), protection) },
			func() { s.say(a, "map", first, count, pick(s, "private", "shared"), 0, "rw") },
			func() { s.say(a, "store", first, count, value) },
			func() { s.say(a, "store", first, count, value) },
			func() { s.say(a, "pwrite", s.IntN(filePages), value) },
			func() { s.say(a, "protect", first, count, protection) },
			func() {
				s.say(a, "advise", first, count, pick(s, unix.MADV_DONTNEED, unix.MADV_DONTNEED, unix.MADV_REMOVE, unix.MADV_WIPEONFORK, unix.MADV_DONTFORK))
			},
			pick(s,
				func() { s.say(a, "unmap", first, 1) },
				func() { s.say(a, "truncate", s.IntN(filePages)) },
				func() { s.say(a, "remap", first, count, s.IntN(pages)) },
				func() { s.say(a, "mlock", first, count) },
				func() { s.say(a, "look", a.id) },
			),
		)()
	}
	if s.oneIn(3) {
		child := s.start(a, "fork")
		s.say(child, "look", a.id)
		s.end(child)
	}
	s.say(a, "look", a.id)
}

// apart starts a new program for lines that would disturb other actors. If add calls exec, the lines after that are for the actor that it returns.
func (s *scenario) apart(add func(a *actor, exec func() *actor)) {
	a := s.start(s.anyone(), "exec")
	add(a, func() *actor {
		next := s.name()
		s.say(a, "become", next.id)
		return next
	})
	s.end(a)
}

// stack grows a stack, perhaps up to its limit.
func (s *scenario) stack() {
	if s.oneIn(3) {
		s.say(s.anyone(), "grow_down", s.between(1, 20))
		return
	}
	s.apart(func(a *actor, exec func() *actor) {
		kilobytes := s.between(300, 900)
		s.say(a, "limit", unix.RLIMIT_STACK, kilobytes<<10)
		if s.oneIn(2) {
			a = exec()
		}
		s.say(a, "recurse", pick(s, kilobytes/2, 2*kilobytes))
	})
}

func (s *scenario) limits() {
	s.apart(func(a *actor, exec func() *actor) {
		resource, value, operation := unix.RLIMIT_NOFILE, s.between(60, 90), "open_all"
		if s.oneIn(2) {
			resource, value, operation = unix.RLIMIT_FSIZE, s.between(20000, 50000), "fill_file"
		}
		s.say(a, "limit", resource, value)
		if s.oneIn(2) {
			a = exec()
		}
		s.say(a, operation)
	})
}

// footprint looks for memory that is not the program's own.
func (s *scenario) footprint() {
	s.apart(func(a *actor, exec func() *actor) {
		megabytes := s.between(40, 200)
		s.say(a, "limit", pick(s, unix.RLIMIT_AS, unix.RLIMIT_DATA), megabytes<<20)
		if s.oneIn(2) {
			a = exec()
		}
		s.say(a, "reserve", megabytes-16)
		s.say(a, "reserve", megabytes)
		s.say(a, pick(s, "walk", "lock_all"))
	})
}

// inheritance changes what exec keeps.
func (s *scenario) inheritance() {
	s.apart(func(a *actor, exec func() *actor) {
		signals := []unix.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGPIPE, unix.SIGTRAP, unix.SIGSEGV, unix.SIGSYS, unix.SIGILL, unix.SIGURG, unix.SIGTERM}
		for range s.IntN(5) {
			s.say(a, pick(s, "block", "ignore"), int(pick(s, signals...)))
		}
		if s.oneIn(3) {
			s.say(a, "close", 0)
		}
		s.say(a, "limit", unix.RLIMIT_CORE, 0)
		if !s.oneIn(4) {
			a = exec()
		}
		s.say(a, "state")
		s.say(a, "raise", int(pick(s, signals...)))
	})
}
