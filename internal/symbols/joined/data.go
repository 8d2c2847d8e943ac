// Package joined reads a file's DWARF as one whole, wherever its parts are: in type units, in the
// supplement that dwz makes, or split off into .dwo files or a .dwp package.
//
// debug/dwarf reads each part. Here each gets a range of one space of offsets, and every reference
// becomes a dwarf.Offset in that. Split parts are read only when their units are. Damage may cause a panic.
package joined

import (
	"cmp"
	"debug/dwarf"
	"debug/elf"
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"sort"

	"github.com/reprise-dev/reprise/internal/trace/blob"
)

var le = binary.LittleEndian

// Paths says where the other parts may be.
type Paths struct {
	Supplement string
	Packages   []string
	// Objects lists the places of a .dwo file, given its name and the compiler's folder.
	Objects func(name, folder string) []string
}

// Data is all the debug information of a file.
type Data struct {
	// Compiled lists the compilation units.
	Compiled []*Unit

	paths      Paths
	parts      []*part // by offset
	supplement *part
	packages   []*dwp // is nil until it is needed
	signatures map[uint64]dwarf.Offset
	types      []*Unit
}

// sections gives the contents of a section such as "info", or nil.
type sections func(name string) []byte

// part is what one dwarf.Data reads.
type part struct {
	*dwarf.Data
	sections
	start, end dwarf.Offset
	headers    []header
}

// header describes a unit. Its offsets are within the part.
type header struct {
	start, entry, definition dwarf.Offset
	version                  uint16
	addressSize              int
	wide                     bool   // Offsets have 64 bits.
	id                       uint64 // is a type's signature, or what ties a split unit to its skeleton
	unit                     *Unit
}

