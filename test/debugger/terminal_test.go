package debugger_test

import (
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/reprise-dev/reprise/internal/testkit"
)

// terminal is reprise replay as a user has it.
type terminal struct {
	*testkit.Process
	t      *testing.T
	master *os.File
	chunks chan string
	unread string
}

func (b box) terminal(args ...string) *terminal {
	testkit.Need(b.t, "gdb")
	master, slave, err := pty.Open()
	if err != nil {
		b.t.Fatal(err)
	}
	defer slave.Close() //nolint:errcheck // the child has its own
	cmd := b.Command("reprise", append(append([]string{"replay"}, args...), "--", "-nx", "-q", "-ex", "set pagination off")...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.Env = slave, slave, slave, append(cmd.Env, "TERM=dumb")
	cmd.SysProcAttr.Setpgid, cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Setctty = false, true, true
	term := &terminal{Process: b.Start(cmd), t: b.t, master: master, chunks: make(chan string, 1024)}
	b.t.Cleanup(func() { _ = master.Close() })
	go func() {
		defer close(term.chunks)
		for buffer := make([]byte, 4096); ; {
			n, err := master.Read(buffer)
			if err != nil {
				return
			}
			term.chunks <- string(buffer[:n])
		}
	}()
	return term
}

// answer types keys and waits for some text. The sandbox's deadline ends the wait.
func (term *terminal) answer(keys, want string) {
	term.t.Helper()
	if _, err := term.master.WriteString(keys); err != nil {
		term.t.Fatal(err)
	}
	for !strings.Contains(term.unread, want) {
		chunk, ok := <-term.chunks
		if !ok {
			term.t.Fatalf("after %q, missing %q in:\n%s", keys, want, term.unread)
		}
		term.unread += chunk
	}
	_, term.unread, _ = strings.Cut(term.unread, want)
}

func TestInterruptAndProgress(t *testing.T) {
	term := recorded(t, "spin").terminal()
	interrupt := func(command string) {
		t.Helper()
		term.answer(command+"\n", "reprise: replaying event")
		began := time.Now()
		term.answer("\x03", "SIGINT")
		if took := time.Since(began); took > time.Second {
			t.Errorf("%s stopped %v after Ctrl-C", command, took)
		}
	}
	// The condition slows replay down, so that there is time to interrupt it.
	const slow = "break visit if i / 3 / 3 / 3 / 3 / 3 / 3 / 3 / 3 / 3 / 3 / 3 / 3 / 3 / 3 / 3 / 3 < 0\n"
	term.answer(slow, "Breakpoint 1 at")
	interrupt("continue")
	term.answer("delete 1\ncontinue\n", "ends here")
	term.answer(slow, "Breakpoint 2 at")
	interrupt("reverse-continue")
	term.answer("checkpoint\n", "Checkpoint 1")
	term.answer("restart 1\n", "Program stopped")
	term.answer("quit\n", "detached")
	if r := term.Wait(); r.Status != 0 {
		t.Error(r)
	}
}

func TestNothingOutlivesTheDebugger(t *testing.T) {
	b := recorded(t, "spin")
	r := b.Run("reprise", "replay", "--", "-batch", "-nx", "-ex", "checkpoint", "-ex", "shell kill -9 $PPID")
	if r.Status != 128+int(syscall.SIGKILL) {
		t.Error(r)
	}
	b.CheckNoProcesses()
	if left := b.Must("sh", "-c", `ls "$TMPDIR"`).Stdout; left != "" {
		t.Errorf("temporary files were left: %s", left)
	}
}

func TestMachineInterface(t *testing.T) {
	b := recorded(t, "calls")
	testkit.Need(t, "gdb")
	cmd := b.Command("reprise", "replay", "-i", "mi", "--", "-nx", "-q")
	cmd.Stdin = strings.NewReader("-break-insert done\n-exec-continue\n-exec-continue\n-exec-finish --reverse\n-exec-next --reverse\n-gdb-exit\n")
	expect(t, b.Start(cmd).Wait().Stdout, `signal-name="SIGUSR1"`, `reason="breakpoint-hit"`, `*stopped...func="main"`, `*stopped...func="main"`)
}
