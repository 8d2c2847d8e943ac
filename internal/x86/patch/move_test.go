package patch

import (
	"bytes"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/reprise-dev/reprise/internal/linux"
)

func TestMove(t *testing.T) {
	const from, to = 0x7f0080001000, 0x7f0080000000
	const high = "c7442404 007f0000"
	for _, c := range []struct{ name, code, want string }{
		{"plain", "4889f7 31c0", "4889f7 31c0"},
		{"rip-relative before an immediate", "803d10000000 00", "803d10100000 00"},
		{"rip-relative vector", "c5f96f05 00000000", "c5f96f05 00100000"},
		{"address of a moved instruction", "488d0500000000 90", "488d0500100000 90"},
		{"short jump", "eb10", "e90d100000"},
		{"short branch", "7410", "0f840c100000"},
		{"branch inside", "7402 eb10 90", "0f8405000000 e909100000 90"},
		{"branch to the start", "90 75fd", "90 0f85f90f0000"},
		{"branch to the end", "7400", "0f84fc0f0000"},
		{"branch past a lock", "7401 f0ff00", "0f84fd0f0000 f0ff00"},
		{"jecxz", "67e310", "67e302 eb05 e909100000"},
		{"call", "e800000000", "6805100080" + high + "e9f30f0000"},
		{"call a register", "41ffd4", "6803100080" + high + "41ffe4"},
		{"call through r12", "41ff1424", "41ff3424 c744240004100080" + high + "41ff2424"},
		{"call through the stack", "ff542478", "ff742478 c744240004100080" + high + "ffa42480000000"},
		{"call through the top of the stack", "ff1424", "ff3424 c744240003100080" + high + "ffa42408000000"},
		{"call through fs", "64ff10", "64ff30 c744240003100080" + high + "64ff20"},
		{"call through the GOT", "ff1500000000", "ff3500100000 c744240006100080" + high + "ff25ea0f0000"},
	} {
		if got, err := Move(unhex(t, c.code), from, to); err != nil || !bytes.Equal(got.Code, unhex(t, c.want)) {
			t.Errorf("%s: got %x (%v), want %s", c.name, got.Code, err, c.want)
		}
	}
}

func TestMoveMapsEveryInstruction(t *testing.T) {
	got, err := Move(unhex(t, "7410 e800000000 90"), 0x1000, 0x2000)
	want := []Place{{0x1000, 0x2000}, {0x1002, 0x2006}, {0x1007, 0x2010}, {0x1008, 0x2011}}
	if err != nil || !slices.Equal(got.Map, want) {
		t.Errorf("got %v (%v), want %v", got.Map, err, want)
	}
	if got, err := Move(nil, 1, 2); err != nil || !slices.Equal(got.Map, []Place{{1, 2}}) {
		t.Errorf("no code: got %v (%v)", got.Map, err)
	}
}

func TestMoveRefuses(t *testing.T) {
	for _, code := range []string{"0f05", "0fa2", "0f31", "0f01f9", "0fc7f0", "cc", "90 48", "ffd4", "ff5424f8"} {
		if _, err := Move(unhex(t, code), 0x1000, 0x2000); err == nil {
			t.Errorf("moved %s", code)
		}
	}
	for _, code := range []string{"8b0500000000", "eb00", "e800000000"} {
		if _, err := Move(unhex(t, code), 0x1000, 1<<32); err == nil {
			t.Errorf("moved %s out of reach", code)
		}
	}
}

func TestJmpReach(t *testing.T) {
	const from = linux.Addr(1 << 32)
	for to, want := range map[linux.Addr]string{
		from: "e9fbffffff", from + 4 + 1<<31: "e9ffffff7f", from + 5 - 1<<31: "e900000080",
		from + 5 + 1<<31: "", from + 4 - 1<<31: "",
	} {
		if got, ok := Jmp(from, to); ok != (want != "") || !bytes.Equal(got, unhex(t, want)) {
			t.Errorf("to %v: got %x (%v), want %q", to, got, ok, want)
		}
	}
}

// The program runs the copy of a call. It succeeds only if the callee returns to
// the original place with the carry flag and the stack pointer intact.
func TestMovedCallsRun(t *testing.T) {
	const from, to, callee = 0x7e0080001000, 0x7e0080001100, 0x7e0080001200
	for _, call := range []string{"e8fb010000", "ffd3", "ff1424", "ff542408", "ff14cc", "ff5500", "ff15fa020000"} {
		code := unhex(t, call)
		moved, err := Move(code, from, to)
		if err != nil {
			t.Fatal(err)
		}
		path := write(t, "a.s", fmt.Sprintf(`
			.fill %d,1,0xcc
			jnc 1f; cmp %%rsp,%%rbp; jne 1f; mov $60,%%eax; syscall
			1: ud2
			.org 0x100; copy: .byte %s; ud2
			.org 0x200; mov $0,%%edi; ret
			.org 0x300; pointer: .quad %d
			.globl _start
			_start: mov pointer(%%rip),%%rbx; push %%rbx; push %%rbx; mov %%rsp,%%rbp
			mov $1,%%ecx; mov $1,%%edi; stc; jmp copy
			`, len(code), strings.ReplaceAll(fmt.Sprintf("% #x", moved.Code), " ", ","), callee))
		run(t, tool(t, "gcc", "-nostdlib", "-static", fmt.Sprintf("-Wl,--build-id=none,-Ttext=%#x", from), "-o", path+".out", path))
		if err := exec.Command(path + ".out").Run(); err != nil {
			t.Errorf("%s, moved to %x: %v", call, moved.Code, err)
		}
	}
}

func TestBranchesAreFoundWithoutDecoding(t *testing.T) {
	code := []byte{
		0x74, 0x0d, // je 15
		0x0f, 0x85, 0x09, 0, 0, 0, // jne 17
		0xe9, 0xf5, 0xff, 0xff, 0xff, // jmp 2
		0x31, 0xc1, 0x85, 0xc9, 0x90,
		0xeb, 0xec, // jmp 0
		0xe9, 0, // cut short
	}
	var targets []int
	for offset := range code {
		if MayBranchTo(code, offset) {
			targets = append(targets, offset)
		}
	}
	if want := []int{0, 2, 15, 17}; !slices.Equal(targets, want) {
		t.Errorf("the targets are %v, want %v", targets, want)
	}
}
