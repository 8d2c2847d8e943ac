// Package sites patches the program's code. A site is an instruction that reads a hidden input or makes a system
// call. It may be changed so that it traps, and it may get a detour: a jump to a stub that enters the agent.
package sites

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/journal"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/processor"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

var le = binary.LittleEndian

// Patcher knows the sites of each file, and what it has put in each address space.
type Patcher struct {
	// BeforePatch stops the tasks of a domain that run without its turn.
	BeforePatch func(*proc.Domain) error
	// Attached says that the programs may have used the real vDSO already.
	Attached bool

	out       *trace.Writer
	journal   *journal.Journal
	processor *processor.Model
	noAgent   bool

	files   map[trace.FileID]*fileSites
	spaces  map[*proc.Space]*patched
	vdso    *vdso
	vdso386 *vdso
}

// patched is our code in one address space.
type patched struct {
	code    []code
	stubs   []stubArea
	detours []linux.Range
	// busy, while a running process is being patched, is where its threads will go on.
	busy []linux.Addr
	clockState
}

// New returns a patcher. With noAgent it makes no detours.
func New(out *trace.Writer, j *journal.Journal, model *processor.Model, noAgent bool) *Patcher {
	return &Patcher{out: out, journal: j, processor: model, noAgent: noAgent, files: map[trace.FileID]*fileSites{}, spaces: map[*proc.Space]*patched{}}
}

// Born starts to follow a space: a fork of parent, or if that is nil a new program.
func (p *Patcher) Born(s, parent *proc.Space) {
	ours := &patched{stubs: []stubArea{{linux.Range{Start: agent.Stubs, End: agent.StubsEnd}, agent.Stubs}}}
	if from := p.spaces[parent]; from != nil {
		*ours = patched{slices.Clone(from.code), slices.Clone(from.stubs), slices.Clone(from.detours), nil, clockState{lent: from.lent}}
	}
	p.spaces[s], s.Namer.Ours = ours, ours.overlaps
}

// Avoid has the patches of s spare the code at which its threads, or their signal frames, will go on. nil ends that.
func (p *Patcher) Avoid(s *proc.Space, busy []linux.Addr) { p.spaces[s].busy = busy }

// mustSpare reports whether a site in a running process has been rewritten, or has a thread amid what a patch replaces.
func (ours *patched) mustSpare(s *proc.Space, site *patch.Site, at linux.Addr) (all, detour bool) {
	if ours.busy == nil {
		return false, false
	}
	amid := func(n int) bool {
		return slices.ContainsFunc(ours.busy, func(pc linux.Addr) bool { return at < pc && pc < at+linux.Addr(n) })
	}
	rewritten := !bytes.Equal(s.Mem.Peek(at, len(site.Code)), site.Code)
	return rewritten || site.Trampoline == patch.Saves && amid(len(site.Code)), amid(site.Cover)
}

// Forget drops a space that has ended.
func (p *Patcher) Forget(s *proc.Space) { delete(p.spaces, s) }

// Trim bounds what is remembered of files, of which a service may go through any number.
func (p *Patcher) Trim() {
	if len(p.files) > 1<<10 {
		clear(p.files)
	}
}

// overlaps reports whether r touches code that we put in the program.
func (ours *patched) overlaps(r linux.Range) bool {
	return slices.ContainsFunc(ours.stubs, func(a stubArea) bool { return a.Overlaps(r) }) ||
		slices.ContainsFunc(ours.detours, r.Overlaps)
}

// Unmapped drops our code in a range that the program has unmapped or replaced.
func (p *Patcher) Unmapped(s *proc.Space, r linux.Range) {
	ours := p.spaces[s]
	ours.stubs = slices.DeleteFunc(ours.stubs, func(a stubArea) bool { return a.Overlaps(r) })
	ours.detours = slices.DeleteFunc(ours.detours, r.Overlaps)
	ours.code = slices.DeleteFunc(ours.code, func(c code) bool { return r.Contains(c.mapping.Addr) })
}

// Mapped patches a new private, executable mapping of a file, and adds the patches to e.
func (p *Patcher) Mapped(t *proc.Task, e *trace.Event, mapping trace.Op) error {
	// A Valgrind tool translates the code that it maps, our patches included, and runs none of it as it is.
	if exe := t.Space.Exe; mapping.Name != exe && strings.Contains(exe, "valgrind") && strings.HasSuffix(exe, "-amd64-linux") {
		return nil
	}
	ours, sites := p.spaces[t.Space], p.sitesOf(mapping.File)
	ours.code = append(ours.code, code{mapping, sites})
	return p.patchSites(t, e, mapping, sites.eager)
}

// HasSites reports whether a file holds anything that may need a patch.
func (p *Patcher) HasSites(id trace.FileID) bool {
	sites := p.sitesOf(id)
	return len(sites.eager)+len(sites.lazy) > 0
}

// MappedSiteless notes an executable mapping of a file that has no sites. The space may be running.
func (p *Patcher) MappedSiteless(s *proc.Space, mapping trace.Op) {
	p.spaces[s].code = append(p.spaces[s].code, code{mapping, &fileSites{}})
}

// Learn adds to e a detour for the site of a call that had to stop for want of one.
func (p *Patcher) Learn(t *proc.Task, c *proc.Call, e *trace.Event) error {
	s, pc := t.Space, c.Entry.PC()
	// A signal is on its way after such a result, and injecting a call would disturb it.
	if proc.WasInterrupted(c.Result) || p.noAgent || !agent.MayServe(uint64(c.Nr)) {
		return nil
	}
	i := slices.IndexFunc(p.spaces[s].code, func(c code) bool { return c.span().Contains(pc - 1) })
	if i < 0 {
		return nil
	}
	mapping, file := p.spaces[s].code[i].mapping, p.spaces[s].code[i].sites
	end := uint64(pc-mapping.Addr) + mapping.Offset
	i, found := slices.BinarySearchFunc(file.lazy, end, byEnd)
	if !found || s.Namer.Ours(linux.Span(pc-1, 1)) {
		return nil
	}
	site := file.lazy[i]
	if at, known := slices.BinarySearchFunc(file.eager, end, byEnd); !known {
		file.eager = slices.Insert(file.eager, at, site)
	}
	if !bytes.Equal(s.Mem.Peek(pc-linux.Addr(len(site.Code)), len(site.Code)), site.Code) { // the program has patched it itself
		return nil
	}
	if board := pc - linux.Addr(len(site.Code)) + linux.Addr(site.Springboard); site.Springboard != 0 &&
		!bytes.Equal(s.Mem.Peek(board, patch.JmpLen), make([]byte, patch.JmpLen)) {
		return nil
	}
	if err := p.BeforePatch(s.Domain); err != nil {
		return err
	}
	return p.patchSites(t, e, mapping, file.lazy[i:i+1])
}