func check[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// sectionsOf reads a file's sections on demand. Where several have one name, as type units do, it joins them.
func sectionsOf(f *elf.File, suffix string) sections {
	read := map[string][]byte{}
	return func(name string) []byte {
		data, done := read[name]
		for _, s := range f.Sections {
			if done || s.Type == elf.SHT_NOBITS || s.Name != ".debug_"+name+suffix && s.Name != ".zdebug_"+name+suffix {
				continue
			} else if data == nil {
				data = check(s.Data())
			} else {
				data = append(data, check(s.Data())...)
			}
		}
		read[name] = data
		return data
	}
}

// with replaces some sections.
func (s sections) with(replaced map[string][]byte) sections {
	return func(name string) []byte {
		if data, ok := replaced[name]; ok {
			return data
		}
		return s(name)
	}
}

// readFile reads the sections of a file, and closes it. It returns nil if that is no ELF file.
func readFile(path, suffix string) sections {
	file, _, err := blob.OpenRegular(path)
	if err != nil {
		return nil
	}
	defer file.Close() //nolint:errcheck // read-only
	f, err := elf.NewFile(file)
	if err != nil {
		return nil
	}
	all, read := map[string][]byte{"cu_index": sectionsOf(f, "")("cu_index"), "tu_index": sectionsOf(f, "")("tu_index")}, sectionsOf(f, suffix)
	for _, name := range []string{"info", "types", "abbrev", "str", "str_offsets", "line", "line_str", "loc", "loclists", "rnglists"} {
		all[name] = read(name)
	}
	return func(name string) []byte { return all[name] }
}

// New reads the units of a file.
func New(f *elf.File, paths Paths) *Data {
	d := &Data{paths: paths, signatures: map[uint64]dwarf.Offset{}}
	main := newPart(sectionsOf(f, ""))
	if main.Data == nil {
		panic(errors.New("its debug information is empty"))
	}
	d.place(main)
	if s := readFile(paths.Supplement, ""); s != nil {
		d.supplement = newPart(s)
		d.place(d.supplement)
		d.readUnits(d.supplement)
	}
	for _, u := range d.readUnits(main) {
		if u.Entry.Tag == dwarf.TagCompileUnit || u.Entry.Tag == dwarf.TagSkeletonUnit {
			d.Compiled = append(d.Compiled, u)
		}
	}
	return d
}

func newPart(s sections) *part {
	p := &part{sections: s}
	info := s("info")
	p.readHeaders(info, 0, false)
	if types := s("types"); len(types) > 0 {
		info = slices.Concat(info, types)
		p.readHeaders(info, len(info)-len(types), true)
	}
	if len(info) == 0 {
		return p // A supplement may have only strings.
	}
	p.Data, p.end = check(dwarf.New(s("abbrev"), nil, nil, info, s("line"), nil, s("ranges"), s("str"))), dwarf.Offset(len(info))
	for _, name := range []string{"addr", "line_str", "str_offsets", "rnglists"} {
		check(0, p.AddSection(".debug_"+name, s(name)))
	}
	return p
}

// readHeaders follows section 7.5.1 of DWARF 5. debug/dwarf cannot walk the type units of DWARF 4, so it
// clears their signatures, which leaves compilation units that start with padding.
func (p *part) readHeaders(info []byte, start int, oldTypes bool) {
	const typeUnit, skeleton, split, splitType = 2, 4, 5, 6 // DW_UT_
	for start < len(info) {
		h, c := header{start: dwarf.Offset(start)}, cursor(info[start:])
		length := c.fixed(4)
		h.wide = length == math.MaxUint32
		if h.wide {
			length = c.fixed(8)
		}
		start = len(info) - len(c) + int(length)
		c = c.take(int(length))
		if length == 0 {
			continue
		}
		kind := uint64(0)
		h.version = uint16(c.fixed(2))
		if h.version >= 5 {
			kind = c.fixed(1)
		}
		if sizes := c.take(1 + h.offsetSize()); h.version >= 5 { // the other is the offset of its abbreviations
			h.addressSize = int(sizes[0])
		} else {
			h.addressSize = int(sizes[h.offsetSize()])
		}
		rest := c
		if oldTypes || kind == typeUnit || kind == splitType {
			h.id, h.definition = c.fixed(8), h.start+dwarf.Offset(c.fixed(h.offsetSize()))
		} else if kind == skeleton || kind == split {
			h.id = c.fixed(8)
		}
		if oldTypes {
			clear(rest[:len(rest)-len(c)])
		}
		h.entry = dwarf.Offset(start - len(c))
		if len(c) > 0 {
			p.headers = append(p.headers, h)
		}
	}
}

func (h header) offsetSize() int {
	if h.wide {
		return 8
	}
	return 4
}

// place gives a part its offsets.
func (d *Data) place(p *part) {
	if n := len(d.parts); n > 0 {
		p.start = d.parts[n-1].end
	}
	p.end += p.start
	if p.end < p.start {
		panic(errors.New("it has over 4 GB of debug information"))
	}
	d.parts = append(d.parts, p)
}

// readUnits reads the first entry of each of a part's units.
func (d *Data) readUnits(p *part) (units []*Unit) {
	for i := range p.headers {
		h := &p.headers[i]
		_, known := d.signatures[h.id]
		h.unit = &Unit{Entry: d.Entry(p.start + h.entry), data: d, part: p, header: h}
		units = append(units, h.unit)
		if h.definition != 0 && !known {
			d.signatures[h.id], d.types = p.start+h.definition, append(d.types, h.unit)
		}
	}
	return units
}

// TypeUnits lists the type units, except those in .dwo files that have not been read.
func (d *Data) TypeUnits() []*Unit {
	for _, p := range d.packages {
		for _, g := range p.groups {
			d.readGroup(g)
		}
	}
	return d.types
}

func (d *Data) partOf(entry dwarf.Offset) *part {
	return d.parts[sort.Search(len(d.parts), func(i int) bool { return d.parts[i].end > entry })]
}

// UnitOf returns the unit that holds an entry.
func (d *Data) UnitOf(entry dwarf.Offset) *Unit {
	p := d.partOf(entry)
	i, exact := slices.BinarySearchFunc(p.headers, entry-p.start, func(h header, at dwarf.Offset) int { return cmp.Compare(h.start, at) })
	if !exact {
		i--
	}
	return p.headers[i].unit
}
