package patch

import (
	"bytes"
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
)

// Scan returns the sites in an x86 ELF file, in file order and disjoint. A 32-bit one has no detours, and so no sites for calls.
// They share no memory with file. Anything else, damaged or not, has none.
//
// Text may hold data, so a site counts only if its whole function decodes cleanly.
// Functions come from unwind tables, Go's function table and symbols. A gap between
// them, which may be a whole section, counts as one function if nothing in it looks
// like data, all its branches lead to code, and it ends as a function does.
func Scan(file []byte) []Site {
	m, ok := parseImage(file)
	if !ok {
		return nil
	}
	s := scanner{image: m, tables: []table{m.goTable(), m.unwindTable()}, current: function{mode: m.mode}}
	for _, text := range m.text() {
		s.scanText(text)
	}
	return s.sites
}

type scanner struct {
	image           *image
	tables          []table
	sites           []Site
	current         function
	reentriesMarked bool // in current
	lastSpringboard linux.Addr
}

func (s *scanner) scanText(text region) {
	found := s.image.mode.candidates(text)
	var gaps []linux.Range
	for _, addr := range found {
		if len(gaps) > 0 && gaps[len(gaps)-1].Contains(addr) {
			continue
		}
		if gap, known := locate(s.tables, addr, text.span()); !known {
			gaps = append(gaps, gap)
		}
	}
	tables := append(slices.Clip(s.tables), s.image.symbolTable(gaps))

	done := text.addr
	for len(found) > 0 {
		extent, known := locate(tables, found[0], text.span())
		n := 1
		for n < len(found) && extent.Contains(found[n]) {
			n++
		}
		// Extents that overlap or leave the text are not to be trusted.
		if extent.Start >= done && extent.End <= text.span().End && extent.Contains(found[0]) {
			s.scanFunction(text.cut(extent), known, found[:n])
			done = extent.End
		}
		found = found[n:]
	}
}

// sigreturn is how glibc and musl return from a signal handler.
const sigreturn = "\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05"

func (s *scanner) scanFunction(r region, known bool, candidates []linux.Addr) {
	if known && bytes.HasPrefix(r.data[1:], []byte(sigreturn)) {
		// Its unwind entry starts a byte early, in the middle of the padding.
		r = r.cut(linux.Range{Start: r.addr + 1, End: r.span().End})
	}
	f := &s.current
	if known && !f.mode.reachesAny(r, candidates) || !f.load(r, known) || !known && !s.gapIsCode() {
		return
	}
	s.reentriesMarked = false
	var reachable []bool
	if f.odd {
		reachable = f.reachable()
	}
	trampoline := f.trampoline()
	for n := range f.steps {
		switch i := &f.steps[n]; {
		case f.odd && !reachable[n], f.mode.narrow() && i.Kind == Syscall:
		case i.Kind.isSite():
			s.sites = append(s.sites, s.site(n))
		case trampoline[n].Code != nil:
			s.sites = append(s.sites, trampoline[n])
		case i.showsProcessor() && !f.editsEnvironment(n):
			s.sites = append(s.sites, Site{Offset: f.offset + uint64(i.at), Code: bytes.Clone(f.bytes(i)), Kind: i.Kind, Nr: -1})
		}
	}
}

// editsEnvironment reports whether step n is an fnstenv to the stack that is followed by fldenv. That is
// how feclearexcept changes a flag, too often for a stop, and nothing looks at the other fields.
func (f *function) editsEnvironment(n int) bool {
	const rsp, fldenv = 4, 4
	i := &f.steps[n]
	return i.StoresEnvironment() && i.rm() == rsp && slices.ContainsFunc(f.steps[n:], func(s step) bool {
		return s.opcode == 0xd9 && !s.direct() && s.digit() == fldenv
	})
}

// reachesAny reports whether decoding r meets a candidate as an opcode.
// It dismisses nearly all false ones at a fraction of the cost of loading r.
func (m Mode) reachesAny(r region, candidates []linux.Addr) bool {
	var i Inst
	for pc := r.addr; len(candidates) > 0 && i.decode(m, r.data[pc-r.addr:]); {
		opcode := pc + linux.Addr(i.opcodeAt)
		for pc += linux.Addr(i.Len); len(candidates) > 0 && candidates[0] < pc; candidates = candidates[1:] {
			if candidates[0] == opcode {
				return true
			}
		}
	}
	return false
}

func (s *scanner) gapIsCode() bool {
	f := &s.current
	return f.closed() && !slices.ContainsFunc(f.exits, func(target linux.Addr) bool {
		// A static link resolves calls to missing weak symbols to 0.
		return target != 0 && !s.image.executable(target)
	})
}

func (s *scanner) site(n int) Site {
	const rtSigreturn = 15
	f := &s.current
	i := &f.steps[n]
	site := Site{Kind: i.Kind, Nr: -1}
	if i.Kind == Syscall {
		site.Nr = f.syscallNumber(n)
	}
	start := i.at
	// Unwinders recognise a signal frame by the bytes that call rt_sigreturn.
	if i.Kind < Rdrand && site.Nr != rtSigreturn && !f.mode.narrow() {
		start, site.Cover = s.detour(n)
		if site.Cover == 0 || i.Kind != Syscall && f.entered(start+1, i.at) { // a loop would pass that jump by
			if at, cover, springboard := s.shortDetour(n); cover != 0 {
				start, site.Cover, site.Springboard = at, cover, springboard
			}
		}
	}
	site.Offset, site.At, site.Code = f.offset+uint64(start), i.at-start, bytes.Clone(f.data[start:i.end()])
	return site
}
