package clients_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

func TestVersionLineIsRRs(t *testing.T) {
	b := newBox(t)
	rr := b.link("rr")
	for _, args := range [][]string{{"--version"}, {"-N"}, {"record", "-N"}} {
		if r := b.Must(rr, args...); r.Stdout+r.Stderr != "rr version 5.9.0\n" {
			t.Errorf("%v: %v", args, r)
		}
	}
	expect(t, b.Must("reprise", "--version").Stdout, "reprise version")
}

func TestRRImpliesItsCommand(t *testing.T) {
	b := newBox(t)
	rr := b.link("rr")
	expectStatus(t, b.Run(rr, "-S", "-A", "Zen", "-o=one", "sh", "-c", "echo hello; exit 3"), 3)
	expect(t, b.Must(rr, "-M", "one", "-a").Stdout, "[rr ...]hello")
	expect(t, b.Must(rr, "--log=all:warn", "ps", "one", "-F").Stdout, "PID\tPPID\tEXIT\tCMD\n", "\t--\t3\tsh -c")
	b.Must(rr, "pack", "one")
	expectStatus(t, b.Run(rr, "rerun", "--singlestep=rip"), 1, "rerun is not supported")
	expect(t, b.Must(rr, "gdbinit").Stdout, "define when", "define hook-run")
}

func TestRRsFlagsAreIgnoredOrRefusedByName(t *testing.T) {
	b := newBox(t)
	for _, name := range []string{"reprise", b.link("rr")} {
		b.Must(name, "record", "-c100", "-c", "100", "-c=100", "--num-cpu-ticks", "100", "-u", "--no-file-cloning", "--", "true")
		b.Must(name, "replay", "latest-trace", "--serve-files", "-u", "-a")
		expectStatus(t, b.Run(name, "record", "-s", "true"), 1, "-s/--always-switch is not supported")
		expectStatus(t, b.Run(name, "record", "--bind-to-cpu=1", "true"), 1, "--bind-to-cpu is not supported")
	}
}

func TestRecordSetsVariables(t *testing.T) {
	b := newBox(t)
	script := []string{"sh", "-c", "echo [$RUNNING_UNDER_RR] $LC_ALL $A"}
	expect(t, b.Must(b.link("rr"), append([]string{"record", "-v", "LC_ALL=POSIX", "--env=A=1,b=2"}, script...)...).Stdout, "[1] POSIX 1,b=2\n")
	expect(t, b.Must("reprise", append([]string{"record"}, script...)...).Stdout, "[] C\n")
	expectStatus(t, b.Run("reprise", "record", "-v", "A", "true"), 1, "NAME=VALUE")
}

func TestRecordPrintsTheTraceFolder(t *testing.T) {
	b := newBox(t)
	rr := b.link("rr")
	r := b.Must("sh", "-c", `./rr record --print-trace-dir=3 sh -c 'test ! -e /proc/self/fd/3' 3>&1`)
	if want := filepath.Join(b.Traces, "sh-0") + "\n"; r.Stdout != want {
		t.Errorf("printed %q, want %q", r.Stdout, want)
	}
	if r = b.Run(rr, "record", "-p1", "./absent"); r.Status != 69 || r.Stdout != "" {
		t.Errorf("with no program to run: %v", r)
	}
	expectStatus(t, b.Run(rr, "record", "-p", "3", "true"), 1, "descriptor 3 is not open")
}

func TestNestedRecording(t *testing.T) {
	b := newBox(t)
	inner := func(mode string) testkit.Result {
		return b.Run("reprise", "record", testkit.Reprise(t), "record", "--nested="+mode, "echo", "inside")
	}
	expectStatus(t, inner("error"), 1, "already being recorded")
	expectStatus(t, inner("detach"), 1, "not supported")
	expectStatus(t, inner("ignore"), 0)
	expect(t, b.Must("reprise", "replay", "-a").Stdout, "inside")
}

func TestRREndsAProgramThatIgnoresTermination(t *testing.T) {
	b := newBox(t)
	rr := b.link("rr")
	p := b.Start(b.Command(rr, "record", "sh", "-c", "trap '' TERM; echo ready; exec sleep 100"))
	p.Await("ready")
	check(t, p.Process.Signal(syscall.SIGTERM))
	if r := p.Wait(); r.Signal != syscall.SIGKILL {
		t.Fatal(r)
	}
	expect(t, b.Must(rr, "replay", "-a").Stdout, "ready")
}

func TestRRsOwnTraceIsRefused(t *testing.T) {
	b := newBox(t)
	check(t, os.Mkdir(filepath.Join(b.Dir, "old"), 0o755))
	for _, name := range strings.Fields("version events data mmaps tasks") {
		b.Write("old/"+name, "85\n")
	}
	expectStatus(t, b.Run(b.link("rr"), "replay", "old"), 65, "recorded by rr")
}
