package joined

import (
	"debug/dwarf"
	"encoding/binary"
	"fmt"
)

// Unit is a compilation unit, a type unit, or a partial one that others import.
type Unit struct {
	// Entry is its first entry. For a split unit that is the skeleton's, which has the addresses and the lines.
	Entry *dwarf.Entry

	data   *Data
	part   *part
	header *header
	split  *Unit // is nil until it is needed, and then the unit itself if there is no other
}

// Root returns the entry that has the unit's declarations below it.
func (u *Unit) Root() *dwarf.Entry { return u.full().Entry }

func (u *Unit) full() *Unit {
	if u.split == nil {
		u.split = u
		if SplitName(u.Entry) != "" {
			u.findSplit()
		}
	}
	return u.split
}

// Missing names the unit's .dwo file, if that has been looked for in vain.
func (u *Unit) Missing() string {
	if u.split != u {
		return ""
	}
	return SplitName(u.Entry)
}

// Lines reads the line table. It returns nil if there is none.
func (u *Unit) Lines() (*dwarf.LineReader, error) {
	local := *u.Entry
	local.Offset -= u.part.start
	return u.part.LineReader(&local)
}

func (u *Unit) base() uint64 {
	low, _ := u.Entry.Val(dwarf.AttrLowpc).(uint64)
	return low
}

func (u *Unit) number(attributes ...dwarf.Attr) uint64 {
	for _, a := range attributes {
		if n, ok := u.Entry.Val(a).(int64); ok {
			return uint64(n)
		}
	}
	return 0
}

func (u *Unit) addresses() []byte {
	return u.part.sections("addr")[u.number(dwarf.AttrAddrBase, attrGNUAddrBase):]
}

// Address resolves the operand of DW_OP_addrx.
func (u *Unit) Address(index uint64) uint64 {
	return u.address(new(cursor(u.addresses()[uint64(u.header.addressSize)*index:])))
}

func (u *Unit) address(c *cursor) uint64 { return c.fixed(u.header.addressSize) }

// Expression resolves an attribute that is a location expression or a list of them. It is empty if none holds at pc.
func (u *Unit) Expression(attribute any, pc uint64) []byte {
	if code, single := attribute.([]byte); single || attribute == nil {
		return code
	}
	full := u.full()
	section := "loclists"
	if full.header.version < 5 {
		section = "loc"
	}
	lists := cursor(full.part.sections(section))
	switch value := attribute.(type) {
	case int64:
		lists.take(int(value))
	case uint64: // an index into the unit's table
		if full == u {
			lists.take(int(u.number(dwarf.AttrLoclistsBase)))
		} else {
			lists.take(full.header.listsHeader())
		}
		entry := lists[value*uint64(full.header.offsetSize()):]
		lists.take(int(entry.fixed(full.header.offsetSize())))
	default:
		return nil
	}
	if section == "loc" && full == u {
		return u.findInPairs(lists, pc)
	}
	return u.findInList(lists, pc, section == "loc")
}

// listsHeader is the size of the header of a table of locations or ranges.
func (h header) listsHeader() int { return 2*h.offsetSize() + 4 }

// findInPairs reads a location list of DWARF 4.
func (u *Unit) findInPairs(c cursor, pc uint64) []byte {
	for base := u.base(); ; {
		switch start, end := u.address(&c), u.address(&c); {
		case start == 0 && end == 0:
			return nil
		case start == 1<<(8*u.header.addressSize)-1:
			base = end
		default:
			if code := c.take(int(c.fixed(2))); base+start <= pc && pc < base+end {
				return code
			}
		}
	}
}

// findInList reads a location list of DWARF 5, or of GNU's split DWARF 4, whose lengths have fixed sizes.
func (u *Unit) findInList(c cursor, pc uint64, gnu bool) (otherwise []byte) {
	const endOfList, baseIndex, indexes, indexAndLength, offsets, anywhere, baseAddress, addresses, addressAndLength, views = 0, 1, 2, 3, 4, 5, 6, 7, 8, 9 // DW_LLE_
	length := func(size int) uint64 {
		if gnu {
			return c.fixed(size)
		}
		return c.variable()
	}
	for base := u.base(); ; {
		var start, end uint64
		switch kind := c.fixed(1); kind {
		case endOfList:
			return otherwise
		case baseIndex:
			base = u.Address(c.variable())
			continue
		case baseAddress:
			base = u.address(&c)
			continue
		case views:
			_, _ = c.variable(), c.variable()
			continue
		case anywhere:
			otherwise = c.take(int(length(2)))
			continue
		case indexes:
			start, end = u.Address(c.variable()), u.Address(c.variable())
		case indexAndLength:
			start = u.Address(c.variable())
			end = start + length(4)
		case offsets:
			start, end = base+c.variable(), base+c.variable()
		case addresses:
			start, end = u.address(&c), u.address(&c)
		case addressAndLength:
			start = u.address(&c)
			end = start + c.variable()
		default:
			panic(fmt.Errorf("a location list has an entry of the unknown kind %d", kind))
		}
		if code := c.take(int(length(2))); start <= pc && pc < end {
			return code
		}
	}
}

// cursor is what is left to read. Reading beyond its end panics.
type cursor []byte

func (c *cursor) take(n int) []byte {
	rest := (*c)[n:]
	taken := (*c)[:n]
	*c = rest
	return taken
}

func (c *cursor) fixed(size int) uint64 {
	var word [8]byte
	copy(word[:], c.take(size))
	return le.Uint64(word[:])
}

// variable reads an unsigned LEB128 number.
func (c *cursor) variable() uint64 {
	value, n := binary.Uvarint(*c)
	c.take(n - 1)
	c.take(1)
	return value
}
