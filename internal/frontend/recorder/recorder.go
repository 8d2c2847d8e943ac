// Package recorder records for a server. It runs reprise as a child, since a
// recorder takes over its process's signals and standard streams.
package recorder

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/reprise-dev/reprise/internal/session"
)

// grace is how long a program has between SIGTERM and its recorder's death.
const grace = 3 * time.Second

// Command is what to record.
type Command struct {
	Argv []string
	Dir  string
	// Env is added to our own environment.
	Env map[string]string
	// Input is the whole of its standard input.
	Input string
	// Timeout, unless it is 0, kills a run.
	Timeout time.Duration
}

// Tail keeps the end of what is written to it, by any goroutines.
type Tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *Tail) Write(data []byte) (int, error) {
	const kept = 2 << 10
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, data...)
	t.text = t.text[max(0, len(t.text)-kept):]
	return len(data), nil
}

func (t *Tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.text)
}

// complaint returns reprise's last message as an error.
func (t *Tail) complaint(otherwise error) error {
	text := t.String()
	if i := strings.LastIndex(text, "reprise: "); i >= 0 {
		return errors.New(strings.TrimSpace(text[i+len("reprise: "):]))
	}
	return fmt.Errorf("the recorder ended early: %w", cmp.Or(otherwise, io.ErrUnexpectedEOF))
}

func (c *Command) prepare(ctx context.Context, args ...string) (*exec.Cmd, error) {
	if len(c.Argv) == 0 || c.Argv[0] == "" {
		return nil, errors.New("name a program to record")
	}
	if info, err := os.Stat(cmp.Or(c.Dir, ".")); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("the working directory %s is not a folder", c.Dir)
	}
	cmd := exec.CommandContext(ctx, "/proc/self/exe", append(append(args, "--"), c.Argv...)...)
	cmd.Args[0], cmd.Dir, cmd.Env = "reprise", c.Dir, os.Environ()
	for name, value := range c.Env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	if c.Input != "" {
		cmd.Stdin = strings.NewReader(c.Input)
	}
	// In a session of its own, the program cannot reach the terminal that the client may be using.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, grace
	return cmd, nil
}

// Record returns the trace's folder. If ctx ends, the program is ended, and what it has done is kept.
func (c *Command) Record(ctx context.Context, stdout, stderr io.Writer) (string, error) {
	cmd, err := c.prepare(ctx, "record", "--print-trace-dir=3", "--kill-after", c.Timeout.String())
	if err != nil {
		return "", err
	}
	ours, theirs, err := os.Pipe()
	if err != nil {
		return "", err
	}
	defer ours.Close() //nolint:errcheck // only read
	var last Tail
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = stdout, io.MultiWriter(stderr, &last), []*os.File{theirs}
	ended, err := session.Start(cmd)
	if err := errors.Join(err, theirs.Close()); err != nil {
		return "", err
	}
	dir, _ := bufio.NewReader(ours).ReadString('\n') // It is empty if the program never started.
	if err := <-ended; dir == "" {
		return "", last.complaint(err)
	}
	return strings.TrimSuffix(dir, "\n"), nil
}

// Catch is the result of a hunt, as "hunt --json" gives it.
type Catch struct {
	Type    string
	Runs    int
	Caught  bool
	Trace   string
	Failure string
	Output  string
	Tried   struct{ Sites, Held int }
}

// Hunt records under chaos until a run fails. finished is called after each run.
func (c *Command) Hunt(ctx context.Context, runs int, failOn string, failOnRace bool, finished func()) (catch Catch, err error) {
	if c.Input != "" {
		return catch, errors.New("a hunt gives its runs no input; have a shell read it from a file")
	}
	cmd, err := c.prepare(ctx, "hunt", "--json", "--runs", strconv.Itoa(runs), "--timeout", c.Timeout.String(), "--fail-on", failOn,
		"--fail-on-race="+strconv.FormatBool(failOnRace))
	if err != nil {
		return catch, err
	}
	var last Tail
	results, theirs := io.Pipe()
	cmd.Stdout, cmd.Stderr = theirs, &last
	ended, err := session.Start(cmd)
	if err != nil {
		return catch, err
	}
	go func() { theirs.CloseWithError(<-ended) }()
	for lines := json.NewDecoder(results); err == nil; {
		if err = lines.Decode(&catch); err == nil && catch.Type == "run" {
			finished()
		}
	}
	if catch.Type != "result" {
		return catch, cmp.Or(ctx.Err(), last.complaint(err))
	}
	return catch, nil
}
