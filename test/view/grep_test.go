package view_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode"
)

func texts(objects []object) (all []string) {
	for _, o := range objects {
		all = append(all, o.Text)
	}
	return all
}

func TestGrepPutsLinesTogether(t *testing.T) {
	b := newBox(t)
	b.recordProgram("pieces")
	all := b.objects("grep", "")
	want := []string{"child: a", "child: b", "child: unfinished", "test one ... FAILED", "error:\tcoloured", "from a thread", "two buffers", "", "no newline"}
	if !slices.Equal(texts(all), want) {
		t.Fatalf("got %q, want %q", texts(all), want)
	}
	child, split, coloured := all[0], all[3], all[4]
	if split.First >= child.Event || split.Last <= child.Event || coloured.Stream != "stderr" || split.Stream != "stdout" {
		t.Errorf("got %+v", all)
	}
	for _, c := range []struct {
		args   []string
		events []int
	}{
		{[]string{"pieces-0", "one"}, []int{split.First}},
		{[]string{"-i", "one.*failed"}, []int{split.Last}},
		{[]string{"-F", "... F"}, []int{split.Last}},
		{[]string{"^err"}, []int{coloured.First}},
		{[]string{"^erro"}, []int{coloured.Last}},
		{[]string{"child", "-m", "2"}, []int{child.Event, child.Event}},
		{[]string{"in", "-p", strconv.Itoa(child.Pid)}, []int{child.Event}},
		{[]string{"one", "--to", strconv.Itoa(split.First)}, []int{split.First}},
		{[]string{"one|FAILED", "--from", strconv.Itoa(split.First + 1)}, []int{split.Last}},
	} {
		var events []int
		for _, o := range b.objects("grep", c.args...) {
			if events = append(events, o.Event); !slices.Contains(want, o.Text) {
				t.Errorf("%q gives a part of a line: %q", c.args, o.Text)
			}
		}
		if !slices.Equal(events, c.events) {
			t.Errorf("%q: events %v, want %v", c.args, events, c.events)
		}
	}
	r := b.Must("reprise", "grep", "child: a")
	contains(t, r.Stdout, fmt.Sprintf("%-8d %-7d stdout  child: a\n", child.Event, child.Tid))
	contains(t, r.Stderr, child.Command)
}

func TestGrepsCommandOpensTheWrite(t *testing.T) {
	b := newBox(t)
	b.recordProgram("pieces")
	for pattern, wants := range map[string][]string{
		"FAILED":   {"$1 = 3", `text=`, " in main "},
		"child: b": {"$1 = 2", `"child: a\nchild: b`},
		"a thread": {"$1 = 5", " in helper "},
	} {
		contains(t, b.debug(b.objects("grep", pattern)[0].Command, "print stage", "backtrace"), wants...)
	}
}

func TestOutputAndNamesStayText(t *testing.T) {
	b := newBox(t)
	name := strings.ReplaceAll(hostile, "/", "")
	b.Must("reprise", "record", "-o", name, "printf", `%s\n`, hostile)
	for _, args := range [][]string{{"grep", name, "img"}, {"grep", "--json", name, "img"}, {"view", name}, {"view", "--json", name}, {"dump", "--perfetto", name}} {
		r := b.Must("reprise", args...)
		text := r.Stdout + r.Stderr
		if !strings.Contains(text, "]0;title") || strings.ToValidUTF8(text, "") != text ||
			strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) && r != '\n' }) {
			t.Errorf("%s: %q", args[0], text)
		}
	}
	contains(t, b.debug(b.objects("grep", name, "img")[0].Command, "backtrace"), "write")
	if _, err := os.Stat(filepath.Join(b.Dir, "owned")); err == nil {
		t.Error("the shell ran a part of the trace's name")
	}
}

func TestBadRequestsSayWhatToDo(t *testing.T) {
	b := newBox(t)
	b.record("true")
	b.record("echo", "hello")
	for line, want := range map[string]struct {
		status int
		text   string
	}{
		"grep":                    {1, "give a pattern"},
		"grep a(":                 {1, "-F takes a pattern as plain text"},
		"grep bye":                {1, "no line matches"},
		"grep true-0 a":           {1, "no output to search"},
		"grep hello -p cat":       {2, "reprise ps"},
		"grep hello --from 99999": {2, "no event 99999"},
		"grep absent hello":       {65, "no such folder"},
		"view --from 5 --to 2":    {1, "after its end"},
		"view --to 0":             {2, "nothing to show"},
		"view -o absent/a.html":   {1, "name another file"},
		"view -o .":               {1, "is a directory"},
		"view -o /dev/full":       {1, "no space left"},
		"view --json -o -":        {1, "both write to stdout"},
		"dump --perfetto -v":      {1, "no place for"},
	} {
		r := b.Run("reprise", strings.Fields(line)...)
		if r.Status != want.status || r.Stdout != "" || strings.Count(r.Stderr, "\n") != 1 || !strings.Contains(r.Stderr, want.text) {
			t.Errorf("%s: %v\nwant %v", line, r, want)
		}
	}
}
