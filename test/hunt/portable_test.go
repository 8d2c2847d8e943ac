package hunt

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/testkit"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

const levelThree = `xcr0 0x7
leaf 7 0x128 0 0
xsave area 832
v3 1, aes 0
hwcap2 0
xsave wrote 832, mask 0xffff, kept 1
frame 832 0x7, kept 1
`

func processorProgram(t *testing.T) string {
	here := cpu.Describe()
	if lacking := cpu.BelowLevelThree(&here); len(lacking) > 0 {
		t.Skipf("this processor lacks %v", lacking)
	}
	return testkit.Compile(t, "testdata/processor.c")
}

// edits changes a trace as it is copied. Any of them may be nil.
type edits struct {
	header func(*trace.Header)
	space  func(*trace.Space)
	event  func(*trace.Event)
}

func call[T any](f func(T), v T) {
	if f != nil {
		f(v)
	}
}

// apply returns the path of an edited copy of the sandbox's trace "recorded".
func (ed edits) apply(t *testing.T, box *testkit.Sandbox) string {
	t.Helper()
	in := must(trace.Open(filepath.Join(box.Dir, "recorded")))
	defer in.Close()
	t.Setenv("REPRISE_TRACE_DIR", t.TempDir()) // for the store
	dir := filepath.Join(must(os.MkdirTemp(box.Dir, "edited")), "trace")
	call(ed.header, &in.Header)
	out := must(trace.Create(dir, in.Header))
	for _, s := range in.Spaces {
		call(ed.space, &s)
		out.PutSpace(s)
	}
	for _, p := range in.Processes {
		out.PutProcess(p)
	}
	for e, err := range in.All() {
		call(ed.event, must(e, err))
		out.Append(e)
	}
	must(0, out.Close())
	for _, id := range in.Files() {
		must(0, os.Link(must(in.Path(id)), out.Path(id)))
	}
	owner := must(os.Stat(box.Dir)).Sys().(*syscall.Stat_t)
	for _, path := range []string{filepath.Dir(dir), dir, filepath.Join(dir, "events")} {
		must(0, os.Chown(path, int(owner.Uid), int(owner.Gid)))
	}
	return dir
}

func TestAPortableTraceHoldsOnlyLevelThree(t *testing.T) {
	box, program := testkit.New(t), processorProgram(t)
	if r := box.Must("reprise", "record", "--portable", "--checksum", "-o", "recorded", program); r.Stdout != levelThree || r.Stderr != "" {
		t.Fatalf("recorded %v", r)
	}
	var states, moments int
	// Another vendor's processor sets undefined flags otherwise, and the recording core need not exist.
	elsewhere := edits{
		header: func(h *trace.Header) { h.CPU.Model = "another" },
		space:  func(s *trace.Space) { s.Core = 1000 },
		event: func(e *trace.Event) {
			if e.Xstate != nil {
				if states++; len(e.Xstate) != cpu.PortableSize || binary.LittleEndian.Uint64(e.Xstate[512:])&^cpu.PortableXCR0 != 0 {
					t.Errorf("event %d has %d bytes of vector state: %x", e.Seq, len(e.Xstate), e.Xstate[512:520])
				}
			}
			if e.Moment != nil {
				moments++
				for _, lane := range e.Moment.Lanes {
					if lane.Addr >= cpu.PortableSize {
						t.Errorf("event %d depends on a lane at %v", e.Seq, lane.Addr)
					}
				}
			}
			if e.Point == trace.AtMoment || e.Point == trace.AtSyscall {
				const auxiliaryCarry = 0x10
				regs := *e.Regs
				if regs.Eflags ^= auxiliaryCarry; e.Point == trace.AtSyscall && regs.R11&^linux.ProgramFlags == 0x202 {
					regs.R11 ^= auxiliaryCarry
				}
				e.Regs = &regs
			}
		},
	}
	for _, dir := range []string{"recorded", elsewhere.apply(t, box)} {
		if r := box.Must("reprise", "replay", "-a", dir); r.Stdout != levelThree || r.Stderr != "" {
			t.Errorf("replayed %v", r)
		}
	}
	if states < 2 || moments == 0 {
		t.Errorf("the trace has %d vector states and %d moments", states, moments)
	}
	elsewhere.header = nil
	if r := box.Run("reprise", "replay", "-a", elsewhere.apply(t, box)); !strings.Contains(r.Stderr, "eflags") && !strings.Contains(r.Stderr, "r11") {
		t.Errorf("on the same model, other flags are a divergence: %v", r)
	}
}

