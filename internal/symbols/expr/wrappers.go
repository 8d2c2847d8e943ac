package expr

import (
	"fmt"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
)

// rustCounts is the number of words that come before the value of an Rc or an Arc.
const rustCounts = 2

func alignUp(n, align int64) int64 { return (n + align - 1) / align * align }

// standard is named, for the types of the C++ and Rust libraries. A program may have a map or a Cell of its own.
func (v value) standard(prefixes ...string) bool {
	if !v.named(prefixes...) {
		return false
	}
	library, _, _ := strings.Cut(v.typ.Qualified(), "::")
	return library == "std" || library == "core" || library == "alloc" || library == "hashbrown"
}

// isLibcxx tells the types of LLVM's C++ library from those of GCC's.
func (v value) isLibcxx() bool { return strings.HasPrefix(v.typ.Qualified(), "std::__1::") }

// path follows field names that are joined by dots. Of several paths, it takes the first that exists.
func (v value) path(paths ...string) (found value, ok bool) {
	for _, path := range paths {
		found = v
		for name := range strings.SplitSeq(path, ".") {
			if found, ok = found.find(name, 0); !ok {
				break
			}
		}
		if ok {
			break
		}
	}
	return found, ok
}

// get is path for fields that must exist.
func (v value) get(paths ...string) value {
	found, ok := v.path(paths...)
	if !ok {
		fail("%s has no %s", describe(v.typ), paths[0])
	}
	return found
}

// wrappers lists the types that only hold another value, with the fields that lead to it.
var wrappers = []struct{ names, paths []string }{
	{[]string{"array<"}, []string{"_M_elems", "__elems_"}},
	{[]string{"stack<", "queue<", "priority_queue<"}, []string{"c"}},
	{[]string{"atomic<", "__atomic_base<"}, []string{"_M_i", "_M_base", "_M_b", "_M_p", "_M_fp", "__a_.__a_value"}},
	{[]string{"Cell<", "RefCell<", "UnsafeCell<", "ManuallyDrop<"}, []string{"value"}},
	{[]string{"Mutex<", "RwLock<", "BinaryHeap<"}, []string{"data"}},
	{[]string{"Atomic"}, []string{"v", "p"}},
	{[]string{"Pin<"}, []string{"pointer", "__pointer"}},
}

// wrapped returns what is inside any number of wrappers.
func (v value) wrapped() (inner value, ok bool) {
	for range maxDepth {
		i := slices.IndexFunc(wrappers, func(w struct{ names, paths []string }) bool { return v.standard(w.names...) })
		if i < 0 {
			break
		}
		inner, found := v.path(wrappers[i].paths...)
		if !found {
			break
		}
		if v.typ.Name == "AtomicBool" {
			inner = inner.at(0, boolType)
		}
		v, ok = inner, true
	}
	return v, ok
}

// optional returns what a std::optional holds, and whether it does.
func (v value) optional() (inner value, engaged *term, ok bool) {
	if !v.standard("optional<") {
		return v, nil, false
	}
	flag, hasFlag := v.path("_M_payload._M_engaged", "__engaged_")
	inner, ok = v.path("_M_payload._M_payload._M_value", "__val_")
	if !ok || !hasFlag {
		return v, nil, false
	}
	return inner.only(flag.scalar(), "nullopt"), flag.scalar(), true
}

func (v value) isOptional() bool {
	_, _, ok := v.optional()
	return ok
}

// alternative returns what a std::variant holds. That is in a chain of unions, each of one alternative and the rest.
func (r reader) alternative(v value) (value, bool) {
	if !v.standard("variant<") {
		return v, false
	}
	index, hasIndex := v.path("_M_index", "__impl.__index", "__impl_.__index")
	rest, ok := v.path("_M_u", "__impl.__data", "__impl_.__data")
	if !ok || !hasIndex {
		return v, false
	}
	for n := r.eval(index.scalar()); ok && n > 0; n-- {
		rest, ok = rest.path("_M_rest", "__tail")
	}
	if first, found := rest.path("_M_first"); ok && found && first.typ.Argument(0) != nil {
		return first.at(0, first.typ.Argument(0)), true
	}
	first, found := rest.path("__head.__value")
	return first, ok && found
}

// tupleAt returns the elements of the std::tuple in a field.
func (v value) tupleAt(path string) []value {
	if inner, ok := v.path(path); ok {
		return inner.tuple()
	}
	return nil
}

// tuple returns the elements of a std::tuple. Each is in a base class whose name has its number.
func (v value) tuple() (parts []value) {
	if !v.standard("tuple<") {
		return nil
	}
	for {
		holder, ok := v.base(0, fmt.Sprintf("_Head_base<%d,", len(parts)), fmt.Sprintf("_Head_base<%dU", len(parts)),
			fmt.Sprintf("__tuple_leaf<%d,", len(parts)), fmt.Sprintf("__tuple_leaf<%dU", len(parts)))
		if !ok || len(holder.typ.Fields) == 0 {
			return parts
		}
		parts = append(parts, holder.field(holder.typ.Fields[0]).referent())
	}
}

// base finds a base class of a tuple by its name.
func (v value) base(depth int, prefixes ...string) (value, bool) {
	const longestTuple = 64
	if v.named(prefixes...) {
		return v, true
	}
	for _, f := range v.typ.Fields {
		if (f.Name == "" || f.Name == "__base_") && f.Type.Kind == debuginfo.Struct && depth < longestTuple && !v.named("_Head_base<", "__tuple_leaf<") {
			if found, ok := v.field(f).base(depth+1, prefixes...); ok {
				return found, true
			}
		}
	}
	return v, false
}
