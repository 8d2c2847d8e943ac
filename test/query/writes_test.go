package query_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

func TestWritesOfEveryKind(t *testing.T) {
	for _, level := range []string{"-O0", "-O2"} {
		t.Run(level, func(t *testing.T) {
			t.Parallel()
			r := recordShop(t, level)
			r.expect(r.query("writes", "flag"), "flag: 0 -> 1", "flag: 1 -> 1", "flag: 1 -> 1", "flag: 1 -> 1")
			r.expect(r.query("writes", "add::calls"), "add::calls: 0 -> 1", "add::calls: 1 -> 2", "add::calls: 2 -> 3")
			r.expect(r.query("writes", "table"), "table: [0, ...] -> [0, ...]", "table[41]: 0 -> 1", "table[42]: 0 -> 2")
			r.expect(r.query("writes", "head->id"), "head->id: 0 -> 1", "head->id: 0 -> 2", "head->id: 0 -> 3", "head->id: 3 -> 77")
			mine := slices.DeleteFunc(r.query("writes", "mine", "--at", "worker", "--if", "(long)arg == 2"), func(w result) bool { return w.Function != "worker" })
			r.expect(mine[max(len(mine)-3, 0):], "mine: 0 -> 20", "mine: 20 -> 21", "mine: 21 -> 22")
			// The second call ends by a longjmp, and another function then uses the stack.
			r.expect(r.query("writes", "acc", "--at", "sum", "--if", "n >= 2"),
				"acc: ... -> 100", "acc: 100 -> 101", "acc: 101 -> 103", "acc: ... -> 100", "acc: 100 -> 101", "acc: 101 -> 103", "acc: 103 -> 106")

			heap := r.query("writes", "it->id", "--at", "add", "--if", "count == 20")
			if r.expect(heap[max(len(heap)-2, 0):], "it->id: 0 -> 3", "it->id: 3 -> 77"); heap[len(heap)-1].location() != r.line("head") {
				t.Errorf("the last write is %+v", heap[len(heap)-1])
			}
			line := r.query("writes", "line")
			r.expect(line[:3], `line: "" -> "abc"`, `line: "abc" -> "def"`, `line: "def" -> "abc"`)
			if read, set := line[2], line[len(line)-1]; read.Syscall != "read" || read.Caller.location() != r.line("read") || set.New != `"xxxxx"` || set.Caller.location() != r.line("memset") {
				t.Errorf("the writes are %+v", line)
			}
			if pair := r.query("writes", "pair", "--backtrace"); len(pair) != 1 || pair[0].By != "syscall" || pair[0].Backtrace[1].location() != r.line("pipe") {
				t.Errorf("the writes are %+v", pair)
			}
			if shared := r.query("writes", "*shared"); len(shared) != 1 || shared[0].By != "process" || shared[0].New != "9" {
				t.Errorf("the writes are %+v", shared)
			}
			plugged := slices.DeleteFunc(r.query("writes", "plugged"), func(w result) bool { return w.Function != "plug" }) // the loader clears it
			r.expect(plugged, "plugged: 0 -> 5", "plugged: 0 -> 6")
		})
	}
}

func TestWritesInOtherLanguages(t *testing.T) {
	t.Parallel()
	r := record(t, "shapes.cc", []string{"-O2"})
	writes := r.query("writes", "drawn")
	if r.expect(writes, "drawn._M_i: 0 -> 17", "drawn._M_i: 17 -> 62"); writes[0].Caller.location() != r.line("draw") {
		t.Errorf("the writes are %+v", writes)
	}
	r = record(t, "queue.rs", []string{"-Copt-level=2"})
	r.expect(r.query("writes", "DONE"), "DONE: 0 -> 4", "DONE: 4 -> 9")
	r = record(t, "ledger/main.go", []string{"-gcflags=-N -l"})
	r.expect(r.query("writes", "main.balance"), "main.balance: 0 -> 10", "main.balance: 10 -> 30", "main.balance: 30 -> 60")
	writes = r.query("writes", "steps", "--at", "count")
	if r.expect(writes, "steps: ... -> 1", "steps: 1 -> 2", "steps: 2 -> 4", "steps: 4 -> 8"); writes[0].Address == writes[len(writes)-1].Address {
		t.Error("the goroutine's stack did not move")
	}
}

func TestQueriesAcrossPreemptions(t *testing.T) {
	t.Parallel()
	r := recording{testkit.New(t), t, "testdata/spin.c"}
	r.Run("reprise", "record", testkit.Compile(t, r.source, "-O2")) // it crashes
	passes := r.query("log", "step", "i", "--if", "who == 1 && i % 4000000 == 1")
	r.expect(passes, "1", "4000001", "8000001")
	r.expect(r.query("writes", "rounds[1]"), "...0 -> 1", "...1 -> 2", "...2 -> 3", "...3 -> 4", "...4 -> 5")
	r.expect(slices.DeleteFunc(r.query("writes", "wide"), func(w result) bool { return w.Expr != "wide[0]" }), "...0 -> 1", "...1 -> 2", "...2 -> 3", "...3 -> 4", "...4 -> 5")
	r.agree("the last pass", []string{fmt.Sprint(passes[2].Tid, " 8000001")}, r.gdb(show("i"), "-g", passes[2].Position))
}
