package expr

import (
	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
)

// goChannel reads what is in a channel's buffer.
func goChannel(v value) collection {
	channel := v.deref()
	field := func(name string) *term { return channel.get(name).scalar() }
	return ring(v.argument(1), field("buf"), field("dataqsiz"), field("recvx"), both(v.scalar(), field("qcount")))
}

// column locates the keys, or the elements, among the eight slots of a group or a bucket.
type column struct {
	offset, stride uint64
	indirect       bool // A slot holds only the address of a large value.
}

// columnOf finds an array of the given values, or else one of slots that have them as a field.
func columnOf(group, t *debuginfo.Type, array, field string) (c column) {
	offset, slots := offsetOf(group, array, "slots")
	if slots.Kind != debuginfo.Array {
		fail("its layout is not known")
	}
	slot := slots.Elem()
	c.offset, c.stride = offset, uint64(slot.Size)
	if _, together := stored(group, constant(0)).path("slots"); together {
		offset, slot = offsetOf(slot, field)
		c.offset += offset
	}
	c.indirect = slot.Size != t.Size
	return c
}

func (c column) at(w *walker, group uint64, i int) uint64 {
	addr := group + c.offset + uint64(i)*c.stride
	if c.indirect {
		return w.word(addr)
	}
	return addr
}

// slots visits those of a group's entries that its first eight bytes say are in use.
func slots(w *walker, group uint64, keys, elems column, used func(control byte) bool, yield visit) bool {
	for i, control := range w.bytes(group, 8) {
		if used(control) && !yield(keys.at(w, group, i), elems.at(w, group, i)) {
			return false
		}
	}
	return true
}

func goMap(v value) collection {
	c := collection{key: v.argument(0), elem: v.argument(1), count: both(v.scalar(), load(v.scalar(), v.typ.Word()))}
	if _, old := v.deref().path("buckets"); old {
		c.walk = goBuckets(v.deref(), c)
	} else {
		c.walk = goTables(v.deref(), c)
	}
	return c
}

// goTables walks a map of Go 1.24 or later: one group, or a directory in which neighbours may share a table of groups.
func goTables(m value, c collection) func(*walker, visit) {
	directory, length := m.get("dirPtr"), m.get("dirLen").scalar()
	table := directory.deref().deref().typ
	groupsAt, groups := offsetOf(table, "groups.data")
	maskAt, _ := offsetOf(table, "groups.lengthMask")
	group := stored(groups, constant(0)).deref().typ
	keys, elems := columnOf(group, c.key, "keys", "key"), columnOf(group, c.elem, "elems", "elem")
	used := func(control byte) bool { return control&0x80 == 0 }
	return func(w *walker, yield visit) {
		start, n := w.eval(directory.scalar()), w.eval(length)
		if n == 0 {
			slots(w, start, keys, elems, used, yield)
		}
		for i, last := uint64(0), uint64(0); i < n; i++ {
			at := w.element(start, i)
			for j, mask := uint64(0), w.word(at+maskAt); at != last && j <= mask; j++ {
				if !slots(w, w.word(at+groupsAt)+j*uint64(group.Size), keys, elems, used, yield) {
					return
				}
			}
			last = at
		}
	}
}

// goBuckets walks an older map. While that grows, each entry is marked as in use in only one of its two arrays.
func goBuckets(m value, c collection) func(*walker, visit) {
	const sameSizeGrow, minTopHash = 8, 5 // from runtime/map.go
	current, old, order, flags := m.get("buckets"), m.get("oldbuckets").scalar(), m.get("B").scalar(), m.get("flags").scalar()
	bucket := current.deref().typ
	next, _ := offsetOf(bucket, "overflow")
	keys, elems := columnOf(bucket, c.key, "keys", ""), columnOf(bucket, c.elem, "values", "")
	return func(w *walker, yield visit) {
		walk := func(start, n uint64) bool {
			for i := uint64(0); start != 0 && i < n; i++ {
				for at := start + i*uint64(bucket.Size); at != 0; at = w.word(at + next) {
					if !slots(w, at, keys, elems, func(top byte) bool { return top >= minTopHash }, yield) {
						return false
					}
				}
			}
			return true
		}
		n := uint64(1) << w.eval(order)
		if walk(w.eval(current.scalar()), n) {
			walk(w.eval(old), n>>bit(w.eval(flags)&sameSizeGrow == 0))
		}
	}
}
