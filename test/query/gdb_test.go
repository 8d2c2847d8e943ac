package query_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// show is GDB's commands to print a line of the thread and some values.
func show(exprs ...string) string {
	script := `python print("\n=", gdb.selected_thread().ptid[1], end=" ", flush=True)` + "\n"
	for _, e := range exprs {
		script += "output " + e + "\necho \\040\n"
	}
	return script + "echo \\n\n"
}

func (r recording) agree(what string, ours, theirs []string) {
	r.t.Helper()
	if len(ours) == 0 || !slices.Equal(ours, theirs) {
		for len(ours) > 0 && len(theirs) > 0 && ours[0] == theirs[0] {
			ours, theirs = ours[1:], theirs[1:]
		}
		r.t.Errorf("%s, from the first difference:\nreprise %q\nGDB     %q", what, ours, theirs)
	}
}

// logged is a query whose values GDB prints as we do.
type logged struct {
	location, condition string
	exprs               []string
}

// compare has one GDB print at all the locations, with the address of each pass.
func (r recording) compare(queries ...logged) {
	r.t.Helper()
	var script string
	for i, q := range queries {
		if script += "break " + q.location; q.condition != "" {
			script += " if " + q.condition
		}
		script += "\ncommands\nsilent\n" + show(append([]string{fmt.Sprint(i), "/x $pc"}, q.exprs...)...) + "continue\nend\n"
	}
	theirs := r.gdb("handle all nostop noprint\n" + script + "continue")
	for i, q := range queries {
		args := append([]string{"log", q.location, "$pc"}, q.exprs...)
		if q.condition != "" {
			args = append(args, "--if", q.condition)
		}
		var ours []string
		for _, pass := range r.query(args...) {
			ours = append(ours, fmt.Sprintf("%d %d %s", pass.Tid, i, pass.values()))
		}
		r.agree(fmt.Sprint(q), ours, slices.DeleteFunc(slices.Clone(theirs), func(line string) bool { return strings.Fields(line)[1] != fmt.Sprint(i) }))
	}
}

func TestLogAgreesWithGDB(t *testing.T) {
	for _, flags := range [][]string{{"-O0"}, {"-O2"}, {"-O1", "-gdwarf-4", "-no-pie"}} {
		t.Run(fmt.Sprint("C", flags), func(t *testing.T) {
			t.Parallel()
			r := recordShop(t, flags...)
			r.compare(
				logged{"add", "", []string{"it->id", "it->price", "it->state", "it->delta", "it->taxed", "count", "rate", "calls", "total", "grid[1][it->id - 1]"}},
				logged{r.line("flag"), "head->price > 2 && total % 2 == 1", []string{"total", "(1 - total) / 3", "head->delta * 2u", "head->next->id << 4"}},
				logged{r.line("sum"), "", []string{"i", "n", "acc"}},
				logged{r.line("worker"), "", []string{"mine", "i", "total"}},
				logged{"plugin.c:6", "", []string{"n", "local", "plugged"}},
			)
			// For an inlined copy we stop at its DW_AT_entry_pc, and GDB 13 at its lowest address, so only values are compared.
			var ours []string
			for _, pass := range r.query("log", "twice", "total") {
				ours = append(ours, fmt.Sprint(pass.Tid, " ", pass.values()))
			}
			r.agree("twice", ours, r.gdb("break twice\ncommands\nsilent\n"+show("total")+"continue\nend\ncontinue"))
		})
	}
	for _, level := range []string{"0", "2"} {
		t.Run("C++ "+level, func(t *testing.T) {
			t.Parallel()
			r := record(t, "shapes.cc", []string{"-O" + level})
			r.compare(logged{"geo::Shape::draw", "", []string{"at._M_elems[1]", "name._M_string_length", "made"}}, logged{"scale", "", []string{"x"}})
		})
		t.Run("Rust "+level, func(t *testing.T) {
			t.Parallel()
			r := record(t, "queue.rs", []string{"-Copt-level=" + level})
			r.compare(logged{"queue::Job::run", "", []string{"owner.length"}}, logged{r.line("run"), "", []string{"cost", "queue::DONE"}})
		})
	}
	for _, flags := range [][]string{{"-gcflags=-N -l"}, nil} {
		t.Run(fmt.Sprint("Go", flags), func(t *testing.T) {
			t.Parallel()
			r := record(t, "ledger/main.go", flags)
			r.compare(logged{r.line("deposit"), "amount > 10", []string{"amount", "main.balance"}})
		})
	}
}

func TestWritesAgreesWithGDB(t *testing.T) {
	for _, level := range []string{"-O0", "-O2"} {
		t.Run(level, func(t *testing.T) {
			t.Parallel()
			r := recordShop(t, level)
			watched := []string{"total", "pair[1]", "table[42]", "*(int *)line"}
			script := "tbreak main\ncontinue\n"
			for i, e := range watched {
				script += "watch " + e + "\ncommands\nsilent\n" + show(fmt.Sprint(i), e) +
					`python print("=", gdb.selected_thread().ptid[1], ` + fmt.Sprint(i) + `, gdb.find_pc_line(gdb.newest_frame().pc() - 1).line)` + "\ncontinue\nend\n"
			}
			theirs := r.gdb(script + "continue")
			for i, e := range watched {
				var ours []string
				for _, w := range r.query("writes", e) {
					if !strings.Contains(w.File, "shop.c") {
						w.Line = 0 // GDB has been kept from the C library's lines
					}
					if w.Old != w.New { // GDB passes over the others
						ours = append(ours, fmt.Sprint(w.Tid, " ", i, " ", w.New), fmt.Sprint(w.Tid, i, w.Line))
					}
				}
				r.agree(e, ours, slices.DeleteFunc(slices.Clone(theirs), func(line string) bool { return strings.Fields(line)[1] != fmt.Sprint(i) }))
			}
		})
	}
}

func TestPositionsOpenInGDB(t *testing.T) {
	t.Parallel()
	r := recordShop(t, "-O0")
	child := r.query("writes", "*shared")[0].Tid
	for name, c := range map[string]struct {
		args []string
		nth  int
		expr string
	}{
		"a pass that the condition picked": {[]string{"log", r.line("sum"), "acc", "--if", "i == 3"}, 0, "acc"},
		"a pass in a thread":               {[]string{"log", r.line("worker"), "mine"}, 4, "mine"},
		"a pass in a child":                {[]string{"log", "add", "count", "-p", fmt.Sprint(child)}, 0, "count"},
		"a write by a thread":              {[]string{"writes", "total"}, 12, "total"},
		"a write by a system call":         {[]string{"writes", "*(int *)line"}, 1, "*(int *)line"},
		"a write to a large array":         {[]string{"writes", "table"}, 1, "table[41] + table[42]"},
		"a write through a pointer":        {[]string{"writes", "head->id"}, 2, "head->id"},
		"a write to a local":               {[]string{"writes", "acc", "--at", "sum"}, 7, "acc"},
	} {
		one := r.query(c.args...)[c.nth]
		r.agree(name, []string{fmt.Sprint(one.Tid, " ", one.values()+one.New)}, r.gdb(show(c.expr), "-g", one.Position))
	}
}
