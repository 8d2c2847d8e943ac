package query_test

import (
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

func record32(t *testing.T, source string, flags ...string) recording {
	t.Helper()
	r := recording{testkit.New(t), t, "testdata/" + source}
	r.Must("reprise", "record", testkit.Compile32(t, r.source, flags...))
	return r
}

func TestContainersOf32BitCxx(t *testing.T) {
	t.Parallel()
	r := record32(t, "containers.cc", "-std=c++17", "-O0")
	r.logs("h.ages", `{"ann": 31, "bob": 42}`, "h.chain", "[1, 2, 3]", "h.ends[59]", "59", "h.names[74]", `"nn"`, "h.bits", "[true, false, true]",
		"h.pet", "0x... -> Cat{legs=4, lives=9}", "h.triple", "(1, 'c', 2.5)")
	r.expect(r.query("writes", `h.ages["ann"]`, "--at", "look"), "... -> 31", "...: 31 -> 32", "...: 32 -> 33", "...: 33 -> 34")
}

func TestResultsOf32BitFunctions(t *testing.T) {
	t.Parallel()
	r := record32(t, "calls.cc", "-O2")
	r.expect(r.query("log", "depth", "n", "--return", "--if", "$return > n"), "1 3", "2 4")
	for function, want := range map[string]string{"half": "0.5", "third": "0.25", "pair": "{a=1, b=1.5}"} {
		r.expect(r.returnsOf(function), want)
	}
}
