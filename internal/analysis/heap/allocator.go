// Package heap tells who allocated, freed and reused memory. It knows nothing of any allocator's
// insides: it hears the calls of malloc and its kin, and their results, on a tape.
package heap

import (
	"cmp"
	"debug/elf"
	"maps"
	"slices"
	"sort"
	"strings"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/pattern"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/x86/insn"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// signature says which arguments of a function, counted from 1, are which. 0 means that it has none such.
type signature struct {
	// frees is a block, and the size is the product of size and count.
	frees, size, count int
	// out is where the new block's address goes, in place of the result. copies is a string, which gives the size.
	out, copies int
}

func (s signature) allocates() bool { return s.size != 0 || s.copies != 0 }

// signatures has the names without the prefix that jemalloc, tcmalloc or mimalloc may give them.
var signatures = map[string]signature{
	"malloc": {size: 1}, "valloc": {size: 1}, "pvalloc": {size: 1}, "mallocx": {size: 1}, "zalloc": {size: 1},
	"malloc_aligned": {size: 1}, "zalloc_aligned": {size: 1},
	"calloc": {size: 1, count: 2}, "memalign": {size: 2}, "aligned_alloc": {size: 2}, "posix_memalign": {out: 1, size: 3},
	"realloc": {frees: 1, size: 2}, "rallocx": {frees: 1, size: 2}, "realloc_aligned": {frees: 1, size: 2},
	"reallocarray": {frees: 1, size: 2, count: 3},
	"free":         {frees: 1}, "free_sized": {frees: 1}, "free_aligned_sized": {frees: 1}, "dallocx": {frees: 1}, "sdallocx": {frees: 1},
}

var (
	prefixed = pattern.Lazy(`^(?:_rjem_|je_|tc_|mi_)?(\w+)$`)
	// These leave out the placement forms.
	operatorNew    = pattern.Lazy(`^_Zn[wa][mj](St11align_val_t)?(RKSt9nothrow_t)?$`)
	operatorDelete = pattern.Lazy(`^_Zd[la]Pv[mj]?(St11align_val_t)?(RKSt9nothrow_t)?$`)
	// loader matches glibc's, which has a small allocator of its own.
	loader = pattern.Lazy(`/ld-(linux|2\.)[^/]*$`)
)

// function is a way into an allocator.
type function struct {
	signature
	name  string
	entry linux.Addr
}

// leavesUnset reports whether the block's bytes began as whatever was there before.
func (l *life) leavesUnset() bool {
	by := l.allocated
	return by.frees == 0 && by.count == 0 && by.copies == 0 && !strings.Contains(by.name, "zalloc") && !strings.Contains(by.name, "mallocx")
}

// tap is a function's entry, or else a way out of one.
type tap struct {
	addr     linux.Addr
	function *function
	// depth is how far the stack pointer is below where it was at the entry.
	depth uint64
	// jumps marks a jump out of calloc, which ends in a call of memset.
	jumps bool
}

// allocator is all that the loaded files have of such functions.
type allocator struct {
	taps []tap
	code []linux.Range // sorted; it leaves out what the functions call
	// generous says that the program asks how large its blocks really are, and so may use more than it asked for.
	generous bool
}

// finder finds the allocator again whenever the code changes, and reads each file and function once.
type finder struct {
	*scene.Scene
	exports map[*source.File]map[string]function
	imports map[*source.File][]elf.ImportedSymbol
	graphs  map[placed]*insn.Graph
}

type placed struct {
	file  *source.File
	entry linux.Addr
}

func newFinder(s *scene.Scene) *finder {
	return &finder{s, map[*source.File]map[string]function{}, map[*source.File][]elf.ImportedSymbol{}, map[placed]*insn.Graph{}}
}

// read lists a file's functions, at its own addresses, and what it imports.
func (f *finder) read(m *source.Module) {
	if f.exports[m.File] != nil {
		return
	}
	found := map[string]function{}
	f.exports[m.File] = found
	if m.ELF == nil || loader().MatchString(m.Name) {
		return
	}
	m.Try(func() { f.imports[m.File], _ = m.ELF.ImportedSymbols() }) // A static program has none.
	has := func(name string) bool { _, ok := f.Function(m, name); return ok }
	// Elsewhere, new, delete and strdup call malloc and free.
	whole := has("mallocx") || has("tc_malloc") || has("mi_malloc")
	for _, symbol := range m.Symbols() {
		var sig signature
		switch name := symbol.Name; {
		case !symbol.Func || !strings.Contains(name, "alloc") && !strings.Contains(name, "free") && !strings.Contains(name, "memalign") && !whole:
		case whole && operatorNew().MatchString(name):
			sig.size = 1
		case whole && operatorDelete().MatchString(name):
			sig.frees = 1
		case name == "strdup" && has("mi_malloc"):
			sig.copies = 1
		case prefixed().MatchString(name) && (name != "zalloc" && !strings.HasSuffix(name, "alloc_aligned") || strings.HasPrefix(name, "mi_")):
			sig = signatures[prefixed().FindStringSubmatch(name)[1]]
		}
		if sig != (signature{}) {
			found[symbol.Name] = function{sig, source.Demangle(symbol.Name), linux.Addr(symbol.Addr)}
		}
	}
}

// find returns the allocator as it is now. Each tap costs time at every event, so it leaves out what nothing imports.
func (f *finder) find() *allocator {
	a, modules := &allocator{}, f.Modules()
	used := map[string]bool{"malloc": true, "calloc": true, "realloc": true, "free": true}
	for _, m := range modules {
		f.read(m)
		for _, symbol := range f.imports[m.File] {
			used[symbol.Name] = true
		}
	}
	a.generous = used["malloc_usable_size"] || used["je_malloc_usable_size"] || used["nallocx"]
	var exits []tap
	for i, m := range modules {
		var links map[linux.Addr]linux.Addr
		for _, name := range slices.Sorted(maps.Keys(f.exports[m.File])) {
			fn := f.exports[m.File][name]
			fn.entry += linux.Addr(m.Bias)
			if !used[name] && i > 0 || !f.Program().Executable(fn.entry) || a.hasTap(fn.entry) {
				continue
			}
			key := placed{m.File, fn.entry}
			if f.graphs[key] == nil {
				if links == nil {
					links = ownLinks(m)
				}
				f.graphs[key] = f.Code().Reach(fn.entry, links)
			}
			a.taps, exits = append(a.taps, tap{addr: fn.entry, function: &fn}), append(exits, a.add(&fn, f.graphs[key])...)
		}
	}
	slices.SortFunc(exits, func(x, y tap) int { return cmp.Compare(x.addr, y.addr) })
	a.taps = append(a.taps, slices.Compact(exits)...)
	a.mergeCode()
	return a
}

// ownLinks lists the slots through which a library calls its own functions. Lazy binding may not have filled them yet.
func ownLinks(m *source.Module) map[linux.Addr]linux.Addr {
	links := map[linux.Addr]linux.Addr{}
	m.Try(func() {
		for _, r := range m.Relocations() {
			if to := r.Symbol; to != nil && to.Section != elf.SHN_UNDEF && elf.ST_TYPE(to.Info) == elf.STT_FUNC {
				links[linux.Addr(r.Slot+m.Bias)] = linux.Addr(to.Value + m.Bias)
			}
		}
	})
	return links
}

func (a *allocator) hasTap(addr linux.Addr) bool {
	return slices.ContainsFunc(a.taps, func(t tap) bool { return t.addr == addr })
}

// add notes a function's code, and returns its ways out if it has a result.
func (a *allocator) add(fn *function, g *insn.Graph) (exits []tap) {
	for _, in := range g.Insts {
		a.code = append(a.code, linux.Range{Start: in.PC, End: in.Next()})
		switch kind := in.Shape.Kind; {
		case kind == patch.Return && fn.allocates():
			at, depth := g.Epilogue(in)
			exits = append(exits, tap{addr: at, depth: depth})
		case fn.count != 0 && fn.frees == 0 && (kind == patch.JumpIndirect || kind == patch.Jump && g.Insts[in.Shape.Target(in.PC)] == nil):
			exits = append(exits, tap{addr: in.PC, jumps: true})
		}
	}
	return exits
}

func (a *allocator) mergeCode() {
	slices.SortFunc(a.code, func(x, y linux.Range) int { return cmp.Compare(x.Start, y.Start) })
	var merged []linux.Range
	for _, r := range a.code {
		if n := len(merged) - 1; n >= 0 && r.Start <= merged[n].End {
			merged[n].End = max(merged[n].End, r.End)
		} else {
			merged = append(merged, r)
		}
	}
	a.code = merged
}

// holds reports whether pc is in one of the functions.
func (a *allocator) holds(pc linux.Addr) bool {
	i := sort.Search(len(a.code), func(i int) bool { return a.code[i].End > pc })
	return i < len(a.code) && a.code[i].Contains(pc)
}

// callIn returns the outermost call of the allocator on a stack, or nil.
func (a *allocator) callIn(stack scene.Stack) *source.Activation {
	for i, call := range slices.Backward(stack.Calls) {
		if a.holds(call.At) {
			return &stack.Calls[i]
		}
	}
	return nil
}
