package timeline

import (
	"cmp"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/probe"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/trace"
)

// A stop costs as much as a thousand calls of malloc. So to hear of every visit of some instructions,
// probes write the registers to a buffer in the process, which is read when it is full.

// Tap is an instruction whose visits go on a tape.
type Tap struct {
	Addr linux.Addr
	// Prompt has each visit heard at once, while memory is still as it was.
	Prompt bool
}

// Visit is a thread that is about to run a tapped instruction.
type Visit struct {
	// Number counts the visits of all taps, from that of the first cue.
	Number uint64
	Tap    int
	SP     linux.Addr
	// Top is the word at SP, and Args are where a function has its first arguments.
	Top, Rax uint64
	Args     [3]uint64
	// Cue is the last before the visit.
	Cue Cue
}

// Cue is a place from which a tape can be played: just after an event, with so many visits gone by.
type Cue struct {
	After  trace.Seq
	Visits uint64
}

// Tape says what to hear of a run forwards through one program. Its callbacks may inspect the timeline but not move it.
type Tape struct {
	// Taps is called at the start, and after each event that maps code or unmaps a tap.
	Taps func() []Tap
	// Heard and Cued may be nil.
	Heard func(*Visit)
	Cued  func(Cue)
	// Wanted lists, in order, the numbers of the visits at which to call Reached. The run ends at the last.
	Wanted  []uint64
	Reached func(*replay.Thread, Position)
}

// The buffer follows two words: where the next visit goes, and where the buffer ends.
const (
	tapeNext, tapeEnd, tapeStart = probe.TestData, probe.TestData + 8, probe.TestData + 16
	visitSize, tapeLength        = 48, 330
)

// code is the tap's condition, which holds when the buffer must be read.
func (t Tap) code(arch linux.Arch, index int) []byte {
	code := probe.Load(nil, 1, tapeNext) // into rcx
	if arch == linux.I386 {
		for i := range byte(4) {
			code = append(code,
				0x8b, 0x44, 0x24, 4*i, // mov 4*i(%rsp), %eax
				0x48, 0x89, 0x41, 8+8*i) // mov %rax, 8+8*i(%rcx)
		}
	} else {
		code = append(code,
			0x48, 0x8b, 0x04, 0x24, // mov (%rsp), %rax
			0x48, 0x89, 0x41, 8, // mov %rax, 8(%rcx)
			0x48, 0x89, 0x79, 16, // mov %rdi, 16(%rcx)
			0x48, 0x89, 0x71, 24, // mov %rsi, 24(%rcx)
			0x48, 0x89, 0x51, 32) // mov %rdx, 32(%rcx)
	}
	code = append(probe.Load(code, 0, probe.SavedRax),
		0x48, 0x89, 0x41, 40, // mov %rax, 40(%rcx)
		0x48, 0x89, 0xe0, // mov %rsp, %rax
		0x48, 0xc1, 0xe0, 16, // shl $16, %rax
		0x66, 0xb8, byte(index), byte(index>>8), // mov $index, %ax
		0x48, 0x89, 0x01, // mov %rax, (%rcx)
		0x48, 0x83, 0xc1, visitSize) // add $visitSize, %rcx
	code = probe.Store(code, 1, tapeNext)
	if t.Prompt {
		return append(code, 0x31, 0xc9) // xor %ecx, %ecx
	}
	return append(probe.Load(code, 0, tapeEnd), 0x48, 0x29, 0xc1) // sub %rax, %rcx
}

// player is a Tape in progress.
type player struct {
	*Tape
	*walk
	taps   []Tap
	cue    Cue
	cuedAt time.Duration
	// visits counts those that have been made. A rewind repeats some, so heard may be higher.
	visits, heard uint64
	wanted        []uint64
	buffer        [tapeLength * visitSize]byte
}

// Play replays from a cue up to a position as Position gives them, or else to the program's end.
// It returns the number of the next visit.
func (tl *Timeline) Play(tape *Tape, from Cue, until Position) (uint64, error) {
	p := &player{Tape: tape, cue: from, heard: from.Visits, wanted: tape.Wanted}
	for {
		err := p.play(tl, until)
		if !errors.Is(err, replay.ErrRewind) {
			return p.visits, err
		}
		if err := tl.restoreCheckpoint(); err != nil {
			return 0, err
		}
	}
}

