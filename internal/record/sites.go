package record

import (
	"bytes"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

const (
	stubAreaSize = 64 << 10
	// reach keeps a stub within 2 GiB of all the data of any ordinary program.
	reach = 1900 << 20
)

// stubArea is executable memory for stubs, filled up to next.
type stubArea struct {
	linux.Range
	next linux.Addr
}

// ours reports whether r touches code that we put in the program.
func (s *space) ours(r linux.Range) bool {
	return slices.ContainsFunc(s.stubs, func(a stubArea) bool { return a.Overlaps(r) }) ||
		slices.ContainsFunc(s.detours, r.Overlaps)
}

// forget drops our code in a range that the program has unmapped or replaced.
func (s *space) forget(r linux.Range) {
	s.stubs = slices.DeleteFunc(s.stubs, func(a stubArea) bool { return a.Overlaps(r) })
	s.detours = slices.DeleteFunc(s.detours, r.Overlaps)
	s.code = slices.DeleteFunc(s.code, func(c code) bool { return r.Contains(c.mapping.Addr) })
}

// sitesOf lists the instructions of interest in a file, which is scanned once and for all.
func (r *recorder) sitesOf(id trace.FileID) *fileSites {
	if known := r.sites[id]; known != nil {
		return known
	}
	scan := func() []byte { return patch.EncodeSites(scanFile(r.out.Path(id))) }
	sites, err := patch.DecodeSites(r.out.Derived(id, fmt.Sprintf("sites%d", patch.ScanVersion), scan))
	if err != nil {
		sites, _ = patch.DecodeSites(scan())
	}
	sites = slices.DeleteFunc(sites, func(s patch.Site) bool { return !r.detours(&s) && r.replacement(&s) == nil })
	r.sites[id] = newFileSites(sites)
	return r.sites[id]
}

func scanFile(path string) []patch.Site {
	f, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer f.Close() //nolint:errcheck // read-only
	size, _ := f.Seek(0, unix.SEEK_END)
	data, err := unix.Mmap(int(f.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_PRIVATE)
	if err != nil {
		return nil
	}
	defer unix.Munmap(data) //nolint:errcheck // cannot fail
	sites := patch.Scan(data)
	for i := range sites {
		sites[i].Code = bytes.Clone(sites[i].Code)
	}
	return sites
}

func (r *recorder) detours(s *patch.Site) bool { return !r.NoAgent && agent.Serves(s) }

// replacement returns what to write over a site's own instruction, if anything.
func (r *recorder) replacement(s *patch.Site) []byte {
	switch s.Kind {
	case patch.Cpuid, patch.Rdrand, patch.Rdseed, patch.Rdpid:
		return agent.Disarm(s.Code[s.At:])
	}
	if s.Kind != patch.Syscall && r.portable() {
		return narrowSite(s)
	}
	return s.Replace
}

// patchSites patches those of the sites that lie in a mapping.
func (r *recorder) patchSites(t *task, e *trace.Event, mapping trace.Op, sites []patch.Site) error {
	var stubs []trace.Op
	patches := make([]trace.Op, 0, 2*len(sites))
	for i := range sites {
		site := &sites[i]
		if site.Offset < mapping.Offset || site.Offset+uint64(len(site.Code)) > mapping.Offset+mapping.Len {
			continue
		}
		at := mapping.Addr + linux.Addr(site.Offset-mapping.Offset)
		if code := r.replacement(site); code != nil {
			patches = append(patches, trace.Op{Kind: trace.OpPatch, Addr: at + linux.Addr(site.At), Data: code, Old: site.Code[site.At:]})
		}
		if !r.detours(site) {
			continue
		}
		area, err := t.stubAreaNear(at, e)
		if err != nil {
			return err
		}
		if area == nil {
			continue
		}
		jump, stub, ok := agent.Detour(site, at, area.next)
		if !ok {
			continue
		}
		patches = append(patches, trace.Op{Kind: trace.OpPatch, Addr: at, Data: jump, Old: site.Code[:site.At], Len: uint64(len(stub)), To: area.next})
		t.space.detours = append(t.space.detours, linux.Span(at, uint64(len(site.Code))))
		if last := len(stubs) - 1; last >= 0 && stubs[last].Addr+linux.Addr(len(stubs[last].Data)) == area.next {
			stubs[last].Data = append(stubs[last].Data, stub...)
		} else {
			stubs = append(stubs, trace.Op{Kind: trace.OpWrite, Addr: area.next, Data: stub})
		}
		area.next += linux.Addr(len(stub))
	}
	first := len(e.Ops)
	e.Ops = append(append(slices.Grow(e.Ops, len(stubs)+len(patches)), stubs...), patches...)
	writer := t.space.mem.Batch()
	for _, op := range e.Ops[first:] {
		writer.Write(op.Addr, op.Data)
	}
	return writer.Flush()
}

// stubAreaNear returns room for a stub that code at a can jump to, or nil.
func (t *task) stubAreaNear(a linux.Addr, e *trace.Event) (*stubArea, error) {
	s := t.space
	near := func(b linux.Addr) bool { return max(a, b)-min(a, b) < reach }
	for i := range s.stubs {
		if area := &s.stubs[i]; near(area.next) && area.End-area.next >= agent.MaxStub {
			return area, nil
		}
	}
	maps, err := t.Tid.Mappings()
	if err != nil {
		return nil, err
	}
	// The nearest gap below: heaps grow upwards, and nothing counts on what is under it.
	for i := len(maps) - 1; i >= 0; i-- {
		at := maps[i].Start - stubAreaSize
		if maps[i].Start > a || i > 0 && at < maps[i-1].End || !near(at) {
			continue
		}
		if _, err := t.inject(agent.Call{Nr: unix.SYS_MMAP, Args: linux.Args{uint64(at), stubAreaSize, unix.PROT_READ | unix.PROT_EXEC,
			unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_FIXED_NOREPLACE, ^uint64(0)}}); err != nil {
			return nil, nil //nolint:nilerr // the site stays traced
		}
		s.stubs = append(s.stubs, stubArea{linux.Span(at, stubAreaSize), at})
		e.Ops = append(e.Ops, trace.Op{Kind: trace.OpStubs, Addr: at, Len: stubAreaSize})
		return &s.stubs[len(s.stubs)-1], nil
	}
	return nil, nil
}
