package parallel

import (
	"math/rand/v2"
	"testing"

	"github.com/reprise-dev/reprise/internal/linux"
)

func TestOwnersAgreeWithAnArray(t *testing.T) {
	const size = 40
	random := rand.New(rand.NewPCG(1, 0))
	var all owners
	var model [size + 2]owner
	for range 5000 {
		start := 1 + random.IntN(size)
		r, o := linux.Span(linux.Addr(start), uint64(1+random.IntN(size+1-start))), owner(random.IntN(3))
		all.set(r, o)
		for a := r.Start; a < r.End; a++ {
			model[a] = o
		}
		for a := linux.Addr(1); a <= size; a++ {
			e := all.at(a)
			if joined := model[a] == model[a-1]; e.owner != model[a] || !e.Contains(a) || e.Contains(a-1) != joined {
				t.Fatalf("after giving %v to %d, address %d is in %v, but the owners are %v", r, o, a, e, model)
			}
		}
		if parts := all.within(r); o == shared && len(parts) > 0 || o != shared && (len(parts) != 1 || parts[0] != extent{r, o}) {
			t.Fatalf("after giving %v to %d, it holds %v", r, o, parts)
		}
	}
}
