package patch

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestDecodeKinds(t *testing.T) {
	for kind, encodings := range map[Kind][]string{
		Plain: {
			"90", "f30f1efa", "a4", "f390", "0fc70f", "0fc737", "f30fc7f0", "66b80100", "f6c001", "f7d8", "66f7c00100",
			"6648c7c001000000", "48 66 b80100", "67a100000000", "a10000000000000000", "8b042500000000", "c8100000", "8fc0",
			"c5f877", "c5f970c000", "c4e3790fc000", "c4e27900c0", "62f17c481005 00000000", "62f37d4803c000",
			"8fe878c2c000", "8fe97881c0", "8fea7810c000000000", "660f78c00102", "660f3a0fc000", "660f3800c0",
		},
		Jump: {"eb00", "e900000000", "f2e900000000"}, Branch: {"7400", "0f8400000000", "e200", "67e300"},
		Call: {"e800000000", "666648e800000000"}, JumpIndirect: {"3effe0"}, CallIndirect: {"ff542408"},
		Return: {"c3", "f3c3", "c20800"}, Syscall: {"0f05"}, Cpuid: {"0fa2"}, Rdtsc: {"0f31"}, Rdtscp: {"0f01f9"},
		Rdrand: {"0fc7f0"}, Rdseed: {"0fc7f8"}, Rdpid: {"f30fc7f8"}, Xgetbv: {"0f01d0"}, Pushf: {"9c"},
		Rep:  {"f348ab", "f2ae"},
		Trap: {"cc", "cd80", "f4", "0f0b", "0f34", "c7f800000000", "cb", "48cf", "ff18", "ff28"},
	} {
		for _, text := range encodings {
			code := unhex(t, text)
			if i, ok := Decode(code); !ok || i.Kind != kind || i.Len != len(code) {
				t.Errorf("%s: got %v of %d bytes (%v), want %v", text, i.Kind, i.Len, ok, kind)
			}
			if _, ok := Decode(code[:len(code)-1]); ok {
				t.Errorf("%s decodes without its last byte", text)
			}
		}
	}
}

func TestDecodeOperands(t *testing.T) {
	for text, want := range map[string][2]int{
		"660fc7f1": {1, 2}, "0fc7fb": {3, 4}, "490fc7f3": {11, 8}, "f3410fc7ff": {15, 8},
	} {
		if i, _ := Decode(unhex(t, text)); [2]int{i.Reg, i.Width} != want {
			t.Errorf("%s: register %d of %d bytes, want %v", text, i.Reg, i.Width, want)
		}
	}
	for text, want := range map[string]bool{"49b80000000000000000": true, "41b800000000": false} {
		if i, _ := Decode(unhex(t, text)); i.WideImmediate != want {
			t.Errorf("%s: WideImmediate is %v", text, i.WideImmediate)
		}
	}
}

func TestDecodeRejects(t *testing.T) {
	for _, text := range []string{"", "06", "ffff", "8dc0", "66e900000000", "48c5f877", strings.Repeat("66", 15) + "90"} {
		if _, ok := Decode(unhex(t, text)); ok {
			t.Errorf("%q decodes", text)
		}
	}
}

func TestDecodeAgreesWithObjdump(t *testing.T) {
	for _, name := range []string{"libc.so.6", "libstdc++.so.6", "libcrypto.so.3"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var total, rejected int
			disassemble(t, library(t, name), func(l line) {
				const fwait = 0x9b // objdump joins it to the next instruction
				if strings.Contains(l.text, "(bad)") || strings.Contains(l.text, ".byte") || l.code[0] == fwait {
					return
				}
				total++
				i, ok := Decode(l.code)
				switch {
				case !ok:
					rejected++
				case i.Len != len(l.code) && !strings.Contains(l.text, "fwait"):
					t.Errorf("%x (%s): length %d", l.code, l.text, i.Len)
				case i.Kind.isDirect() && !strings.Contains(l.text, fmt.Sprintf("%x", uint64(i.Target(l.addr)))):
					t.Errorf("%x (%s): target %v", l.code, l.text, i.Target(l.addr))
				}
			})
			// In OpenSSL's tables objdump prints stray prefixes as instructions.
			allowed := 0
			if name == "libcrypto.so.3" {
				allowed = total / 100
			}
			if total < 10000 || rejected > allowed {
				t.Errorf("rejected %d of %d instructions", rejected, total)
			}
		})
	}
}

func checkDecode(t *testing.T, code []byte) {
	i, ok := Decode(code)
	if !ok {
		return
	}
	if again, _ := Decode(code[:i.Len]); again != i {
		t.Fatalf("%x: the result depends on bytes after the instruction", code)
	}
	moved, err := Move(code[:i.Len], 0x7f0000000000, 0x7f0000001000)
	for rest := moved.Code; err == nil && len(rest) > 0; rest = rest[i.Len:] {
		if i, ok = Decode(rest); !ok {
			t.Fatalf("%x moves to %x, which does not decode", code, moved.Code)
		}
	}
}

func TestDecodeRandomBytes(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	code := make([]byte, 40)
	for n := range 300000 {
		_, _ = random.Read(code)
		checkDecode(t, code[:n%len(code)])
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(unhex(f, "6467ff542408"))
	f.Add(unhex(f, "62f17c48100500000000"))
	f.Fuzz(checkDecode)
}