func TestHuntIsPortable(t *testing.T) {
	box, program := testkit.New(t), processorProgram(t)
	if caught := hunt(t, box, 1, "-j", "1", "--fail-on", "xcr0", program); caught.Output != levelThree {
		t.Errorf("caught %+v", caught)
	}
	if caught := hunt(t, box, 1, "-j", "1", "--portable=false", "--fail-on", "xcr0", program); !strings.HasPrefix(caught.Output, fmt.Sprintf("xcr0 %#x\n", cpu.XCR0())) {
		t.Errorf("caught %+v", caught)
	}
	demanding := testkit.Compile(t, "testdata/processor.c", "-Wl,-z,x86-64-v4")
	if r := box.Run("reprise", "hunt", demanding); r.Status != 2 || !strings.Contains(r.Stderr, "--portable=false") {
		t.Errorf("a program for x86-64-v4: %v", r)
	}
}

// returnLeaf7 is a function that returns ebx of cpuid's leaf 7. Its cpuid is disarmed, so that it traps on any machine.
const returnLeaf7 = "\x53\xb8\x07\x00\x00\x00\x31\xc9\xf4\xa2\x89\xd8\x5b\xc3"

func TestGeneratedCpuid(t *testing.T) {
	box, program := testkit.New(t), processorProgram(t)
	code := box.Write("code", returnLeaf7)
	r := box.Must("reprise", "record", "--portable", "--disable-cpuid-faulting", "-o", "recorded", program, code)
	if r.Stdout != "generated 0x128\n" || !strings.Contains(r.Stderr, "cannot trap cpuid") {
		t.Errorf("recorded %v", r)
	}
	// This is the trace that a machine with CPUID faulting would have made of a real cpuid.
	armed, found := strings.Replace(returnLeaf7, "\xf4", "\x0f", 1), false
	arm := func(data []byte) []byte {
		found = found || bytes.Contains(data, []byte(returnLeaf7))
		return bytes.ReplaceAll(data, []byte(returnLeaf7), []byte(armed))
	}
	dir := edits{
		header: func(h *trace.Header) { h.CPU.CPUIDFaulting = true },
		event: func(e *trace.Event) {
			e.Calls = arm(e.Calls)
			for i := range e.Ops {
				e.Ops[i].Data = arm(e.Ops[i].Data)
			}
		},
	}.apply(t, box)
	if replayed := box.Must("reprise", "replay", "-a", dir); !found || replayed.Stdout != r.Stdout {
		t.Errorf("found the code: %v; replayed %v", found, replayed)
	}
	// The warning is not the program's output.
	hunt(t, box, 0, "-n", "1", "--fail-on", "processor", program, code)
}

func TestAProcessorIsToldWhatItLacks(t *testing.T) {
	box := testkit.New(t)
	box.Must("reprise", "record", "-o", "recorded", "true")
	dir := edits{header: func(h *trace.Header) {
		for i := range h.CPU.Leaves {
			if l := &h.CPU.Leaves[i]; l.Leaf == 0x80000001 {
				l.Ecx |= 1 << 11
			}
		}
	}}.apply(t, box)
	if r := box.Run("reprise", "replay", "-a", dir); r.Status != 1 || !strings.Contains(r.Stderr, "lacks XOP") || !strings.Contains(r.Stderr, "--portable") {
		t.Errorf("replayed %v", r)
	}
}
