package patch

import (
	"bytes"
	"debug/elf"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reprise-dev/reprise/internal/linux"
)

// A survey compares Scan with objdump on one file.
type survey struct {
	sites, detours, swaps int
	missed                []line
	bySymbol              map[string][]Site
}

// surveyFile fails the test on a false site, or on any branch in the file into a detour's jump.
func surveyFile(t *testing.T, path string) survey {
	file := read(t, path)
	parsed, err := elf.NewFile(bytes.NewReader(file))
	if err != nil {
		t.Fatal(err)
	}
	sites, covered := map[linux.Addr]Site{}, map[linux.Addr]bool{}
	for _, s := range checkSites(t, file) {
		p := parsed.Progs[slices.IndexFunc(parsed.Progs, func(p *elf.Prog) bool {
			return p.Type == elf.PT_LOAD && s.Offset-p.Off < p.Filesz
		})]
		start := linux.Addr(s.Offset - p.Off + p.Vaddr)
		sites[start+linux.Addr(s.At)] = s
		for n := 1; n < s.Cover; n++ {
			covered[start+linux.Addr(n)] = true
		}
	}
	result := survey{bySymbol: map[string][]Site{}}
	disassemble(t, path, func(l line) {
		i, _ := Decode(l.code)
		if i.Kind.isDirect() && covered[i.Target(l.addr)] {
			t.Errorf("%v (%s) leads into a detour's jump", l.addr, l.text)
		}
		mnemonic, _, _ := strings.Cut(l.text, " ")
		s, found := sites[l.addr]
		switch {
		case found && s.Trampoline != 0 && slices.Contains([]string{"xsave", "xsavec", "xrstor"}, mnemonic):
			result.swaps++
		case found && s.Kind == Plain && (strings.Contains(mnemonic, "xsave") || mnemonic == "fnstenv"):
		case found && mnemonic == s.Kind.String():
			result.sites++
			result.detours += min(s.Cover, 1)
			result.bySymbol[l.symbol] = append(result.bySymbol[l.symbol], s)
		case found:
			return
		case slices.Contains(kindNames[Syscall:Xgetbv+1], mnemonic):
			result.missed = append(result.missed, l)
		}
		delete(sites, l.addr)
	})
	for addr, s := range sites {
		t.Errorf("objdump has no %v at %v", s.Kind, addr)
	}
	t.Logf("%d sites, %d with detours, %d missed, %d swaps", result.sites, result.detours, len(result.missed), result.swaps)
	return result
}

// expect requires every site to be found, and detours in the named functions.
func (s survey) expect(t *testing.T, swaps int, detoured ...string) {
	t.Helper()
	if s.sites == 0 || len(s.missed) > 0 || s.swaps < swaps {
		t.Errorf("found %d sites and %d swaps, and missed %v", s.sites, s.swaps, s.missed)
	}
	for _, symbol := range detoured {
		if !slices.ContainsFunc(s.bySymbol[symbol], func(s Site) bool { return s.Cover > 0 }) {
			t.Errorf("%s has no detour: %+v", symbol, s.bySymbol[symbol])
		}
	}
}

func TestScanLibc(t *testing.T) {
	t.Parallel()
	s := surveyFile(t, library(t, "libc.so.6"))
	s.expect(t, 0, "syscall", "pthread_sigmask", "__clock_gettime", "__lll_lock_wake_private")
	if s.detours < s.sites*9/10 {
		t.Errorf("only %d of %d sites have detours", s.detours, s.sites)
	}
}

func TestScanLoader(t *testing.T) {
	surveyFile(t, library(t, "ld-linux-x86-64.so.2")).expect(t, 4)
}

func TestScanStaticPrograms(t *testing.T) {
	source := write(t, "a.c", "#include <stdio.h>\nint main(void) { return puts(\"hello\") < 0; }\n")
	for _, compiler := range []string{"gcc", "musl-gcc"} {
		t.Run(compiler, func(t *testing.T) {
			out := filepath.Join(t.TempDir(), "a.out")
			run(t, tool(t, compiler, "-static", "-s", "-o", out, source))
			surveyFile(t, out).expect(t, 0)
		})
	}
}

func TestScanOwnBinary(t *testing.T) {
	t.Parallel()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	if s := surveyFile(t, self); s.sites < 30 || len(s.missed) > 0 {
		t.Errorf("found %d sites and missed %v", s.sites, s.missed)
	}
}

func TestScanGoPrograms(t *testing.T) {
	t.Parallel()
	source := write(t, "a.go", "package main\nimport \"syscall\"\nfunc main() { syscall.Getpid() }\n")
	for name, flags := range map[string][]string{
		"plain":        nil,
		"external":     {"-ldflags=-linkmode=external"},
		"external pie": {"-buildmode=pie", "-ldflags=-linkmode=external"},
	} {
		t.Run(name, func(t *testing.T) {
			out := filepath.Join(t.TempDir(), "a.out")
			if flags != nil {
				tool(t, "gcc")
			}
			build := tool(t, "go", slices.Concat([]string{"build", "-o", out}, flags, []string{source})...)
			build.Env = append(os.Environ(), "CGO_ENABLED=1")
			run(t, build)
			s := surveyFile(t, out)
			s.expect(t, 0, "internal/runtime/syscall/linux.Syscall6", "runtime.cputicks.abi0", "runtime.futex.abi0")

			run(t, tool(t, "strip", out))
			stripped := read(t, out)
			m, _ := parseImage(stripped)
			if functions, sites := m.goTable().count, len(Scan(stripped)); functions < 500 || sites != s.sites {
				t.Errorf("stripped, it has %d functions and %d of its %d sites", functions, sites, s.sites)
			}
		})
	}
}
