package races

import (
	"strings"
	"testing"
)

func TestHidesAtomic(t *testing.T) {
	const macros = `#define BASE(p, v) \
	__atomic_store_n(p, v, __ATOMIC_RELEASE)
#define publish(p) BASE(p, 1)
#define READY __atomic_load_n(&ready, __ATOMIC_ACQUIRE)
#ifdef ALONE
#define set(p) (*(p) = 1)
#else
# define set(p) publish(p)
#endif
#define TWICE(x) (2 * (x))
#define self self
`
	for text, want := range map[string]bool{
		"publish(&flag);":                        true,
		"set(&flag);":                            true,
		"if (READY)":                             true,
		"elsewhere(&flag, 1);":                   true,
		"#pragma omp atomic write\nflag = 1;":    true,
		"#pragma omp parallel reduction(+:sum)":  true,
		"#pragma omp single\nflag = 1;":          false,
		"if (count) count = TWICE(count);":       false,
		"self->count = function(list.size());":   false,
		"count++; // this ought to be an atomic": false,
	} {
		file := strings.Split(macros+text, "\n")
		if got := hidesAtomic(file, len(file)-1, func(name string) bool { return name != "function" }); got != want {
			t.Errorf("%q gave %v", text, got)
		}
	}
}