func (p *player) play(tl *Timeline, until Position) error {
	if stop, err := tl.Seek(p.cue.After); err != nil || stop.Reason == Diverged || stop.Reason == Interrupted {
		return cmp.Or(err, stop.Err, errInterrupted)
	}
	p.walk, p.visits = tl.newWalk(tl.now, tl.clock, nil), p.cue.Visits
	defer func() { tl.clock, tl.stepsPast = p.clock, -1 }()
	p.place()
	err := p.rewindBuffer()
	for err == nil && !p.over() && p.Event() < until.Event {
		p.goal = nil
		if e := p.m.Next; e.Seq > until.Event {
			p.goal = &goal{place: place{e.Seq, replay.CallsEnd(e, until.Event)}}
			if !placeOf(p.m).before(p.goal.place) {
				break
			}
		}
		through := until.Event
		// A stride shows no events, which positions count from and cues lie after.
		if p.Wanted != nil || p.clock > p.cuedAt+minPeriod {
			through = 0
		}
		_, err = p.advance(through)
	}
	p.goal = nil
	if until.Count > 0 {
		p.probes = slices.Insert(p.probes, 0, &probe.Probe{At: until.Visit, Skip: until.Count - 1, PreferHardware: p.Space().Generated(until.Visit)})
	}
	for mv := (move{}); err == nil && (until.Count > 0 || until.End) && !p.over() && !p.m.Arrived && mv.hit == nil; {
		mv, err = p.advance(0)
	}
	return err
}

func (p *player) over() bool { return p.ending() || p.Wanted != nil && len(p.wanted) == 0 }

// advance makes one move, and hears what it has left in the buffer.
func (p *player) advance(through trace.Seq) (move, error) {
	if err := p.checkpoint(p.chain.period()); err != nil {
		return move{}, err
	}
	e, applying, ours := p.m.Next, p.m.Arrived, p.runner(p.m) != nil
	mv, err := p.move(false, through)
	switch {
	case err != nil || !applying && !ours:
		return mv, err
	case !applying:
		return mv, p.drain()
	}
	p.cue, p.cuedAt = Cue{e.Seq, p.visits}, p.clock
	if p.Cued != nil {
		p.Cued(p.cue)
	}
	for _, tap := range p.probes {
		tap.Passes = 0
	}
	holdsTap := func(r linux.Range) bool {
		return slices.ContainsFunc(p.taps, func(t Tap) bool { return r.Contains(t.Addr) })
	}
	if e.Space == p.process.Spaces[p.program] && p.Space() != nil && slices.ContainsFunc(e.Ops, (&sweep{Sweep: &Sweep{Code: holdsTap}}).changesCode) {
		p.place()
	}
	return mv, nil
}

func (p *player) place() {
	p.taps, p.probes = p.Taps(), nil
	for i, t := range p.taps {
		tap := probesFor(p.Space(), Breakpoint{Addr: t.Addr, Condition: t.code(p.Space().Arch, i)})[0]
		tap.Skip, tap.Seen = probe.Forever, func() (bool, error) { return p.seen(tap) }
		p.probes = append(p.probes, tap)
	}
}

// seen is called at a visit that has filled the buffer, or is prompt or wanted.
func (p *player) seen(tap *probe.Probe) (stop bool, err error) {
	if err := p.drain(); err != nil || len(p.wanted) == 0 || p.wanted[0] != p.visits-1 {
		return false, err
	}
	p.wanted = p.wanted[1:]
	_, t := p.m.Current()
	p.Reached(t, After(p.host.Trace, p.cue.After, p.process.Pid, 0).then(Leg{Visit: tap.At, Count: tap.Passes}))
	return len(p.wanted) == 0, p.rewindBuffer()
}

func (p *player) drain() error {
	le, mem := binary.LittleEndian, p.Space().Raw()
	next, _ := mem.Word(tapeNext.Addr())
	size := next - uint64(tapeStart.Addr())
	if size > uint64(len(p.buffer)) {
		return errors.New("the program has overwritten reprise's own memory")
	} else if size == 0 {
		return nil
	}
	if err := mem.Read(tapeStart.Addr(), p.buffer[:size]); err != nil {
		return err
	}
	var v Visit
	for b := range slices.Chunk(p.buffer[:size], visitSize) {
		if p.visits == p.heard && p.Heard != nil {
			v = Visit{Number: p.visits, Tap: int(le.Uint16(b)), SP: linux.Addr(le.Uint64(b) >> 16), Cue: p.cue,
				Top: le.Uint64(b[8:]), Args: [...]uint64{le.Uint64(b[16:]), le.Uint64(b[24:]), le.Uint64(b[32:])}, Rax: p.Space().Arch.Cut(le.Uint64(b[40:]))}
			p.Heard(&v)
		}
		p.visits++
		p.heard = max(p.heard, p.visits)
	}
	return p.rewindBuffer()
}

// rewindBuffer empties the buffer, and has it end with the next visit that is wanted.
func (p *player) rewindBuffer() error {
	room, start := uint64(tapeLength), uint64(tapeStart.Addr())
	if len(p.wanted) > 0 && p.wanted[0] >= p.visits {
		room = min(room, p.wanted[0]+1-p.visits)
	}
	le := binary.LittleEndian
	return p.Space().Raw().Write(tapeNext.Addr(), le.AppendUint64(le.AppendUint64(nil, start), start+room*visitSize))
}
