package clients_test

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/reprise-dev/reprise/internal/testkit"
)

func bankProgram(t *testing.T) string {
	return testkit.Compile(t, "testdata/bank.go", "-gcflags=-N -l")
}

func recordedBank(t *testing.T) box {
	b := newBox(t)
	testkit.Need(t, "dlv")
	b.Must("reprise", "record", bankProgram(t))
	return b
}

// terminal is a Delve that is typed at.
type terminal struct {
	box
	process *testkit.Process
	tty     *os.File
}

func (b box) openTerminal(cmd *exec.Cmd) *terminal {
	tty, theirs, err := pty.Open()
	check(b.t, err)
	b.t.Cleanup(func() { _ = tty.Close() })
	cmd.Stdin, cmd.Stdout, cmd.Stderr = theirs, theirs, theirs
	cmd.SysProcAttr.Setpgid, cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Setctty = false, true, true
	term := &terminal{b, b.Start(cmd), tty}
	check(b.t, theirs.Close())
	term.readUntil("(dlv) ")
	return term
}

func (term *terminal) readUntil(text string) string {
	term.t.Helper()
	var output []byte
	for buffer := make([]byte, 4096); !bytes.Contains(output, []byte(text)); {
		n, err := term.tty.Read(buffer)
		if output = append(output, buffer[:n]...); err != nil {
			term.t.Fatalf("Delve ended before it printed %q:\n%s", text, output)
		}
	}
	return strings.ReplaceAll(string(output), "\r", "")
}

func (term *terminal) send(keys string) {
	_, err := io.WriteString(term.tty, keys)
	check(term.t, err)
}

// do types a command and checks what it prints.
func (term *terminal) do(command string, want ...string) {
	term.t.Helper()
	term.send(command + "\n")
	output := term.readUntil("(dlv) ")
	if strings.Contains(output, "Command failed") {
		term.t.Fatal(output)
	}
	expect(term.t, output, want...)
}

// exit also checks that nothing is left in the temporary folder.
func (term *terminal) exit() {
	term.t.Helper()
	term.send("exit\n")
	expectStatus(term.t, term.process.Wait(), 0)
	if left, _ := filepath.Glob(filepath.Join(term.Dir, "../tmp/reprise*")); len(left) > 0 {
		term.t.Errorf("left behind: %v", left)
	}
}

func TestDelveGoesBackThroughGoroutines(t *testing.T) {
	b := recordedBank(t)
	term := b.openTerminal(b.Command("reprise", "replay", "-d", "dlv"))
	term.do("break bank.go:40")
	term.do("continue", "main.main() ...bank.go:40")
	term.do("goroutines", "main.main", "main.teller", "main.teller", "main.teller", "main.teller")
	term.do("checkpoint report", "Checkpoint c1 created")
	term.do("call double(21)", "~r0: 42")
	term.do("call deposit(5)")
	term.do("print balance", "\n105\n")

	term.do("break bank.go:15")
	term.do("rewind", "main.deposit() ...bank.go:15")
	term.do("print amount", "\n40\n")
	term.do("print balance", "\n60\n")
	term.do("rewind", "main.deposit() ...bank.go:15")
	term.do("print amount", "\n30\n")
	term.do("clearall")
	term.do("rev next", "main.deposit() ...bank.go:14")
	term.do("rev stepout", "main.teller() ...bank.go:21")
	term.do("print id", "\n3\n")
	term.do("next", "main.teller() ...bank.go:22")
	term.do("step-instruction") // Delve enters a call backwards only from past its return address
	term.do("rev step", "main.deposit() ...bank.go:16")

	term.do("watch -w main.balance")
	for _, before := range []string{"30", "10", "0"} {
		term.do("rewind", "watchpoint on [main.balance] main.deposit() ...bank.go:15")
		term.do("print balance", "\n"+before+"\n")
	}
	term.do("clearall")
	term.do("checkpoints", "c1 ... report")
	term.do("restart c1")
	term.do("goroutine 1")
	term.do("print balance", "\n100\n")
	term.do("continue", "has exited")
	term.exit()
}

func TestDelveRewindsFromTheEndToTheBeginning(t *testing.T) {
	b := recordedBank(t)
	term := b.openTerminal(b.Command("reprise", "dlv", "replay", filepath.Join(b.Traces, "bank-0")))
	term.do("break main.double")
	term.do("continue", "main.double()")
	term.do("continue", "balance 100 200", "has exited")
	term.do("rewind", "main.double()")
	term.do("rewind", "_rt0_amd64_linux()")
	term.do("continue", "main.double()")
	term.exit()
}

