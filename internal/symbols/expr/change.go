package expr

import (
	"fmt"
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
)

// Change is a write to an object, as text.
type Change struct {
	// Part, such as "[3].next", narrows the object to what holds all that changed.
	Part string `json:"-"`
	Old  string `json:"old"`
	New  string `json:"new"`
	Same bool   `json:"-"` // no byte changed
}

// Change shows the object's contents before and after a write.
func (o *Object) Change(mem linux.Memory, before, after []byte) (c Change) {
	v := o.of.value
	v.addr = constant(uint64(o.Start))
	show := func(contents []byte) string {
		p := printer{reader: reader{State: &State{Mem: overlay{mem, o.Range, contents}}, scope: o.of.scope}}
		if err := o.of.scope.guard(func() { p.print(v, 0) }); err != nil {
			return "<" + err.Error() + ">"
		}
		return string(p.out)
	}
	if len(before) == len(after) {
		from, to := 0, len(after)
		for from < to && before[from] == after[from] {
			from++
		}
		for from < to && before[to-1] == after[to-1] {
			to--
		}
		c.Same = from == to
		_ = o.of.scope.guard(func() { c.Part, v = v.narrow(int64(from), int64(to)) }) // show reports damage
	}
	c.Old, c.New = show(before), show(after)
	return c
}

// narrow finds the smallest part of v that holds the given bytes.
func (v value) narrow(from, to int64) (path string, part value) {
	for i := 0; i < maxDepth && from < to; i++ {
		holds := func(f debuginfo.Field) bool {
			size := f.Type.Size
			if f.Bits > 0 {
				size = (f.Bit + f.Bits + 7) / 8
			}
			return f.Offset < to && from < f.Offset+size
		}
		var f debuginfo.Field
		switch _, isSequence := v.sequence(); {
		case v.typ.Kind == debuginfo.Array && v.typ.Elem().Size > 0:
			elem := v.typ.Elem()
			first, last := from/elem.Size, (to-1)/elem.Size
			switch {
			case isChar(elem) && v.typ.Count <= longestString, first != last && v.typ.Count <= maxElements:
				return path, v
			case first != last:
				return fmt.Sprintf("%s[%d:%d]", path, first, last+1), v.at(first*elem.Size, debuginfo.ArrayOf(elem, last+1-first))
			}
			f, path = debuginfo.Field{Type: elem, Offset: first * elem.Size}, fmt.Sprintf("%s[%d]", path, first)
		case isSequence:
			return path, v
		default:
			touched := slices.DeleteFunc(slices.Clone(v.typ.Fields), func(f debuginfo.Field) bool { return !holds(f) })
			if len(touched) != 1 {
				return path, v
			}
			f = touched[0]
			if f.Name != "" {
				path += "." + f.Name
			}
		}
		v, from, to = v.field(f), max(from-f.Offset, 0), min(to-f.Offset, f.Type.Size)
	}
	return path, v
}

// overlay is memory in which an object has given contents.
type overlay struct {
	linux.Memory
	linux.Range
	contents []byte
}

func (o overlay) Peek(a linux.Addr, n int) []byte {
	if !o.Contains(a) {
		return o.Memory.Peek(a, n)
	}
	data := o.contents[min(int(a-o.Start), len(o.contents)):]
	return data[:min(n, len(data))]
}

func (o overlay) Architecture() linux.Arch { return linux.ArchOf(o.Memory) }
