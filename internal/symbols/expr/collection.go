package expr

import (
	"fmt"
	"iter"
	"reflect"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
	"github.com/reprise-dev/reprise/internal/x86/bytecode"
)

// A container may be damaged, or not yet constructed. So a walk gives up after this many entries, or reads between two.
const (
	maxEntries = 1 << 24
	maxSteps   = 1 << 21
)

// collection is a container whose elements do not lie side by side. A list has no key, and a set has no elem.
type collection struct {
	key, elem *debuginfo.Type
	count     *term
	// It has one of these: at finds an element directly, and walk gives the addresses of each entry in turn.
	at   func(i *term) value
	walk func(w *walker, yield visit)
}

type visit func(key, elem uint64) bool

// collection recognises the containers of each language. One whose layout is not the known one is a plain struct.
func (v value) collection() (c collection, ok bool) {
	var read func(value) collection
	switch {
	case v.typ.GoKind == reflect.Map:
		read = goMap
	case v.typ.GoKind == reflect.Chan:
		read = goChannel
	case v.typ.Kind != debuginfo.Struct:
	case v.standard("map<", "multimap<", "set<", "multiset<"):
		read = cxxTree
	case v.standard("unordered_map<", "unordered_multimap<", "unordered_set<", "unordered_multiset<"):
		read = cxxHashTable
	case v.standard("list<", "forward_list<"):
		read = cxxList
	case v.standard("deque<"):
		read = cxxDeque
	case v.standard("vector<bool,"):
		read = cxxBits
	case v.standard("HashMap<", "HashSet<"):
		read = rustHashTable
	case v.standard("BTreeMap<", "BTreeSet<"):
		read = rustTree
	case v.standard("VecDeque<"):
		read = rustDeque
	}
	return c, read != nil && attempt(func() { c = read(v) }) == nil
}

// argument is a template argument whose size is known.
func (v value) argument(i int) *debuginfo.Type {
	t := v.typ.Argument(i)
	if t == nil || t.Kind == debuginfo.Opaque && t.Size == 0 {
		fail("the type of its elements is not known")
	}
	return t
}

// walker reads a container's memory, a page at a time.
type walker struct {
	State
	steps int
}

func newWalker(s *State) *walker {
	w := &walker{State: *s}
	w.Mem = linux.Cached(s.Mem)
	return w
}

func (w *walker) word(addr uint64) uint64 {
	arch := linux.ArchOf(w.Mem)
	return arch.Get(w.bytes(addr, int(arch.Word())), 0)
}

// element reads one of an array of pointers.
func (w *walker) element(array, i uint64) uint64 { return w.word(array + i*linux.ArchOf(w.Mem).Word()) }

func (w *walker) bytes(addr uint64, n int) []byte {
	w.steps++
	if w.steps > maxSteps {
		fail("its links lead nowhere")
	}
	return w.read(addr, n)
}

// entries walks as many entries as the container says it has.
func (c collection) entries(w *walker) iter.Seq2[uint64, uint64] {
	return func(yield func(key, elem uint64) bool) {
		count, seen, more := w.eval(c.count), uint64(0), true
		if count == 0 {
			return
		}
		c.walk(w, func(key, elem uint64) bool {
			w.steps, seen = 0, seen+1
			if seen > maxEntries {
				fail("it has over %d entries", maxEntries)
			}
			more = yield(key, elem) && seen < count
			return more
		})
		if more {
			fail("found %d of its %d entries", seen, count)
		}
	}
}

func stored(t *debuginfo.Type, addr *term) value { return value{typ: t, addr: addr, variable: true} }

func (c collection) contents(r reader, v value) contents {
	out := numbered(list, "[", "]", r.length(c.count), func(i int64) item { return item{value: c.at(signed(i))} })
	if v.typ.GoKind == reflect.Chan {
		out.opening = fmt.Sprintf("%#x -> [", r.eval(v.scalar()))
	}
	if c.key != nil {
		out.opening, out.closing = "{", "}"
	}
	if c.walk == nil {
		return out
	}
	out.from = func(skip int64) iter.Seq[item] {
		return func(yield func(item) bool) {
			for key, elem := range c.entries(newWalker(r.State)) {
				if skip--; skip < 0 && !yield(c.item(key, elem)) {
					return
				}
			}
		}
	}
	return out
}

func (c collection) item(key, elem uint64) item {
	switch {
	case c.elem == nil:
		return item{value: stored(c.key, constant(key))}
	case c.key == nil:
		return item{value: stored(c.elem, constant(elem))}
	}
	return item{key: new(stored(c.key, constant(key))), value: stored(c.elem, constant(elem))}
}

// element is v[index]. For a set, that says whether the index is in it.
func (s *Scope) element(v, index value) value {
	if v = v.container(); v.standard("Rc<", "Arc<") {
		if _, ok := v.sequence(); !ok {
			v = v.deref().container()
		}
	}
	c, ok := v.collection()
	switch {
	case !ok && len(v.tuple()) > 0:
		if i := index.whole(); i.isConstant() && i.k < uint64(len(v.tuple())) {
			return v.tuple()[i.k]
		}
		fail("a tuple's index must be a constant below %d", len(v.tuple()))
	case !ok:
		return v.index(index.whole())
	case c.at != nil:
		return c.at(index.whole()).only(apply(bytecode.LessUnsigned, index.whole(), c.count), "index out of range")
	}
	// Hashing a key, or ordering two, would take the program's own code. So every entry is tried.
	var key, place uint64
	test, missing := calling(func(*State) uint64 { return place }), "index out of range"
	if c.key == nil {
		test = test.equals(index.whole())
	} else {
		test, missing = s.equal(stored(c.key, calling(func(*State) uint64 { return key })), index), "no such key"
	}
	found := calling(func(state *State) (addr uint64) {
		w := newWalker(state)
		place = 0
		for key, addr = range c.entries(w) {
			if w.eval(test) != 0 {
				return max(addr, 1)
			}
			place++
		}
		if c.elem != nil {
			fail("%s", missing)
		}
		return 0
	}, append(v.terms(), index.terms()...)...)
	if c.elem == nil {
		return number(boolType, not(not(found)))
	}
	return stored(c.elem, found)
}
