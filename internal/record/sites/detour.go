package sites

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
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
		spared, noDetour := ours.mustSpare(t.Space, site, at)
		if spared {
			continue
		}
		if code := p.processor.Replacement(site); code != nil {
			kept := len(site.Code) - len(code)
			patches = append(patches, trace.Op{Kind: trace.OpPatch, Addr: at + linux.Addr(kept), Data: code, Old: site.Code[kept:]})
		}
		if site.Trampoline == patch.Saves {
			ours.detours = append(ours.detours, linux.Span(at, uint64(len(site.Code))))
		}
		if noDetour || !p.detours(site) {
			continue
		}
		area, err := p.stubAreaNear(t, at, e)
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
		if site.Springboard != 0 {
			board := linux.Span(at+linux.Addr(site.Springboard), patch.JmpLen)
			if board.Start < mapping.Addr || board.End > mapping.Addr+linux.Addr(mapping.Len) {
				continue
			}
			patches = append(patches, trace.Op{Kind: trace.OpPatch, Addr: board.Start, Data: jump, Old: make([]byte, patch.JmpLen)})
			ours.detours, jump = append(ours.detours, board), site.ShortJump()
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
	t.Space.BeforePatch(patches...)
	writer := t.Space.Mem.Batch()
	for _, op := range e.Ops[first:] {
		writer.Write(op.Addr, op.Data)
	}
	return writer.Flush()
}

func inReach(a, b linux.Addr) bool { return max(a, b)-min(a, b) < reach }

// stubAreaNear returns room for a stub that code at a can jump to, or nil.
func (p *Patcher) stubAreaNear(t *proc.Task, a linux.Addr, e *trace.Event) (*stubArea, error) {
	ours := p.spaces[t.Space]
	for i := range ours.stubs {
		if area := &ours.stubs[i]; inReach(a, area.next) && area.End-area.next >= agent.MaxStub {
			return area, nil
		}
	}
	maps, err := t.Tid.Mappings()
	calls := mapStubArea(maps, a)
	if len(calls) == 0 {
		return nil, err
	}
	at, err := t.Inject(calls...)
	if err != nil {
		return nil, nil //nolint:nilerr // the site stays traced
	}
	p.AddStubArea(t.Space, e, linux.Addr(at))
	return &ours.stubs[len(ours.stubs)-1], nil
}

// mapStubArea returns the call that maps a stub area in reach of a, or none if there is no room.
func mapStubArea(maps []tracee.Mapping, a linux.Addr) []agent.Call {
	// The nearest gap below: heaps grow upwards, and nothing counts on what is under it.
	var top linux.Addr
	for i := len(maps) - 1; i >= 0; i-- {
		if maps[i].End <= linux.UserEnd {
			top = max(top, maps[i].End)
		}
		at := maps[i].Start - stubAreaSize
		if maps[i].Name == "[stack]" { // it grows into that gap; older kernels put the vDSO above it
			at = top
		} else if i > 0 && at < maps[i-1].End {
			continue
		}
		if maps[i].Start > a || at+stubAreaSize > linux.UserEnd || !inReach(a, at) {
			continue
		}
		return []agent.Call{{Nr: unix.SYS_MMAP, Args: linux.Args{uint64(at), stubAreaSize, unix.PROT_READ | unix.PROT_EXEC,
			unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_FIXED_NOREPLACE, ^uint64(0)}}}
	}
	return nil
}

// FirstStubArea returns the call, if any, that gives a new program room for the stubs
// of its vDSO, and so of its libraries. If that succeeds, AddStubArea must follow.
func (p *Patcher) FirstStubArea(s *proc.Space, maps []tracee.Mapping) []agent.Call {
	i := slices.IndexFunc(maps, func(m tracee.Mapping) bool { return m.Name == "[vdso]" })
	if i < 0 || p.noAgent || s.Arch == linux.I386 {
		return nil
	}
	return mapStubArea(maps, maps[i].Start)
}

// AddStubArea notes a stub area that has been mapped, and adds it to e.
func (p *Patcher) AddStubArea(s *proc.Space, e *trace.Event, at linux.Addr) {
	p.spaces[s].stubs = append(p.spaces[s].stubs, stubArea{linux.Span(at, stubAreaSize), at})
	e.Ops = append(e.Ops, trace.Op{Kind: trace.OpStubs, Addr: at, Len: stubAreaSize})
}
