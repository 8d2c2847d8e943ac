package debugger

import (
	"context"
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/trace"
)

// load is a module's stay in an address space. The trace tells of them all beforehand,
// so a move in either direction need not stop to see a library come or go.
type load struct {
	*source.Module
	code linux.Range
	// after and until are the events that map and unmap it. until is 0 if none does.
	after, until trace.Seq
}

// loadsOf lists all that a space ever loads, with the executable first.
func (d *Debugger) loadsOf(ctx context.Context, space *trace.Space) ([]load, error) {
	if loads, ok := d.loads[space.ID]; ok {
		return loads, nil
	}
	loads, err := d.readLoads(ctx, space, math.MaxUint64)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(loads, func(l load) bool { return l.File == d.executable() }); i > 0 {
		loads[0], loads[i] = loads[i], loads[0]
	}
	d.loads[space.ID] = loads
	return loads, nil
}

func (d *Debugger) readLoads(ctx context.Context, space *trace.Space, to trace.Seq) (loads []load, err error) {
	note := func(seq trace.Seq, ops []trace.Op) {
		for _, op := range ops {
			if op.Kind != trace.OpMap && op.Kind != trace.OpUnmap {
				continue
			}
			r := linux.Span(op.Addr, op.Len)
			for i, l := range loads {
				if l.until == 0 && r.Start <= l.code.Start && l.code.End <= r.End {
					loads[i].until = seq
				}
			}
			if op.Kind == trace.OpMap && op.File != "" && op.Prot&unix.PROT_EXEC != 0 {
				mapping := replay.Mapping{Range: r, Prot: op.Prot, Offset: op.Offset, Name: op.Name, File: op.File}
				loads = append(loads, load{Module: d.Library.Program([]replay.Mapping{mapping}, nil).Modules[0], code: r, after: seq})
			}
		}
	}
	if origin := d.Trace.Origin; origin != nil && origin.Image(space.ID) != nil {
		note(0, origin.Image(space.ID).Ops)
	} else if parent := d.Trace.Space(space.Parent); space.Forked && parent != nil && parent.First < space.First {
		loads, err = d.readLoads(ctx, parent, space.First)
		if err != nil {
			return nil, err
		}
	}
	// Damage ends the list, and the replay reports it on getting there.
	_ = d.Events(space.ID, to, func(e *trace.Event) error {
		if e.Seq <= to {
			note(e.Seq, e.Ops)
		}
		return ctx.Err()
	})
	return loads, ctx.Err()
}

func (d *Debugger) executable() *source.File { return d.Library.File(d.Space().File, d.Space().Exe) }
