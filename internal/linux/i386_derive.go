package linux

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// secondTable holds the calls of i386.
type secondTable struct {
	forms   [NumCalls]*form
	ipc     map[uint16]*form
	numbers map[string]uint64 // by their own names
}

// firstWideTime is the number of clock_gettime64. From there on, a call's timespec is that of x86-64.
const firstWideTime = 403

var second struct {
	sync.Once
	*secondTable
}

// i386 derives the table when it is first needed, which for most programs is never.
func i386() *secondTable {
	second.Do(func() { second.secondTable = deriveTable() })
	return second.secondTable
}

// bothNames lists the names of the calls of i386 by number, and the numbers of those of x86-64 by name.
func bothNames() (names []string, first map[string]uint32) {
	names, first = strings.Fields(names386), make(map[string]uint32, len(table))
	for nr, row := range table {
		if nr >= len(names) {
			names = append(names, "-")
		}
		if row != nil {
			first[row.Name] = uint32(nr)
		}
		if row != nil && nr >= unix.SYS_PIDFD_SEND_SIGNAL {
			names[nr] = row.Name
		}
	}
	return names, first
}

// Namesakes yields the number of each call of i386 that x86-64 has by much the same name, and that one's. It costs far less than the table.
func Namesakes(yield func(number, nr uint64) bool) {
	names, first := bothNames()
	for number, name := range names {
		if nr, ok := counterpart(first, name); ok && !yield(uint64(number), uint64(nr)) {
			return
		}
	}
}

func deriveTable() *secondTable {
	all := &secondTable{ipc: map[uint16]*form{}, numbers: map[string]uint64{}}
	names, first := bothNames()
	differs, own := differences(), ownRows()
	for number, name := range names {
		if name == "-" {
			continue
		}
		all.numbers[name] = uint64(number)
		if row := own[name]; row != nil {
			row.Name = name
			all.forms[number] = derive(FirstOf386+uint32(number), row, false)
			continue
		}
		d := differs[name]
		nr, ok := counterpart(first, cmp.Or(d.of, name))
		if !ok {
			panic("the call " + name + " of i386 has no row")
		}
		all.forms[number] = derive(nr, table[nr], number < firstWideTime, d)
	}
	for op, d := range ipcOperations() {
		all.ipc[op] = derive(first[d.of], table[first[d.of]], true, differs[d.of], d)
	}
	return all
}

func counterpart(numbers map[string]uint32, name string) (uint32, bool) {
	for _, suffix := range []string{"", "_time64", "64", "32"} {
		if nr, ok := numbers[strings.TrimSuffix(name, suffix)]; ok {
			return nr, true
		}
	}
	return 0, false
}

// derive copies a row, and applies the differences.
func derive(nr uint32, from *Call, shortTime bool, differences ...difference) *form {
	row, places := from.clone(), ""
	for _, d := range differences {
		for _, c := range row.withCases() {
			for i := range min(len(d.sizes), len(c.Out)) {
				c.Out[i].Size = d.sizes[i]
			}
		}
		if d.change != nil {
			d.change(row)
		}
		places = cmp.Or(d.places, places)
	}
	for _, c := range row.withCases() {
		c.Name, c.Args, c.Arch, c.ShortTime, c.Fast, c.Setting = row.Name, row.Args, I386, shortTime, false, 0
	}
	return &form{nr, row, placesOf(places, row.Args)}
}

// clone copies as much of a row as derive changes.
func (c *Call) clone() *Call {
	row := *c
	row.Out = slices.Clone(c.Out)
	if c.Mux != nil {
		row.Mux = &Mux{Arg: c.Mux.Arg, Mask: c.Mux.Mask, Cases: cases{}}
		for key, exact := range c.Mux.Cases {
			row.Mux.Cases[key] = exact.clone()
		}
	}
	return &row
}

func (c *Call) withCases() []*Call {
	if c.Mux == nil {
		return []*Call{c}
	}
	return slices.AppendSeq([]*Call{c}, maps.Values(c.Mux.Cases))
}

// placesOf parses difference.places, for arguments with the given letters.
func placesOf(text, letters string) (places []place) {
	for i, field := range strings.Fields(cmp.Or(text, "0 1 2 3 4 5")) {
		p := place{low: nowhere, high: nowhere, signed: i < len(letters) && letters[i] == 'l'}
		field, p.pages = strings.CutSuffix(field, "p")
		if field != "-" {
			p.low = int(field[0] - '0')
		}
		if len(field) == 2 {
			p.high = int(field[1] - '0')
		}
		places = append(places, p)
	}
	return places
}

// described is Row for the number that Regs.Call gives.
func described(nr uint64) *Call {
	if number := nr - FirstOf386; number < NumCalls {
		if f := i386().forms[number]; f != nil && uint64(f.nr) == nr {
			return f.row
		}
	}
	return Row(nr)
}
