package snapshot

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
)

const page = linux.PageSize

// pageState is what one page maps.
type pageState struct {
	prot   uint32
	file   trace.FileID
	object trace.ObjectID
	offset uint64
}

// pageTable is the plainest model of an address space.
type pageTable map[linux.Addr]pageState

func (m pageTable) fill(at linux.Addr, size uint64, first pageState) {
	for done := uint64(0); done < size; done += page {
		state := first
		if state.file != "" || state.object != 0 {
			state.offset += done
		}
		m[at+linux.Addr(done)] = state
	}
}

func (m pageTable) apply(op *trace.Op) {
	old, r := maps.Clone(m), linux.Span(op.Addr, op.Len)
	switch op.Kind {
	case trace.OpMap:
		m.fill(op.Addr, op.Len, pageState{op.Prot, op.File, op.Object, op.Offset})
	case trace.OpProtect:
		for at, state := range old {
			if r.Contains(at) {
				state.prot = op.Prot
				m[at] = state
			}
		}
	case trace.OpUnmap, trace.OpRemap:
		if op.Prot&unix.MREMAP_DONTUNMAP == 0 {
			maps.DeleteFunc(m, func(at linux.Addr, _ pageState) bool { return r.Contains(at) })
		}
		if op.Kind == trace.OpRemap {
			m.fill(op.To, op.Offset, old[op.Addr])
		}
	}
}

// randomOp keeps to a few pages, so that ops overlap. As in the kernel, a remap stays within one mapping.
func randomOp(r *rand.Rand, a *Atlas) *trace.Op {
	address := func() linux.Addr { return linux.Addr(r.IntN(24)) * page }
	size := func() uint64 { return (1 + r.Uint64N(6)) * page }
	op := &trace.Op{Kind: trace.OpMap, Addr: address(), Len: size(), Prot: 1 + 2*r.Uint32N(2)}
	switch choice := r.IntN(6); {
	case choice == 0:
		op.File, op.Offset = "file", uint64(op.Addr)+r.Uint64N(2)*page
	case choice == 1:
		op.Object, op.Offset = 1, uint64(op.Addr)
	case choice == 2:
		op.Kind, op.Prot = trace.OpUnmap, 0
	case choice == 3:
		op.Kind = trace.OpProtect
	case choice == 4 && a.regions.Len() > 0:
		_, g, _ := a.regions.GetAt(r.IntN(a.regions.Len()))
		skip := r.Uint64N(g.Len()/page) * page
		op = &trace.Op{Kind: trace.OpRemap, Addr: g.Start + linux.Addr(skip), Len: min(size(), g.Len()-skip), To: address(), Offset: size()}
		if r.IntN(4) == 0 {
			op.Prot, op.Offset = unix.MREMAP_DONTUNMAP, op.Len
		}
	}
	return op
}

// restored is the layout that a snapshot's ops would build.
func restored(a *Atlas) pageTable {
	m := pageTable{}
	for _, g := range a.regions.Scan {
		op := g.op()
		m.apply(&op)
	}
	return m
}

func TestAtlasAgreesWithAPageTable(t *testing.T) {
	for seed := range uint64(30) {
		r, atlas, model := rand.New(rand.NewPCG(seed, 0)), &Atlas{}, pageTable{}
		for range 100 {
			fork, before, op := atlas.Fork(), maps.Clone(model), randomOp(r, atlas)
			atlas.Apply(op)
			model.apply(op)
			if got := restored(atlas); !maps.Equal(got, model) {
				t.Fatalf("seed %d, after %+v:\ngot  %v\nwant %v", seed, op, got, model)
			}
			if !maps.Equal(restored(&fork), before) {
				t.Fatalf("seed %d: %+v changed a fork", seed, op)
			}
			regions := atlas.regions.Values()
			for i, g := range regions {
				if g.Start >= g.End || i > 0 && (regions[i-1].End > g.Start || g.continues(&regions[i-1])) {
					t.Fatalf("seed %d: after %+v, region %d is empty, out of order or not merged: %+v", seed, op, i, regions)
				}
			}
		}
	}
}

func TestRemapOfNoBytesMakesASecondView(t *testing.T) {
	var a Atlas
	a.Apply(&trace.Op{Kind: trace.OpMap, Addr: page, Len: page, Object: 1, Offset: 5 * page})
	mapped := a.Apply(&trace.Op{Kind: trace.OpRemap, Addr: page, To: 8 * page, Offset: 2 * page})
	want := pageTable{page: {object: 1, offset: 5 * page}, 8 * page: {object: 1, offset: 5 * page}, 9 * page: {object: 1, offset: 6 * page}}
	if got := restored(&a); !maps.Equal(got, want) || mapped != linux.Span(8*page, 2*page) {
		t.Errorf("mapped %v, and has %v", mapped, got)
	}
}

func TestOnlyMappedPagesOfObjectsCount(t *testing.T) {
	a, objects := &Atlas{}, Objects{}
	objects.Resize(1, 2*page+1)
	objects.Resize(2, page)
	a.Apply(&trace.Op{Kind: trace.OpMap, Addr: page, Len: 8 * page, Object: 1, Offset: page})
	if size := a.SharedSize(objects); size != 2*page {
		t.Errorf("%d bytes are shared, want two pages", size)
	}
	objects.Prune([]*Atlas{a})
	if kept := slices.Collect(maps.Keys(objects)); !slices.Equal(kept, []trace.ObjectID{1}) {
		t.Errorf("kept the objects %v", kept)
	}
}

func TestLackingPartsAreTakenOnce(t *testing.T) {
	o := &object{lacking: []linux.Range{{Start: 0, End: 10}, {Start: 20, End: 30}}}
	for _, step := range []struct {
		r    linux.Range
		want []linux.Range
	}{
		{linux.Range{Start: 5, End: 25}, []linux.Range{{Start: 5, End: 10}, {Start: 20, End: 25}}},
		{linux.Range{Start: 2, End: 3}, []linux.Range{{Start: 2, End: 3}}},
		{linux.Range{End: 40}, []linux.Range{{Start: 0, End: 2}, {Start: 3, End: 5}, {Start: 25, End: 30}}},
		{linux.Range{End: 40}, nil},
	} {
		if got := o.take(step.r); !slices.Equal(got, step.want) {
			t.Errorf("of %v, took %v; want %v", step.r, got, step.want)
		}
	}
}
