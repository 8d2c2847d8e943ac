package record

import (
	"bytes"
	"cmp"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// fileSites is what needs patching in one file. A patch costs each process a
// copy of its page, and most of a C library's sites are never reached. So a
// system call's site gets its detour when it is first used, and from then on
// in every process as soon as the file is mapped.
type fileSites struct {
	eager []patch.Site // by offset
	lazy  []patch.Site
}

// newFileSites divides sites. One can wait only if its detour replaces a single
// instruction, since no thread or signal frame can then be in the middle of it.
func newFileSites(sites []patch.Site) *fileSites {
	f := &fileSites{}
	for _, site := range sites {
		if first, _ := patch.Decode(site.Code); site.Kind == patch.Syscall && first.Len == site.Cover {
			f.lazy = append(f.lazy, site)
		} else {
			f.eager = append(f.eager, site)
		}
	}
	return f
}

func byEnd(site patch.Site, end uint64) int {
	return cmp.Compare(site.Offset+uint64(len(site.Code)), end)
}

// code is an executable mapping of a file.
type code struct {
	mapping trace.Op
	sites   *fileSites
}

func (c code) span() linux.Range { return linux.Span(c.mapping.Addr, c.mapping.Len) }

// learnSite adds to e a detour for the site of a call that had to stop for want of one.
func (r *recorder) learnSite(t *task, c *call, e *trace.Event) error {
	s, pc := t.space, c.entry.PC()
	// A signal is on its way after such a result, and injecting a call would disturb it.
	if linux.IsRestart(c.Result) || c.Result == -int64(unix.EINTR) || r.NoAgent || !agent.MayServe(uint64(c.Nr)) {
		return nil
	}
	i := slices.IndexFunc(s.code, func(c code) bool { return c.span().Contains(pc - 1) })
	if i < 0 {
		return nil
	}
	mapping, file := s.code[i].mapping, s.code[i].sites
	end := uint64(pc-mapping.Addr) + mapping.Offset
	i, found := slices.BinarySearchFunc(file.lazy, end, byEnd)
	if !found || s.ours(linux.Span(pc-1, 1)) {
		return nil
	}
	site := file.lazy[i]
	if at, known := slices.BinarySearchFunc(file.eager, end, byEnd); !known {
		file.eager = slices.Insert(file.eager, at, site)
	}
	if !bytes.Equal(s.mem.Peek(pc-linux.Addr(len(site.Code)), len(site.Code)), site.Code) { // the program has patched it itself
		return nil
	}
	return r.patchSites(t, e, mapping, file.lazy[i:i+1])
}
