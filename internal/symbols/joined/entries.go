package joined

import (
	"cmp"
	"debug/dwarf"
	"errors"
	"slices"

	"github.com/go-delve/delve/pkg/dwarf/godwarf"
)

// Reader reads entries in order, within one part.
type Reader struct {
	data *Data
	part *part
	r    *dwarf.Reader
}

// Reader starts at an entry.
func (d *Data) Reader(at dwarf.Offset) Reader {
	p := d.partOf(at)
	r := p.Reader()
	r.Seek(at - p.start)
	return Reader{d, p, r}
}

// Entry reads one entry.
func (d *Data) Entry(at dwarf.Offset) *dwarf.Entry { return d.Reader(at).Next() }

// SkipChildren passes over what is below the last entry.
func (r Reader) SkipChildren() { r.r.SkipChildren() }

// Next returns nil at the end. An attribute that leads to a missing part has no value.
func (r Reader) Next() *dwarf.Entry {
	e := check(r.r.Next())
	if e == nil {
		return nil
	}
	e.Offset += r.part.start
	for i := range e.Field {
		switch f := &e.Field[i]; f.Class {
		case dwarf.ClassReference, dwarf.ClassReferenceAlt:
			if local, ok := f.Val.(dwarf.Offset); !ok {
				f.Val = r.data.supplementary(f.Val, false)
			} else if r.part.start != 0 {
				f.Val = local + r.part.start
			}
		case dwarf.ClassString, dwarf.ClassStringAlt:
			if _, ok := f.Val.(string); !ok {
				f.Val = r.data.supplementary(f.Val, true)
			}
		case dwarf.ClassReferenceSig:
			signature, _ := f.Val.(uint64)
			f.Val = r.data.typeSigned(signature)
		}
	}
	return e
}

// supplementary resolves an offset into the supplement. Its type depends on whether GNU's form or DWARF 5's held it.
func (d *Data) supplementary(value any, isString bool) any {
	var offset uint64
	switch n := value.(type) {
	case int64:
		offset = uint64(n)
	case uint32:
		offset = uint64(n)
	case uint64:
		offset = n
	}
	switch {
	case d.supplement == nil:
		return nil
	case isString:
		text := d.supplement.sections("str")[offset:]
		return string(text[:slices.Index(text, 0)])
	}
	return d.supplement.start + dwarf.Offset(offset)
}

func (d *Data) typeSigned(signature uint64) any {
	for _, p := range d.packages {
		if _, known := d.signatures[signature]; !known && p.types[signature] != nil {
			d.readGroup(p.types[signature])
		}
	}
	if offset, ok := d.signatures[signature]; ok {
		return offset
	}
	return nil
}

// Ranges returns the addresses of an entry's code, in the order in which they are listed.
func (d *Data) Ranges(e *dwarf.Entry) [][2]uint64 {
	if e.Val(dwarf.AttrLowpc) == nil && e.Val(dwarf.AttrRanges) == nil {
		return nil
	}
	p, local := d.partOf(e.Offset), *e
	local.Offset -= p.start
	if u := d.UnitOf(e.Offset); u.part != p {
		// debug/dwarf would look for the base address in the split unit. From a compilation unit's entry it takes this one.
		local.Tag, local.Field = dwarf.TagCompileUnit, append([]dwarf.Field{{Attr: dwarf.AttrEntrypc, Val: u.base()}}, e.Field...)
	}
	return check(p.Ranges(&local))
}

// inherited is an entry, and then the ones from which it takes attributes.
type inherited []*dwarf.Entry

func (list inherited) holder(a dwarf.Attr) *dwarf.Entry {
	for _, e := range list {
		if e.AttrField(a) != nil {
			return e
		}
	}
	return list[0]
}

func (list inherited) Val(a dwarf.Attr) any                { return list.holder(a).Val(a) }
func (list inherited) AttrField(a dwarf.Attr) *dwarf.Field { return list.holder(a).AttrField(a) }

// Origin returns the entry that e is an instance or a definition of, or 0.
func Origin(e *dwarf.Entry) dwarf.Offset {
	abstract, _ := e.Val(dwarf.AttrAbstractOrigin).(dwarf.Offset)
	declared, _ := e.Val(dwarf.AttrSpecification).(dwarf.Offset)
	return cmp.Or(abstract, declared)
}

// Inherit gives an entry the attributes of its origins.
func (d *Data) Inherit(e *dwarf.Entry) godwarf.Entry {
	const longestChain = 16
	list := inherited{e}
	for origin := Origin(e); origin != 0 && origin != e.Offset; origin = Origin(e) {
		e = d.Entry(origin)
		if list = append(list, e); len(list) > longestChain {
			panic(errors.New("an entry of its debug information is its own origin"))
		}
	}
	return list
}

// UnitWith returns the unit from which a tree has an attribute. The number of a file holds only there.
func (d *Data) UnitWith(t *godwarf.Tree, a dwarf.Attr) *Unit {
	if list, ok := t.Entry.(inherited); ok {
		return d.UnitOf(list.holder(a).Offset)
	}
	return d.UnitOf(t.Offset)
}

// Tree reads an entry and all below it. Each has the attributes of its origins, and the ranges of its children too.
func (d *Data) Tree(at dwarf.Offset) *godwarf.Tree {
	r := d.Reader(at)
	return r.tree(r.Next())
}

func (r Reader) tree(e *dwarf.Entry) *godwarf.Tree {
	t, ranges := &godwarf.Tree{Entry: r.data.Inherit(e), Tag: e.Tag, Offset: e.Offset}, r.data.Ranges(e)
	for e.Children {
		child := r.Next()
		if child.Tag == 0 {
			break
		}
		t.Children = append(t.Children, r.tree(child))
		ranges = append(ranges, t.Children[len(t.Children)-1].Ranges...)
	}
	slices.SortFunc(ranges, func(a, b [2]uint64) int { return cmp.Compare(a[0], b[0]) })
	for _, next := range ranges {
		if n := len(t.Ranges); n > 0 && next[0] <= t.Ranges[n-1][1] {
			t.Ranges[n-1][1] = max(t.Ranges[n-1][1], next[1])
		} else if next[0] < next[1] {
			t.Ranges = append(t.Ranges, next)
		}
	}
	return t
}