func TestControlCEndsACallThatNeverReturns(t *testing.T) {
	b := recordedBank(t)
	term := b.openTerminal(b.Command("reprise", "replay", "-d", "dlv"))
	term.do("break bank.go:40")
	term.do("continue", "bank.go:40")
	term.send("call spin()\n")
	term.readUntil("spinning")
	term.send("\x03")
	term.readUntil("(dlv) ")
	term.do("stack", "main.spin")
	term.do("restart")
	term.do("continue", "bank.go:40")
	term.exit()
}

func TestDelveOpensTheChosenProcess(t *testing.T) {
	b := newBox(t)
	testkit.Need(t, "dlv")
	b.Must("reprise", "record", "sh", "-c", bankProgram(t)+"; true")
	expectStatus(t, b.Run("reprise", "replay", "-d", "dlv", "-p", "absent"), 2, "absent")
	term := b.openTerminal(b.Command("reprise", "replay", "-d", "dlv", "-p", "bank", "-e"))
	term.do("break main.double")
	term.do("rewind", "main.double()")
	term.do("print n", "\n100\n")
	term.exit()
}

const sumTest = `package shop

import "testing"

func TestSum(t *testing.T) {
	sum := 0
	for i := range 4 {
		sum += i
	}
	t.Fatal(sum)
}
`

func TestDelveRecordsTests(t *testing.T) {
	b := newBox(t)
	testkit.Need(t, "dlv")
	b.writeModule(map[string]string{"sum_test.go": sumTest})
	b.Deadline = max(b.Deadline, buildDeadline)
	term := b.openTerminal(b.asDeveloper(b.Command("reprise", "dlv", "test", "--backend=rr")))
	term.do("break sum_test.go:10")
	term.do("continue", "sum_test.go:10")
	term.do("break sum_test.go:8")
	term.do("rewind", "sum_test.go:8")
	term.do("print i", "\n3\n")
	term.exit()
	if traces := b.develop("reprise", "ls").Stdout; traces != "" {
		t.Errorf("Delve could not delete its trace: %s", traces)
	}
}

const paranoidPath = "/proc/sys/kernel/perf_event_paranoid"

func TestDelveGetsItsArgumentsAndNoPrivilege(t *testing.T) {
	b := newBox(t)
	before, _ := os.ReadFile(paranoidPath)
	b.Write("dlv", "#!/bin/sh\necho \"$@\"; rr --version; grep CapEff /proc/self/status\n"+
		"test $(cat "+paranoidPath+" || echo 0) -le 1 && exit 7\n")
	b.Env = append(b.Env, "PATH="+b.Dir+":/usr/bin:/bin")
	r := b.Run(b.link("reprise-dlv"), "dap", "--help", "-x")
	expectStatus(t, r, 7)
	expect(t, r.Stdout, "dap --help -x\n", "rr version 5.9.0\n", "CapEff: 0000000000000000")
	if after, _ := os.ReadFile(paranoidPath); !bytes.Equal(before, after) {
		t.Errorf("%s went from %q to %q", paranoidPath, before, after)
	}
}

func TestDelveHearsOfTermination(t *testing.T) {
	b := newBox(t)
	testkit.Need(t, "dlv")
	p := b.Start(b.Command("reprise", "dlv", "dap", "--listen=127.0.0.1:0"))
	p.Await("listening at")
	check(t, p.Process.Signal(syscall.SIGKILL))
	p.Wait()
	b.CheckNoProcesses()
}

func TestMissingDelveIsExplained(t *testing.T) {
	b := newBox(t)
	b.Env = append(b.Env, "PATH="+b.Dir)
	expectStatus(t, b.Run("reprise", "dlv", "dap"), 1, "cannot find Delve", "go install")
}

func TestForbiddenNamespacesAreExplained(t *testing.T) {
	b := newBox(t)
	testkit.Need(t, "dlv")
	if level, _ := os.ReadFile(paranoidPath); len(level) == 0 || level[0] < '2' {
		t.Skip("Delve needs no namespace on this machine")
	}
	// A user with no id in its own namespace may not make another.
	r := b.Run("unshare", "--user", testkit.Reprise(t), "dlv", "dap")
	expectStatus(t, r, 1, "sysctl kernel.perf_event_paranoid=1")
}

func TestDelveIsRefusedFor32BitPrograms(t *testing.T) {
	b := newBox(t)
	b.Must("reprise", "record", testkit.Compile32(t, "testdata/bank.go"))
	if r := b.Run("reprise", "replay", "-d", "dlv"); r.Status != 2 || !strings.Contains(r.Stderr, "is a 32-bit program") {
		t.Error(r)
	}
}
