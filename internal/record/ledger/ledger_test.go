package ledger

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

const table Table[int32, uint32] = 1

// seenByRescuer reads the ledger as another process would, if the writer died now.
func seenByRescuer(t *testing.T, l *Ledger) map[int32][]uint32 {
	other, err := Open(l.File)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Munmap(other.memory) //nolint:errcheck // it was just mapped
	seen := map[int32][]uint32{}
	for _, id := range table.IDs(other) {
		seen[id] = table.List(other, id)
	}
	return seen
}

func TestReaderSeesWholeChanges(t *testing.T) {
	l, err := Create()
	if err != nil {
		t.Fatal(err)
	}
	random, want, moves := rand.New(rand.NewPCG(1, 2)), map[int32][]uint32{}, 0
	change := func() {
		id, list := random.Int32N(5), make([]uint32, random.IntN(2)*random.IntN(4000))
		for i := range list {
			list[i] = random.Uint32()
		}
		table.Put(l, id, list)
		if want[id] = list; len(list) == 0 {
			delete(want, id)
		}
	}
	for step := range 1000 {
		start := l.start
		if before := maps.Clone(want); step%3 == 0 {
			l.Together(func() {
				change()
				change()
				if !maps.EqualFunc(seenByRescuer(t, l), before, slices.Equal) {
					t.Fatalf("step %d: part of a group of changes shows", step)
				}
			})
		} else {
			change()
		}
		if !maps.EqualFunc(seenByRescuer(t, l), want, slices.Equal) {
			t.Fatalf("step %d: the reader does not see what was written", step)
		}
		if l.start != start {
			moves++
		}
	}
	if moves < 2 || l.Err() != nil {
		t.Errorf("the log was moved %d times, and ended with %v", moves, l.Err())
	}
}
