package joined

import (
	"bytes"
	"cmp"
	"debug/dwarf"
)

// These are from GNU's extension of DWARF 4, on which DWARF 5's split units are based.
const (
	attrGNUDwoName    dwarf.Attr = 0x2130
	attrGNUDwoID      dwarf.Attr = 0x2131
	attrGNURangesBase dwarf.Attr = 0x2132
	attrGNUAddrBase   dwarf.Attr = 0x2133
)

// SplitName returns the name of the .dwo file for which a unit's first entry stands, or "".
func SplitName(e *dwarf.Entry) string {
	name, _ := e.Val(dwarf.AttrDwoName).(string)
	old, _ := e.Val(attrGNUDwoName).(string)
	return cmp.Or(name, old)
}

func (u *Unit) id() uint64 { return cmp.Or(u.header.id, u.number(attrGNUDwoID)) }

// findSplit takes only a unit with the skeleton's ID, since a later build may have replaced the file.
func (u *Unit) findSplit() {
	d := u.data
	if d.packages == nil {
		d.packages = []*dwp{}
		for _, path := range d.paths.Packages {
			if s := readFile(path, ".dwo"); s != nil {
				d.packages = append(d.packages, readPackage(s))
			}
		}
	}
	for _, p := range d.packages {
		if shares := p.units[u.id()]; shares != nil && u.adopt(p.with(shares)) {
			return
		}
	}
	folder, _ := u.Entry.Val(dwarf.AttrCompDir).(string)
	for _, path := range d.paths.Objects(SplitName(u.Entry), folder) {
		if s := readFile(path, ".dwo"); s != nil && u.adopt(s) {
			return
		}
	}
}

// adopt makes one of some units the rest of u, if it is.
func (u *Unit) adopt(s sections) bool {
	p := splitPart(s.with(map[string][]byte{"addr": u.addresses(), "ranges": u.part.sections("ranges")[u.number(attrGNURangesBase):]}))
	for i, h := range p.headers {
		if h.version < 5 && h.definition == 0 {
			r := p.Reader()
			r.Seek(h.entry)
			h.id = (&Unit{Entry: check(r.Next())}).number(attrGNUDwoID)
		}
		if h.definition == 0 && h.id == u.id() {
			u.data.place(p)
			u.split, p.headers[i].unit = u.data.readUnits(p)[i], u
			return true
		}
	}
	return false
}

// splitPart reads split units. Their tables start at the first entries, where debug/dwarf takes them to start at 0.
func splitPart(s sections) *part {
	probe := &part{}
	probe.readHeaders(s("info"), 0, false)
	if len(probe.headers) == 0 || probe.headers[0].version < 5 {
		return newPart(s.with(map[string][]byte{"abbrev": standardForms(s("abbrev")), "line": nil}))
	}
	after := func(name string, n int) []byte { return s(name)[min(n, len(s(name))):] }
	h := probe.headers[0]
	return newPart(s.with(map[string][]byte{"str_offsets": after("str_offsets", 2*h.offsetSize()), "rnglists": after("rnglists", h.listsHeader()), "line": nil}))
}

// standardForms replaces GNU's forms for indexes by DWARF 5's, which debug/dwarf reads. It pads them to the same length.
func standardForms(abbreviations []byte) []byte {
	const gnuAddrIndex, gnuStrIndex, addrx, strx, implicitConst = 0x1f01, 0x1f02, 0x1b, 0x1a, 0x21
	out := bytes.Clone(abbreviations)
	for c := cursor(out); len(c) > 0; {
		if c.variable() == 0 {
			continue
		}
		c.variable() // the tag
		c.take(1)    // whether it has children
		for {
			attribute := c.variable()
			at := c
			form := c.variable()
			if standard, ok := map[uint64]byte{gnuAddrIndex: addrx, gnuStrIndex: strx}[form]; ok {
				at[0], at[1] = standard|0x80, 0
			}
			for more := form == implicitConst; more; {
				more = c.fixed(1) >= 0x80
			}
			if attribute == 0 && form == 0 {
				break
			}
		}
	}
	return out
}

// dwp is a package of split units. Each has a share of its sections.
type dwp struct {
	sections
	units  map[uint64]map[string][]byte
	types  map[uint64]*group
	groups []*group
}

// group is the type units of a package that came from one .dwo file. They are read together, since they share abbreviations.
type group struct {
	sections
	members []map[string][]byte
}

func readPackage(s sections) *dwp {
	p := &dwp{sections: s, units: map[uint64]map[string][]byte{}, types: map[uint64]*group{}}
	p.readIndex("cu_index", func(id uint64, shares map[string][]byte) { p.units[id] = shares })
	groups := map[*byte]*group{}
	p.readIndex("tu_index", func(id uint64, shares map[string][]byte) {
		origin := &shares["abbrev"][0]
		if groups[origin] == nil {
			groups[origin] = &group{sections: s.with(shares)}
			p.groups = append(p.groups, groups[origin])
		}
		groups[origin].members, p.types[id] = append(groups[origin].members, shares), groups[origin]
	})
	return p
}

// readIndex follows section 7.3.5 of DWARF 5. GNU's version 2 differs in the numbers of sections.
func (p *dwp) readIndex(name string, visit func(id uint64, shares map[string][]byte)) {
	c := cursor(p.sections(name))
	if len(c) == 0 {
		return
	}
	names := map[uint32]string{1: "info", 3: "abbrev", 5: "loclists", 6: "str_offsets", 8: "rnglists"}
	if c.fixed(4) == 2 {
		names = map[uint32]string{1: "info", 2: "types", 3: "abbrev", 5: "loc", 6: "str_offsets"}
	}
	columns, rows, slots := int(c.fixed(4)), int(c.fixed(4)), int(c.fixed(4))
	ids, places, kinds, offsets, sizes := c.take(8*slots), c.take(4*slots), c.take(4*columns), c.take(4*columns*rows), c.take(4*columns*rows)
	for slot := range slots {
		row := int(le.Uint32(places[4*slot:]))
		if row == 0 {
			continue
		}
		shares := map[string][]byte{"info": nil, "types": nil}
		for column := range columns {
			if section, cell := names[le.Uint32(kinds[4*column:])], 4*((row-1)*columns+column); section != "" {
				shares[section] = p.sections(section)[le.Uint32(offsets[cell:]):][:le.Uint32(sizes[cell:])]
			}
		}
		visit(le.Uint64(ids[8*slot:]), shares)
	}
}

func (d *Data) readGroup(g *group) {
	if len(g.members) == 0 {
		return
	}
	var info, types []byte
	for _, shares := range g.members {
		info, types = append(info, shares["info"]...), append(types, shares["types"]...)
	}
	g.members = nil
	p := splitPart(g.with(map[string][]byte{"info": info, "types": types}))
	d.place(p)
	d.readUnits(p)
}
