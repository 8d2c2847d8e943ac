package patch

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"
)

// assemble links a small program from assembly in which "fn name" and "end" bracket a function.
func assemble(t testing.TB, source string, flags ...string) []byte {
	const prelude = ".macro fn name; \\name: .cfi_startproc; .endm\n.macro end; .cfi_endproc; .endm\n" +
		".globl _start; fn _start; ret; end\n"
	path := write(t, "a.s", prelude+source+"\nfn last; ret; end\n")
	out := filepath.Join(filepath.Dir(path), "a.out")
	run(t, tool(t, "gcc", append(flags, "-nostdlib", "-static", "-o", out, path)...))
	return read(t, out)
}

const trampolineSource = `fn f; mov %rcx,8(%rsp); mov %rdx,16(%rsp); mov %rsi,24(%rsp); mov %rdi,32(%rsp)
	mov $0xee,%eax; xor %edx,%edx; .rept 6; mov %rdx,0x250(%rsp); .endr; xsavec 0x40(%rsp); call last
	mov $0xee,%eax; xor %edx,%edx; xrstor 0x40(%rsp); jmp *%r11; end`

func TestScanShapes(t *testing.T) {
	const moves = "mov %rcx,%rsi; 1: mov %rbx,%rdi; syscall;"
	const longNop = ".byte 0xf,0x1f,0x84,0,0,0,0,0;"
	// Each site is written as kind, At, Cover, Nr.
	for _, c := range []struct{ name, source, want string }{
		{"constant", "fn f; mov $39,%eax; mov %rbx,%rdi; syscall; ret; end", "syscall 8 5 39"},
		{"copied constant", "fn f; mov $202,%r9d; mov %r9d,%eax; syscall; ret; end", "syscall 9 6 202"},
		{"zero", "fn f; cmpb $0,f(%rip); je 1f; xor %eax,%eax; syscall; 1: ret; end", "syscall 11 7 0"},
		{"overwritten constant", "fn f; mov $1,%eax; mov %bl,%al; syscall; ret; end", "syscall 7 5 -1"},
		{"two ways in", "fn f; mov $1,%eax; 1: syscall; jmp 1b; end", "syscall 5 5 -1"},
		{"after a call", "fn f; mov $1,%eax; call last; syscall; ret; end", "syscall 0 0 -1"},
		{"neighbours", "fn f; mov $1,%eax; cpuid; rdtsc; ret; end", "cpuid 5 5 -1; rdtsc 0 0 -1"},
		{"random", "fn f; mov $1,%eax; rdrand %rax; ret; end", "rdrand 0 0 -1"},
		{"sigreturn", "fn f; .byte 0; mov $15,%rax; syscall; end", "syscall 0 0 15"},
		{"short moves", "fn f;" + moves + "ret; end", "syscall 6 6 -1"},
		{"short moves with a branch", "fn f;" + moves + "jmp 1b; end", "syscall 0 0 -1"},
		{"short moves with a jump table", "fn f;" + moves + "jmp *%rax; end", "syscall 0 0 -1"},
		{"short moves with a cold part", "fn f;" + moves + "js g; ret; end; fn g; jmp 1b; end", "syscall 0 0 -1"},
		{"endbr64", "fn f; endbr64; xor %eax,%eax; syscall; ret; end", "syscall 0 0 0"},
		{"padding after", "fn f; xor %eax,%eax; syscall; ret; end;" + longNop, "syscall 2 2 0"},
		{"padding before", longNop + "fn f; xor %eax,%eax; syscall; ret; end", "syscall 2 2 0"},
		{"padding taken", "fn f; xor %eax,%eax; syscall; ret; end;" + longNop + "fn g; xor %eax,%eax; syscall; ret; end", "syscall 2 2 0; syscall 0 0 0"},
		{"padding out of reach", "fn f; xor %eax,%eax; syscall; .fill 130,1,0x90; ret; end;" + longNop, "syscall 0 0 0"},
		{"table like padding", "fn f; xor %eax,%eax; syscall; ret; end; .byte 1;" + longNop, "syscall 0 0 0"},
		{"skipped lock", "fn f; je 1f; lock; 1: incl f(%rip); syscall; ret; end", "syscall 0 0 -1"},
		{"dead padding", "fn f; jmp 1f; nopw 1(%rax,%rax); 1: syscall; ret; end", "syscall 0 0 -1"},
		{"immediate", "fn f; mov $0x050f,%eax; ret; end", ""},
		{"invalid function", "fn f; syscall; ret; .byte 6; end", ""},
		{"table in a function", "fn f; cpuid; ret; .byte 0,0,0xf,5; end", "cpuid 0 0 -1"},
		{"code in a gap", "mov $39,%eax; syscall; ret", "syscall 5 5 39"},
		{"table in a gap", ".byte 0xf,5,1,2", ""},
		{"table before code in a gap", ".byte 0,0,0xf,5; ret", ""},
		{"wild branch in a gap", "syscall; jmp .+0x1000000", ""},
		{"symbol", ".type f,@function; f: cpuid; ret; .size f,.-f; .byte 6,0xf,5", "cpuid 0 0 -1"},
		{"trampoline", trampolineSource, "plain 55 0 -1; plain 7 0 -1"},
		{"short trampoline", strings.Replace(trampolineSource, ".rept 6", ".rept 4", 1), "plain 0 0 -1"},
		{"lsl", "fn f; mov $0x7b,%eax; lsl %eax,%r8d; ret; end", "lsl 0 0 -1"},
		{"fnstenv", "fn f; fnstenv (%r8); fldenv (%r8); fnstenv -28(%rsp); ret; end", "plain 0 0 -1; plain 0 0 -1"},
		{"fnstenv to change a flag", "fn f; fnstenv -28(%rsp); fldenv -28(%rsp); ret; end", ""},
		{"other xsave", strings.Replace(trampolineSource, "xsavec 0x40", "xsavec 0x80", 1), "plain 0 0 -1"},
		{"xgetbv", "fn f; mov $0,%ecx; xgetbv; cpuid; ret; end", "xgetbv 0 0 -1; cpuid 0 0 -1"},
		{"saves and their look-alikes", "fn f; fxsave64 (%rdi); xsaveopt (%rdi); clwb (%rdi); mfence; ret; end", "plain 0 0 -1; plain 0 0 -1"},
		{"lone xrstor", "fn f; mov $0xee,%eax; xor %edx,%edx; xrstor 0x40(%rsp); ret; end", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			var got []string
			for _, s := range Scan(assemble(t, c.source)) {
				got = append(got, fmt.Sprintf("%v %d %d %d", s.Kind, s.At, s.Cover, s.Nr))
			}
			if got := strings.Join(got, "; "); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

// checkSites checks what must hold for any input at all.
func checkSites(t *testing.T, file []byte) []Site {
	sites := Scan(file)
	var end uint64
	for _, s := range sites {
		if s.Offset < end || !bytes.HasPrefix(file[s.Offset:], s.Code) {
			t.Fatalf("%+v overlaps another site or differs from the file", s)
		}
		end = s.Offset + uint64(len(s.Code))
		if i, ok := Decode(s.Code[s.At:]); !ok || i.Kind != s.Kind || s.At+i.Len != len(s.Code) {
			t.Fatalf("%+v does not end in its instruction", s)
		}
		if s.At != 0 && s.Cover < JmpLen && s.Springboard == 0 && s.Trampoline == 0 || s.Cover > s.At {
			t.Fatalf("%+v has no room for a jump", s)
		}
		if _, err := Move(s.Code[:s.At], 1<<40, 1<<40); err != nil {
			t.Fatalf("%+v: %v", s, err)
		}
	}
	return sites
}

func smallProgram(t testing.TB) []byte {
	const source = trampolineSource + "\nfn g; mov $1,%eax; syscall; js f; ret; end; cpuid; ret"
	return assemble(t, source, "-Wl,--eh-frame-hdr,-n")
}

func TestScanSurvivesDamage(t *testing.T) {
	good := smallProgram(t)
	if n := len(checkSites(t, good)); n != 4 {
		t.Fatalf("found %d sites before any damage, want 4", n)
	}
	for n := range good {
		checkSites(t, good[:n])
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 30000 {
		file := bytes.Clone(good)
		for range 1 + random.IntN(8) {
			at := random.IntN(len(file))
			copy(file[at:], bytes.Repeat([]byte{[]byte{0, 0xff, byte(random.Uint32())}[random.IntN(3)]}, 1<<random.IntN(4)))
		}
		checkSites(t, file)
	}
}

func FuzzScan(f *testing.F) {
	f.Add(smallProgram(f))
	f.Fuzz(func(t *testing.T, file []byte) { checkSites(t, file) })
}

func BenchmarkScanLibc(b *testing.B) {
	file := read(b, library(b, "libc.so.6"))
	for b.Loop() {
		Scan(file)
	}
}
