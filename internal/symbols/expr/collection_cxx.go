package expr

import (
	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
	"github.com/reprise-dev/reprise/internal/x86/bytecode"
)

// The debug information often lacks the types of nodes, so these go by the offsets that each library's ABI fixes.
// libc++ renames its fields between releases, and is read by offsets alone.

// cxxNodes starts a map or a set whose nodes have links of some size. entry gives the addresses within a node.
func cxxNodes(v value, links int64) (c collection, entry func(node uint64) (key, elem uint64)) {
	c.key = v.argument(0)
	keyAt, elemAt := alignUp(links, c.key.Align()), int64(0)
	if v.named("map<", "multimap<", "unordered_map<", "unordered_multimap<") {
		c.elem = v.argument(1)
		keyAt = alignUp(keyAt, c.elem.Align())
		elemAt = keyAt + alignUp(c.key.Size, c.elem.Align())
	}
	return c, func(node uint64) (key, elem uint64) { return node + uint64(keyAt), node + uint64(elemAt) }
}

// sized refuses a container that a comparator or an allocator with state has made larger.
func sized(v value, words int64) value {
	if v.typ.Size != words*v.typ.Word() {
		fail("its layout is not known")
	}
	return v
}

func cxxTree(v value) collection {
	var first, count *term
	var left, right, parent, links uint64
	word := uint64(v.typ.Word())
	if v.isLibcxx() {
		first, count, left, right, parent, links = sized(v, 3).nthWord(0), v.nthWord(2), 0, word, 2*word, 3*word+1
	} else {
		first, count = v.get("_M_t._M_impl._M_header._M_left").scalar(), v.get("_M_t._M_impl._M_node_count").scalar()
		parent, left, right, links = word, 2*word, 3*word, 4*word
	}
	c, entry := cxxNodes(v, int64(links))
	c.count, c.walk = count, func(w *walker, yield visit) {
		for node := w.eval(first); yield(entry(node)); {
			if below := w.word(node + right); below != 0 {
				for ; below != 0; below = w.word(node + left) {
					node = below
				}
				continue
			}
			for w.word(w.word(node+parent)+left) != node {
				node = w.word(node + parent)
			}
			node = w.word(node + parent)
		}
	}
	return c
}

// linked walks nodes that each have the address of the next at an offset.
func linked(first *term, next uint64, entry func(node uint64) (key, elem uint64)) func(*walker, visit) {
	return func(w *walker, yield visit) {
		for node := w.eval(first); node != 0 && yield(entry(node)); {
			node = w.word(node + next)
		}
	}
}

func cxxHashTable(v value) collection {
	if v.isLibcxx() {
		c, entry := cxxNodes(sized(v, 5), 2*v.typ.Word())
		c.count, c.walk = v.nthWord(3), linked(v.nthWord(2), 0, entry)
		return c
	}
	c, entry := cxxNodes(v, v.typ.Word())
	c.count, c.walk = v.get("_M_h._M_element_count").scalar(), linked(v.get("_M_h._M_before_begin._M_nxt").scalar(), 0, entry)
	return c
}

func cxxList(v value) collection {
	c := collection{elem: v.argument(0)}
	after := func(links int64) func(uint64) (uint64, uint64) {
		return func(node uint64) (key, elem uint64) {
			return 0, node + uint64(alignUp(links*v.typ.Word(), c.elem.Align()))
		}
	}
	switch {
	case v.named("forward_list<"):
		c.walk = linked(sized(v, 1).nthWord(0), 0, after(1))
		c.count = calling(func(s *State) (n uint64) {
			c.walk(newWalker(s), func(_, _ uint64) bool { n++; return true })
			return n
		})
	case v.isLibcxx():
		c.count, c.walk = sized(v, 3).nthWord(2), linked(v.nthWord(1), uint64(v.typ.Word()), after(2))
	default:
		c.count, c.walk = v.get("_M_impl._M_node._M_size").scalar(), linked(v.get("_M_impl._M_node._M_next").scalar(), 0, after(2))
	}
	return c
}

func minus(a, b *term) *term { return apply(bytecode.Sub, a, b) }
func sum(a, b *term) *term   { return apply(bytecode.Add, a, b) }

// cxxDeque reads a table of blocks, which each hold the same number of elements.
func cxxDeque(v value) collection {
	c := collection{elem: v.argument(0)}
	size := max(c.elem.Size, 1)
	var blocks, start *term
	var perBlock int64
	if v.isLibcxx() {
		blocks, start, c.count, perBlock = sized(v, 6).nthWord(1), v.nthWord(4), v.nthWord(5), max(4096/size, 16)
	} else {
		within := func(end string) *term {
			return apply(bytecode.DivUnsigned, minus(v.get(end+"._M_cur").scalar(), v.get(end+"._M_first").scalar()), signed(size))
		}
		blocks, start, perBlock = v.get("_M_impl._M_start._M_node").scalar(), within("_M_impl._M_start"), max(512/size, 1)
		whole := apply(bytecode.DivUnsigned, minus(v.get("_M_impl._M_finish._M_node").scalar(), blocks), signed(v.typ.Word()))
		c.count = minus(sum(whole.times(perBlock), within("_M_impl._M_finish")), start)
	}
	c.at = func(i *term) value {
		n := sum(start, i)
		block := load(sum(blocks, apply(bytecode.DivUnsigned, n, signed(perBlock)).times(v.typ.Word())), v.typ.Word())
		return stored(c.elem, sum(block, apply(bytecode.RemUnsigned, n, signed(perBlock)).times(size)))
	}
	return c
}

func cxxBits(v value) collection {
	data, count := v.nthWord(0), v.nthWord(1)
	if !v.isLibcxx() {
		data = v.get("_M_impl._M_start._M_p").scalar()
		count = sum(minus(v.get("_M_impl._M_finish._M_p").scalar(), data).times(8), v.get("_M_impl._M_finish._M_offset").scalar())
	}
	return collection{elem: boolType, count: count, at: func(i *term) value {
		bits := load(sum(data, i.shifted(bytecode.RshUnsigned, 3)), 1)
		return number(boolType, apply(bytecode.RshUnsigned, bits, i.extend(3, false)).extend(1, false))
	}}
}

// ring reads a circular buffer.
func ring(elem *debuginfo.Type, data, capacity, head, count *term) collection {
	return collection{elem: elem, count: count, at: func(i *term) value {
		return stored(elem, sum(data, apply(bytecode.RemUnsigned, sum(head, i), capacity).times(elem.Size)))
	}}
}
