package test

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

// This file has what test/kernels repeats of attaching, where the kernel is too old or Yama is on. The rest is in test/attach.

const waiter = `echo ready; read line; echo "answer $(date +%N)"`

// startWaiter starts a command that runs waiter. finish lets that go on, and returns all that was printed.
func startWaiter(t *testing.T, box *testkit.Sandbox, name string, args ...string) (p *testkit.Process, finish func() string) {
	read, write, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	cmd := box.Command(name, args...)
	cmd.Stdin = read
	p = box.Start(cmd)
	p.Await("ready")
	return p, func() string {
		_, _ = io.WriteString(write, "\n") // it may have been killed
		_, _ = read.Close(), write.Close()
		return p.Wait().String()
	}
}

func TestLettingGo(t *testing.T) {
	var major, minor int
	release, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	if _, err := fmt.Sscanf(string(release), "%d.%d", &major, &minor); err != nil {
		t.Fatal(err)
	}
	scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	old, yama := major*100+minor < 604, len(scope) > 0 && scope[0] != '0'
	const answered = `answer \d+\n`

	t.Run("stranger", func(t *testing.T) {
		box := testkit.New(t)
		p, finish := startWaiter(t, box, "sh", "-c", waiter)
		r := box.Run("reprise", "attach", "--for=10ms", strconv.Itoa(p.Process.Pid))
		expect(t, finish(), answered)
		switch {
		case yama:
			expect(t, r.String(), `(?s)^status 69.*stderr: [^\n]*Yama[^\n]*\n$`)
		case old:
			expect(t, r.String(), `(?s)^status 69.*stderr: [^\n]*needs Linux 6\.4[^\n]*\n$`)
		default:
			expect(t, r.String(), `(?s)^status 0.*runs on`)
			box.Must("reprise", "replay", "-a")
		}
	})
	t.Run("child", func(t *testing.T) {
		if old {
			t.Skip("this kernel cannot detach")
		}
		box := testkit.New(t)
		p, finish := startWaiter(t, box, "sh", "-c", `exec 3<&0 2>&1; { `+waiter+`; } <&3 & exec "$0" attach --for=10ms $!`, testkit.Reprise(t))
		p.Await("; the trace is in")
		expect(t, finish(), `(?s)^status 0.*runs on.*`+answered)
		box.Must("reprise", "replay", "-a")
	})
	t.Run("killed", func(t *testing.T) {
		p, finish := startWaiter(t, testkit.New(t), "reprise", "record", "--last=1h", "sh", "-c", waiter)
		if err := p.Process.Kill(); err != nil {
			t.Fatal(err)
		}
		if old {
			expect(t, finish(), "stdout: ready\n\nstderr: $")
		} else {
			expect(t, finish(), answered)
		}
	})
}
