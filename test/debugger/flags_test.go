package debugger_test

import (
	"regexp"
	"strings"
	"testing"
)

func TestOpensTheProcessThatFailed(t *testing.T) {
	b := newBox(t)
	b.build("calls")
	b.build("vectors")
	b.record("sh", "-c", "./vectors; ./calls; echo over; exit 1")
	output := b.gdb("-e", `
		replaying process ... (./vectors), which died of SIGILL
		or try -p ... (./calls), which exited with 3
		(gdb) backtrace
		main () at ...vectors.c`)
	pid := regexp.MustCompile(`-p (\d+) \(./calls`).FindStringSubmatch(output)[1]
	for _, name := range []string{"calls", pid} {
		b.gdb("-p "+name, "(gdb) break add\nBreakpoint 1 at")
	}
	b.gdb("-f "+pid, `
		(gdb) break add
		pending
		(gdb) continue
		is executing new program
		add (n=1)`)
	if r := b.Must("reprise", "replay", "-a", "-p", "calls"); r.Stdout != "total is 6\n" {
		t.Errorf("-a -p: %v", r)
	}
	event := regexp.MustCompile(`\[rr \d+ (\d+)\]total`).FindStringSubmatch(b.Must("reprise", "replay", "-a", "-M").Stdout)[1]
	output = b.gdb("-q -g "+event, `
		(gdb) when
		Completed event: `+event+`
		(gdb) print total
		= 6`)
	if strings.Contains(output, "total is") {
		t.Errorf("-q echoed:\n%s", output)
	}
}

func TestOpensTheProcessThatTimedOut(t *testing.T) {
	b := newBox(t)
	b.record("timeout", "1", "sh", "-c", "true; sleep 100; true")
	b.gdb("-e", `
		(sleep 100), which
		(gdb) backtrace
		nanosleep`)
}

func TestExitStatuses(t *testing.T) {
	b := recorded(t, "calls")
	b.Write("script", "quit 8\n")
	for args, want := range map[string]struct {
		status int
		text   string
	}{
		"-p nothing":          {2, `no process "nothing"`},
		"-g 99999":            {2, "no event 99999"},
		"-p 1 -f 1":           {2, "cannot be used together"},
		"-k":                  {4, "-k needs -s"},
		"missing":             {65, "cannot read trace"},
		"-d lldb-none":        {1, "apt install lldb"},
		"-d gdb-none":         {1, "apt install gdb"},
		"-d true":             {0, ""},
		"-x script -o -batch": {8, ""},
	} {
		r := b.Run("reprise", append([]string{"replay"}, strings.Fields(args)...)...)
		if r.Status != want.status || !strings.Contains(r.Stderr, want.text) {
			t.Errorf("replay %s: %v", args, r)
		}
	}
}
