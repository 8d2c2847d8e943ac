package hunt

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
)

// tailSize is how much of a run's output is kept to show.
const tailSize = 4 << 10

// collision matches what programs say when they meet another copy of themselves.
var collision = regexp.MustCompile(`(?i)address already in use|EADDRINUSE|text file busy|file exists|database is locked`)

// Run is one recording.
type Run struct {
	Index int
	Seed  uint64
	Took  time.Duration
	// Failure says how it failed, or is empty.
	Failure string
	Trace   string
	Output  string // the last of it
	// Collided is set if the failure may be the fault of runs that went on beside it.
	Collided bool

	dir string
}

func (o *Options) environment(run *Run) []string {
	env := append(os.Environ(), "REPRISE_HUNT_RUN="+strconv.Itoa(run.Index))
	if len(o.Argv) > 1 && filepath.Base(o.Argv[0]) == "go" && o.Argv[1] == "test" { // a cached pass runs nothing
		env = append(env, "GOFLAGS="+strings.TrimSpace(os.Getenv("GOFLAGS")+" -count=1"))
	}
	return env
}

func (o *Options) run(ctx context.Context, index int) (*Run, error) {
	run := &Run{Index: index, Seed: o.Seed + uint64(index*o.Shards+o.Shard), dir: filepath.Join(o.Work, strconv.Itoa(index))}
	run.Trace = filepath.Join(run.dir, "trace")
	if err := os.Mkdir(run.dir, 0o700); err != nil {
		return run, err
	}
	// Socket paths are short, so this one is not under Work.
	tmp, err := os.MkdirTemp("", "hunt")
	if err != nil {
		return run, err
	}
	defer os.RemoveAll(tmp) //nolint:errcheck // temporary
	output, err := os.Create(filepath.Join(run.dir, "output"))
	if err != nil {
		return run, err
	}
	defer output.Close() //nolint:errcheck // only read by us

	cmd := exec.CommandContext(ctx, o.Recorder, append([]string{"record", "--chaos", "--seed", strconv.FormatUint(run.Seed, 10),
		"--kill-after", o.Timeout.String(), "--env", "TMPDIR=" + tmp, "-o", run.Trace, "--"}, o.Argv...)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = o.environment(run), output, output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	began := time.Now()
	if err := cmd.Run(); err != nil && cmd.ProcessState == nil {
		return run, err
	}
	run.Took, run.Output = time.Since(began), tail(output)
	return run, o.judge(run, output)
}

// judge goes by the trace, since the recorder's own statuses are ones that a program can have too.
func (o *Options) judge(run *Run, output *os.File) error {
	t, err := trace.Open(run.Trace)
	if err == nil {
		defer t.Close()
	}
	if err != nil || !t.Complete || len(t.Processes) == 0 {
		lines := strings.Split(strings.TrimSpace(run.Output), "\n")
		if last, ours := strings.CutPrefix(lines[len(lines)-1], "reprise: "); ours {
			return errors.New(last)
		}
		return fmt.Errorf("the recorder of run %d was killed", run.Index)
	}
	switch status := syscall.WaitStatus(t.Processes[0].Status); {
	case o.Timeout > 0 && run.Took >= o.Timeout && status.Signal() == syscall.SIGKILL:
		run.Failure = fmt.Sprintf("timed out after %v", o.Timeout)
	case status.Signaled():
		run.Failure = "was killed by " + linux.SignalName(int(status.Signal()))
	case status.ExitStatus() != 0:
		run.Failure = fmt.Sprintf("exited with status %d", status.ExitStatus())
	case o.FailOn != nil && o.FailOn.MatchReader(bufio.NewReader(io.NewSectionReader(output, 0, 1<<62))):
		run.Failure = fmt.Sprintf("printed a match for %s", o.FailOn)
	}
	run.Collided = run.Failure != "" && o.Jobs > 1 && collision.MatchString(run.Output)
	return nil
}

func tail(f *os.File) string {
	size, _ := f.Seek(0, io.SeekEnd)
	text := make([]byte, min(size, tailSize))
	n, _ := f.ReadAt(text, size-int64(len(text)))
	return string(text[:n])
}
