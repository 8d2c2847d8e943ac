package moment

import (
	"os"
	"slices"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

// twoPages are not adjacent, so an offset into a sample is not an address.
var twoPages = []linux.Addr{0x1000, 0x8000}

func blankXstate() []byte {
	size := 0
	for _, part := range cpu.Parts() {
		size = max(size, part.Offset+part.Size)
	}
	return make([]byte, size)
}

// sampleOf makes a sample of twoPages that has some words, by offset.
func sampleOf(words map[int]uint64) *sample {
	s := &sample{memory: make([]byte, 2*linux.PageSize), xstate: blankXstate()}
	for offset, value := range words {
		le.PutUint64(s.memory[offset:], value)
	}
	return s
}

func TestCountersComeFirst(t *testing.T) {
	before := sampleOf(map[int]uint64{0: 0x1234, 8: 77, 16: 1000, 24: 5 << 32})
	after := sampleOf(map[int]uint64{0: 0x9e3779b97f4a7c15, 8: 77, 16: 996, 24: 7 << 32, linux.PageSize + 8: 1})
	want := []trace.Word{{Addr: 0x8008, Value: 1}, {Addr: 0x1018, Value: 7 << 32}, {Addr: 0x1010, Value: 996}, {Addr: 0x1000, Value: 0x9e3779b97f4a7c15}}
	for _, limit := range []int{2, 8} {
		if got := ChangedWords(limit, before.memory, after.memory, twoPages); !slices.Equal(got, want[:min(limit, len(want))]) {
			t.Errorf("with room for %d, got %x", limit, got)
		}
	}
}

func TestAnOuterCounterIsKeptBesideTheInner(t *testing.T) {
	const inner, outer = linux.PageSize, 8
	var m trace.Moment
	distinct := compare(&m, twoPages, [3]*sample{
		sampleOf(map[int]uint64{inner: 1, outer: 1}), sampleOf(map[int]uint64{inner: 4, outer: 9}), sampleOf(map[int]uint64{inner: 5, outer: 9}),
	})
	if want := []trace.Word{{Addr: 0x8000, Value: 5}, {Addr: 0x1008, Value: 9}}; !distinct || !slices.Equal(m.Words, want) {
		t.Errorf("got %v and %x, want %x", distinct, m.Words, want)
	}
}

func TestWhatTellsTwoVisitsApart(t *testing.T) {
	xmm := cpu.Parts()[cpu.SSE].Offset
	for name, c := range map[string]struct {
		change   func(*sample)
		distinct bool
	}{
		"nothing":           {func(*sample) {}, false},
		"the trap flag":     {func(s *sample) { s.regs.Eflags = 0x100 }, false},
		"orig_rax":          {func(s *sample) { s.regs.OrigRax = 1 }, false},
		"the carry flag":    {func(s *sample) { s.regs.Eflags = 1 }, true},
		"a register":        {func(s *sample) { s.regs.R15 = 1 }, true},
		"the thread":        {func(s *sample) { s.regs.FsBase = 1 }, true},
		"the last byte":     {func(s *sample) { s.memory[len(s.memory)-1] = 1 }, true},
		"a vector register": {func(s *sample) { s.xstate[xmm+255] = 1 }, true},
	} {
		now := sampleOf(nil)
		c.change(now)
		if got := compare(&trace.Moment{}, twoPages, [3]*sample{sampleOf(nil), sampleOf(nil), now}); got != c.distinct {
			t.Errorf("with a change to %s, distinct is %v", name, got)
		}
	}
}

func TestVectorHashIgnoresBookkeeping(t *testing.T) {
	const header = 512 // XSTATE_BV, which says what xsave chose to store
	xstate := blankXstate()
	xstate = append(xstate, make([]byte, max(0, header+1-len(xstate)))...)
	blank := HashVector(xstate)
	xstate[header] = 7
	if HashVector(xstate) != blank {
		t.Error("the header changed the hash")
	}
	xstate[cpu.Parts()[cpu.SSE].Offset] = 1
	if HashVector(xstate) == blank {
		t.Error("xmm0 did not change the hash")
	}
}

func TestOnlyAnotherProcessorMayDifferInFlags(t *testing.T) {
	const parity, direction = 0x4, 0x400
	then := linux.Regs{Eflags: 0x202, R11: 0x202}
	for _, c := range []struct {
		now           linux.Regs
		same, foreign bool
	}{
		{then, true, true},
		{linux.Regs{Eflags: 0x202 | parity, R11: 0x202}, false, true},
		{linux.Regs{Eflags: 0x202, R11: 0x202 | parity}, false, true}, // as a system call leaves it
		{linux.Regs{Eflags: 0x202 | direction, R11: 0x202}, false, false},
		{linux.Regs{Eflags: 0x202, R11: parity}, false, false},
	} {
		if Matches(&c.now, &then, false) != c.same || Matches(&c.now, &then, true) != c.foreign {
			t.Errorf("flags %#x and r11 %#x should match: %v here, %v elsewhere", c.now.Eflags, c.now.R11, c.same, c.foreign)
		}
	}
}

// TestNearestVisit has some of the test's own pages stand for a process.
func TestNearestVisit(t *testing.T) {
	const count = maxIgnored + 1
	data, err := unix.Mmap(-1, 0, count*linux.PageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		t.Fatal(err)
	}
	mem, err := tracee.OpenMemory(tracee.Tid(os.Getpid()))
	if err != nil {
		t.Fatal(err)
	}
	defer mem.Close()
	var pages []linux.Addr
	for i := range count {
		pages = append(pages, linux.Addr(uintptr(unsafe.Pointer(&data[i*linux.PageSize]))))
	}
	recorded := HashPages(mem, pages)

	type visit [count]byte // the first byte of each page, which was recorded as 0
	for name, c := range map[string]struct {
		visits  []visit
		ignored []linux.Addr
	}{
		"one is nearest":       {[]visit{{1, 1}, {0, 0, 1}, {2, 2}}, pages[2:3]},
		"two are as near":      {[]visit{{1}, {2}}, nil},
		"one is seen twice":    {[]visit{{1}, {1}}, pages[:1]},
		"a tie is beaten":      {[]visit{{1, 1}, {2, 2}, {0, 3}}, pages[1:2]},
		"it is at the limit":   {[]visit{{1, 1, 1, 1}}, pages[:maxIgnored]},
		"it differs too much":  {[]visit{{1, 1, 1, 1, 1}}, nil},
		"there were no visits": {nil, nil},
	} {
		var ranking Ranking
		for _, v := range c.visits {
			for i, b := range v {
				data[i*linux.PageSize] = b
			}
			ranking.add(mem, recorded)
		}
		ignored := IgnoredPages{}
		if accepted := ranking.Accept(ignored); accepted != (c.ignored != nil) || !slices.Equal(ignored.Pages(), c.ignored) {
			t.Errorf("%s: accepted is %v, ignoring %v; want %v", name, accepted, ignored.Pages(), c.ignored)
		}
	}
}
