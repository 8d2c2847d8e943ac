package test

import (
	"fmt"
	"regexp"
	"strconv"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

// stopsOfExecs counts the stops of a dynamic program that does nothing but exec itself so many times.
func stopsOfExecs(t *testing.T, execs int, flags ...string) int {
	t.Helper()
	program := testkit.Compile(t, "testdata/programs/again.c", flags...)
	recorded := roundTrip(t, testkit.New(t), `^done\n$`, "--stats", program, fmt.Sprint(execs))
	stops, _ := strconv.Atoi(regexp.MustCompile(`(\d+) stops`).FindStringSubmatch(recorded.Stderr)[1])
	return stops
}

// The first start finds the sites, so only later ones count. They stop at execve, at the exec, once to
// map the agent, twice to patch the C library, and at those of the loader's rdtsc that can have no detour.
// Another library costs nothing, unless it needs a patch too, as libm's fnstenv does on AMD's processors.
func TestProgramStartsInFewStops(t *testing.T) {
	t.Parallel()
	const execs, most = 20, 10
	for _, flags := range [][]string{nil, {"-Wl,--no-as-needed", "-lresolv"}} {
		if each := (stopsOfExecs(t, 1+execs, flags...) - stopsOfExecs(t, 1, flags...)) / execs; each > most {
			t.Errorf("built with %q, a program starts in %d stops, want at most %d", flags, each, most)
		}
	}
}

func TestLargeStaticArray(t *testing.T) {
	t.Parallel()
	box, grid := testkit.New(t), testkit.Compile(t, "testdata/programs/grid.c", "-no-pie", "-mcmodel=medium")
	roundTrip(t, box, `^1 \d+\n$`, grid)
	roundTrip(t, box, `^1 \d+\n$`, "--low-addresses", "sh", "-c", grid+"; :")
	expect(t, box.Run("reprise", "record", "sh", "-c", grid).Stderr, "record with --low-addresses")
}
