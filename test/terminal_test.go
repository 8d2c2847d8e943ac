package test

import (
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/reprise-dev/reprise/internal/testkit"
)

// terminal is an interactive shell on a pseudo-terminal.
type terminal struct {
	t      *testing.T
	master *os.File
	text   chan string
	unread string
}

func newTerminal(t *testing.T, box *testkit.Sandbox) *terminal {
	master, slave, err := pty.Open()
	must(t, err)
	cmd := box.Command("bash", "--norc", "--noediting", "-i")
	cmd.Env = append(cmd.Env, "PS1=prompt>", "R="+testkit.Reprise(t))
	cmd.Stdin, cmd.Stdout, cmd.Stderr = slave, slave, slave
	cmd.SysProcAttr.Setpgid, cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Setctty = false, true, true
	box.Start(cmd)
	must(t, slave.Close())
	t.Cleanup(func() { _ = master.Close() })
	term := &terminal{t: t, master: master, text: make(chan string, 1000)}
	go func() {
		for buffer := make([]byte, 4096); ; {
			n, err := master.Read(buffer)
			if err != nil {
				return
			}
			term.text <- string(buffer[:n])
		}
	}()
	term.press("", "prompt>")
	return term
}

// press types keys, and waits for each of the answers in turn.
func (term *terminal) press(keys string, answers ...string) {
	term.t.Helper()
	_, err := io.WriteString(term.master, keys)
	must(term.t, err)
	for _, answer := range answers {
		for !strings.Contains(term.unread, answer) {
			select {
			case text := <-term.text:
				term.unread += text
			case <-time.After(20 * time.Second):
				term.t.Fatalf("after %q, the terminal shows %q and not %q", keys, term.unread, answer)
			}
		}
		_, term.unread, _ = strings.Cut(term.unread, answer)
	}
}

func TestCtrlC(t *testing.T) {
	box := testkit.New(t)
	box.Write("catch", "#!/bin/sh\ntrap 'n=$((n+1))' INT; test -t 0 && echo ready; until [ $n ]; do :; done; sleep 0.1; echo caught $n\n")
	term := newTerminal(t, box)
	term.press("$R record ./catch\n", "ready")
	term.press("\x03", "caught 1", "prompt>")
	expect(t, box.Must("reprise", "replay", "-a").Stdout, "^ready\ncaught 1\n$")
	term.press("$R record sh -c 'echo $((6*7)); exec sleep 100'\n", "42")
	term.press("\x03", "prompt>")
	term.press("echo status $?\n", "status 130")
	box.Must("reprise", "replay", "-a")
}

func TestCtrlZ(t *testing.T) {
	for name, script := range map[string]string{
		"blocked":  `echo ready; read x; echo got $x`,
		"pipeline": `head -1 | { echo ready; sed 's/^/got /'; }`,
		"spinning": `sh -c 'echo ready; while :; do :; done' & read x; kill $!; wait; echo got $x`,
		"handler":  `trap 'trap - TSTP; kill -TSTP $$' TSTP; echo ready; until read x; do :; done; echo got $x`,
		"SIGSTOP":  `trap 'kill -STOP $$' TSTP; echo ready; until read x; do :; done; echo got $x`,
	} {
		t.Run(name, func(t *testing.T) {
			box := testkit.New(t)
			box.Write("job", "#!/bin/sh\n"+script+"\n")
			term := newTerminal(t, box)
			term.press("$R record ./job\n", "ready")
			term.press("\x1a", "Stopped", "prompt>")
			term.press("fg\n", "./job")
			term.press("more\n", "got more", "prompt>")
			expect(t, box.Must("reprise", "replay", "-a").Stdout, "^ready\ngot more\n$")
		})
	}
}
