package sites

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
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

func (p *Patcher) detours(s *patch.Site) bool { return !p.noAgent && agent.Serves(s) }

// patchSites patches those of the sites that lie in a mapping.
func (p *Patcher) patchSites(t *proc.Task, e *trace.Event, mapping trace.Op, sites []patch.Site) error {
	var stubs []trace.Op
	ours := p.spaces[t.Space]
	patches := make([]trace.Op, 0, 2*len(sites))
	for i := range sites {
		site := &sites[i]
		if site.Offset < mapping.Offset || site.Offset+uint64(len(site.Code)) > mapping.Offset+mapping.Len {
			continue
		}
		at := mapping.Addr + linux.Addr(site.Offset-mapping.Offset)
		if code := p.processor.Replacement(site); code != nil {
			patches = append(patches, trace.Op{Kind: trace.OpPatch, Addr: at + linux.Addr(site.At), Data: code, Old: site.Code[site.At:]})
		}
		if !p.detours(site) {
			continue
		}
		area, err := ours.stubAreaNear(t, at, e)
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
		ours.detours = append(ours.detours, linux.Span(at, uint64(len(site.Code))))
		if last := len(stubs) - 1; last >= 0 && stubs[last].Addr+linux.Addr(len(stubs[last].Data)) == area.next {
			stubs[last].Data = append(stubs[last].Data, stub...)
		} else {
			stubs = append(stubs, trace.Op{Kind: trace.OpWrite, Addr: area.next, Data: stub})
		}
		area.next += linux.Addr(len(stub))
	}
	first := len(e.Ops)
	e.Ops = append(append(slices.Grow(e.Ops, len(stubs)+len(patches)), stubs...), patches...)
	writer := t.Space.Mem.Batch()
	for _, op := range e.Ops[first:] {
		writer.Write(op.Addr, op.Data)
	}
	return writer.Flush()
}

// stubAreaNear returns room for a stub that code at a can jump to, or nil.
func (ours *patched) stubAreaNear(t *proc.Task, a linux.Addr, e *trace.Event) (*stubArea, error) {
	near := func(b linux.Addr) bool { return max(a, b)-min(a, b) < reach }
	for i := range ours.stubs {
		if area := &ours.stubs[i]; near(area.next) && area.End-area.next >= agent.MaxStub {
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
		if _, err := t.Inject(agent.Call{Nr: unix.SYS_MMAP, Args: linux.Args{uint64(at), stubAreaSize, unix.PROT_READ | unix.PROT_EXEC,
			unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_FIXED_NOREPLACE, ^uint64(0)}}); err != nil {
			return nil, nil //nolint:nilerr // the site stays traced
		}
		ours.stubs = append(ours.stubs, stubArea{linux.Span(at, stubAreaSize), at})
		e.Ops = append(e.Ops, trace.Op{Kind: trace.OpStubs, Addr: at, Len: stubAreaSize})
		return &ours.stubs[len(ours.stubs)-1], nil
	}
	return nil, nil
}
