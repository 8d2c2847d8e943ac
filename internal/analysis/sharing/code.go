package sharing

import (
	"os"
	"path"
	"slices"
	"sort"
	"strings"

	"golang.org/x/arch/x86/x86asm"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/pattern"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/x86/insn"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// Owner says whose code a function is.
type Owner uint8

// The owners. A survey leaves out the runtime.
const (
	Program Owner = iota
	Library       // the language's containers and algorithms
	Runtime       // its scheduler, allocator, locks and the like
)

var (
	runtimeFile = pattern.Lazy(`^(\[vdso\]$|ld-|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|c\+\+|c\+\+abi|atomic|gomp|[atl]san|ubsan|std-\w+)[.-])`)
	// Go's maps belong to its runtime, but a race on one is the program's.
	goMap     = pattern.Lazy(`^(runtime\.map|internal/runtime/maps\.)`)
	goRuntime = pattern.Lazy(`^(runtime|internal|sync|syscall|testing|reflect|os|time|flag|fmt|unicode|strconv|vendor)[./]|^type:|^[^.]*$|^[^(]*\.init(\.\d+)?$`)
	goLibrary = pattern.Lazy(`^(archive|bufio|bytes|cmp|compress|container|context|crypto|database|debug|embed|encoding|errors|expvar|hash|` +
		`html|image|index|io|iter|log|maps|math|mime|net|path|plugin|regexp|slices|sort|strings|text|unique|weak)[./]|^go/`)
	rustRuntime  = pattern.Lazy(`^<*(std::(sys|rt|io|thread|panick?|env)|core::fmt|test::|getopts::|_+rust|rust_)|^<.*std::(sys::pal|rt|io::stdio|thread::thread)::`)
	otherLibrary = pattern.Lazy(`^<*(std|core|alloc|hashbrown|__gnu_cxx)::|^__gthread|^<\w+ as (std|core|alloc)::`)
	// An optimiser inlines the program's closures, and so whole threads, into these.
	runsClosure  = pattern.Lazy(`rust_begin_short_backtrace|FnOnce::call_once$|Once::call_once\w*::\{\{closure|thread::scoped::scope$|::_M_(run|invoke)$`)
	synchronises = pattern.Lazy(`(?i)lock|mutex|cond|wait|notify|signal|broadcast|chan|select|send|recv|sem|join|spawn|newproc|thread|` +
		`once|atomic|sync|close|cancel|free|drop|delete|timer|context|future|promise`)
	startsGoroutine = pattern.Lazy(`^runtime\.newproc$|\)\.Go$|^time\.AfterFunc$`)
)

// OwnerOf judges a function by its file and its demangled name, which may be empty.
func OwnerOf(m *source.Module, function string) Owner {
	switch isGo := m.IsGo(); {
	case runtimeFile().MatchString(path.Base(m.Name)):
		return Runtime
	case function == "", !isGo && runsClosure().MatchString(function):
	case isGo && goMap().MatchString(function):
		return Library
	case isGo && goRuntime().MatchString(function), rustRuntime().MatchString(function):
		return Runtime
	case isGo && goLibrary().MatchString(function), otherLibrary().MatchString(function):
		return Library
	}
	return Program
}

// file is the code of one executable or library.
type file struct {
	id        trace.FileID
	data      []byte
	functions []*function
}

// function is known by its offsets. Its instructions are decoded when a thread first enters it.
type function struct {
	linux.Range
	entered bool
	sites   []*Site
}

func readFile(t *trace.Trace, id trace.FileID) *file {
	f := &file{id: id}
	if name, err := t.Path(id); err == nil {
		f.data, _ = os.ReadFile(name) // replay has mapped it
	}
	for _, r := range patch.Functions(f.data) {
		f.functions = append(f.functions, &function{Range: r})
	}
	return f
}

func (f *file) functionAt(offset linux.Addr) *function {
	if i := sort.Search(len(f.functions), func(i int) bool { return f.functions[i].Start > offset }); i > 0 && f.functions[i-1].Contains(offset) {
		return f.functions[i-1]
	}
	return nil
}

func functionName(p *source.Program, pc linux.Addr) string {
	if s, ok := p.SymbolAt(pc); ok {
		return source.Demangle(s.Name)
	}
	if m := p.ModuleAt(pc); m != nil && m.IsGo() {
		return p.Places(pc)[0].Function
	}
	return ""
}

// findSites decodes a function that p has at start.
func (f *file) findSites(fn *function, p *source.Program, start linux.Addr) (sites []*Site) {
	m := p.ModuleAt(start)
	if m == nil {
		return nil
	}
	owner, code := OwnerOf(m, functionName(p, start)), f.data[fn.Start:fn.End]
	if owner == Runtime {
		return nil
	}
	private := []insn.Bank{insn.RSP}
	if m.IsGo() {
		private = append(private, insn.R12+2) // the goroutine
	}
	extent := linux.Span(start, fn.Len())
	for pc := start; pc < extent.End; {
		in, ok := insn.Decode(m.Arch(), code[pc-start:], pc)
		if !ok { // it may be data, which a breakpoint would change
			return nil
		}
		site := &Site{Site: trace.Site{File: f.id, Offset: uint64(fn.Start + pc - start)}, Own: owner == Program, inst: in, program: p}
		pc = in.Next()
		if in.Op == x86asm.MOV && insn.BankOf(in.Args[0]) == insn.RBP && insn.BankOf(in.Args[1]) == insn.RSP {
			private = append(private, insn.RBP)
		}
		if tail := in.Shape.Kind == patch.Jump && !extent.Contains(in.Shape.Target(in.PC)); tail || in.IsCall() {
			if site.Own {
				sites = append(sites, site.asCall())
			}
			continue
		}
		site.Use, ok = in.Use()
		if ok && !in.IsThreadLocal(site.Use.Operand) && !slices.Contains(private, insn.BankOf(site.Use.Operand.Base)) && !site.readsFixture() &&
			(!m.IsGo() || !in.ChecksNil()) {
			sites = append(sites, site)
		}
	}
	return sites
}

// asCall judges a call by its callee. One with no name is in another file, as the C library's locks are.
func (s *Site) asCall() *Site {
	s.Call = true
	if s.inst.Shape.Kind == patch.CallIndirect {
		through, _ := s.inst.Args[0].(x86asm.Mem)
		s.Synchronises = through.Base == x86asm.RIP
		return s
	}
	callee := functionName(s.program, s.inst.Shape.Target(s.inst.PC))
	s.Synchronises, s.spawns = callee == "" || synchronises().MatchString(callee), startsGoroutine().MatchString(callee)
	return s
}

// readsFixture reports whether the instruction uses a constant, or a variable of Go's runtime.
func (s *Site) readsFixture() bool {
	a := s.inst.Next() + linux.Addr(int32(s.Use.Operand.Disp))
	if operand := s.Use.Operand; s.inst.Arch == linux.I386 && operand.Base == 0 && operand.Index == 0 {
		a = linux.Addr(uint32(operand.Disp))
	} else if operand.Base != x86asm.RIP {
		return false
	}
	symbol, _ := s.program.SymbolAt(a)
	return s.program.ReadOnly(a) || strings.HasPrefix(symbol.Name, "runtime.")
}

// Place is the innermost line of the program's own that the instruction belongs to, or else the innermost.
func (s *Site) Place() source.Place {
	places := s.program.Places(s.inst.PC)
	for _, p := range places {
		if OwnerOf(p.Module, p.Function) == Program && !strings.HasPrefix(p.File, "/usr/") && !strings.HasPrefix(p.File, "/rustc/") {
			return p
		}
	}
	return places[0]
}
