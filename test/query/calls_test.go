package query_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

// returnsOf logs the results of several functions in one pass.
func (r recording) returnsOf(functions ...string) []result {
	return r.query(strings.Fields("log " + strings.Join(functions, " --return --and ") + " --return")...)
}

func TestCallsAndReturns(t *testing.T) {
	for _, c := range [][]string{{"g++", "-O0"}, {"g++", "-O2"}, {"clang++-14", "-O2"}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			r := recording{testkit.New(t), t, "testdata/calls.cc"}
			r.Must("reprise", "record", testkit.CompileWith(t, c[0], r.source, c[1]))
			r.expect(r.query("log", "split", "n", "--and", "drain", "*left"), "1", "2", "3", "3", "5")
			r.expect(r.query("log", "drain", "*left", "--if", "*left < 4"), "3")
			r.expect(r.query("log", "relay", "n", "--and", "negate", "n", "--return", "--and", "relay", "--return", "--and", "relay", "0-n"), "1", "-1", "2 -2", "-2", "2 -2")
			r.expect(r.query("log", "depth", "n", "--return", "--if", "$return > n"), "1 3", "2 4")
			out := r.Must("reprise", "log", "picky", "n", "--return", "--hex")
			if !regexp.MustCompile(`^\S+ \[\d+\] return from picky at calls.cc:\d+: n=0x2 \$return=0x14\n$`).MatchString(out.Stdout) || !strings.Contains(out.Stderr, "2 calls did not return") {
				t.Error(out)
			}
			for function, want := range map[string]string{"half": "0.5", "third": "0.25", "pair": "{a=1, b=1.5}", "floats": "{x=1, y=2, z=3}", "large": "{v=[1, 2, 3]}", "owned": "0x... -> 1", "drain": "\n"} {
				r.expect(r.returnsOf(function), want)
			}
			last := r.returnsOf("depth")[2]
			r.agree("a return's position", []string{fmt.Sprint(last.Tid, " ", last.values())}, r.gdb(show("$eax"), "-g", last.Position))
		})
	}
}

func TestResultsOfRust(t *testing.T) {
	t.Parallel()
	r := record(t, "results.rs", nil)
	var functions, want []string
	for line := range strings.Lines(r.Must("reprise", "replay", "-a").Stdout) {
		function, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		functions, want = append(functions, "results::"+function), append(want, value)
	}
	r.expect(r.returnsOf(functions...), want...)
}

func TestResultsAndGoroutinesOfGo(t *testing.T) {
	for _, flags := range [][]string{{"-gcflags=-N -l"}, nil} {
		t.Run(fmt.Sprint(flags), func(t *testing.T) {
			t.Parallel()
			r := record(t, "results/main.go", flags)
			ids := regexp.MustCompile(`goroutine (\d+)`).FindAllStringSubmatch(r.Must("reprise", "replay", "-a").Stdout, -1)
			passes := r.returnsOf("divide", "rotate")
			r.expect(passes, `(0, &errors.errorString{s="by zero"})`, "(1.5, nil)", `([2, 3, 1], "true")`)
			for i, want := range []string{ids[0][1], ids[1][1], "1"} {
				if fmt.Sprint(passes[i].Goroutine) != want {
					t.Errorf("pass %d is in goroutine %d, want %s", i, passes[i].Goroutine, want)
				}
			}
			r.expect(r.query("log", "divide", "b", "$return.1.s", "--return", "--if", "$return.1 != nil"), `0 "by zero"`)
			r.expect(r.query("log", "deep", "n", "--return", "--if", "n % 15 == 0 && $goroutine == "+ids[1][1]), "0 0", "15 120", "30 465")
		})
	}
}
