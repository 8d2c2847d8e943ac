package expr

import "github.com/reprise-dev/reprise/internal/symbols/debuginfo"

// offsetOf finds a field within a type.
func offsetOf(t *debuginfo.Type, paths ...string) (uint64, *debuginfo.Type) {
	field := stored(t, constant(0)).get(paths...)
	return field.addr.k, field.typ
}

// address returns the first pointer within a value.
func (v value) address() *term {
	p, ok := v.firstPointer(0)
	if !ok {
		fail("%s holds no pointer", describe(v.typ))
	}
	return p.scalar()
}

// rustHashTable reads hashbrown's table. It has a control byte for each entry, and the entries lie before those, backwards.
func rustHashTable(v value) collection {
	table := v.get("base.table", "base.map.table", "table", "map.table")
	pair := table.argument(0)
	control, mask := table.get("table.ctrl").address(), table.get("table.bucket_mask").scalar()
	keyAt, key := offsetOf(pair, "0")
	elemAt, elem := offsetOf(pair, "1")
	if v.named("HashSet<") {
		elem = nil
	}
	return collection{key: key, elem: elem, count: table.get("table.items").scalar(), walk: func(w *walker, yield visit) {
		const vacant = 0x80
		start, last := w.eval(control), w.eval(mask)
		for i := uint64(0); i <= last; i++ {
			if entry := start - (i+1)*uint64(pair.Size); w.bytes(start+i, 1)[0]&vacant == 0 && !yield(entry+keyAt, entry+elemAt) {
				return
			}
		}
	}}
}

// rustTree reads a B-tree. An inner node is a leaf with the edges after it.
func rustTree(v value) collection {
	tree := v
	if v.named("BTreeSet<") {
		tree = v.get("map")
	}
	c := collection{key: tree.argument(0), count: tree.get("length").scalar()}
	elem := tree.argument(1)
	if v.named("BTreeMap<") {
		c.elem = elem
	}
	root, height := tree.get("root.Some.0.node.pointer"), tree.get("root.Some.0.height").scalar()
	if root.typ.Kind != debuginfo.Pointer {
		fail("its layout is not known")
	}
	leaf := root.typ.Elem()
	keys, _ := offsetOf(leaf, "keys")
	elems, _ := offsetOf(leaf, "vals")
	length, _ := offsetOf(leaf, "len")
	var descend func(w *walker, node, height uint64, yield visit) bool
	descend = func(w *walker, node, height uint64, yield visit) bool {
		const highest = 32
		if height > highest {
			fail("its tree is %d levels high", height)
		}
		for i, n := uint64(0), uint64(le.Uint16(w.bytes(node+length, 2))); ; i++ {
			switch {
			case height > 0 && !descend(w, w.element(node+uint64(leaf.Size), i), height-1, yield):
				return false
			case i == n:
				return true
			case !yield(node+keys+i*uint64(c.key.Size), node+elems+i*uint64(elem.Size)):
				return false
			}
		}
	}
	c.walk = func(w *walker, yield visit) { descend(w, w.eval(root.scalar()), w.eval(height), yield) }
	return c
}

func rustDeque(v value) collection {
	elem, capacity := v.argument(0), v.get("buf.inner.cap", "buf.cap").whole()
	if elem.Size == 0 {
		capacity = constant(1)
	}
	return ring(elem, v.get("buf").address(), capacity, v.get("head").whole(), v.get("len").scalar())
}
