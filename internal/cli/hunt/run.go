package hunt

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/pattern"
	"github.com/reprise-dev/reprise/internal/record/processor"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/trace"
)

// needsNewerCPU matches what glibc and Go say when a program is built for more than it is shown.
var needsNewerCPU = pattern.Lazy(`CPU ISA level is lower than required|only be run on AMD64 processors with v4`)

// collision matches what programs say when they meet another copy of themselves.
var collision = pattern.Lazy(`(?i)address already in use|EADDRINUSE|text file busy|file exists|database is locked`)

// Run is one recording.
type Run struct {
	Index int
	Seed  uint64
	Took  time.Duration
	// Failure says how it failed, or is empty.
	Failure string
	Trace   string
	Output  string // the last 4 KB of it
	// Collided is set if the failure may be the fault of runs that went on beside it.
	Collided bool
	// Warnings say why the trace may not replay on other processors.
	Warnings []string
	// Forced counts the times that chaos took the turn from a thread.
	Forced int

	dir      string
	command  *command
	schedule schedule
	notes    []trace.Chaos
	race     string // describes a data race that was witnessed, if that was looked for
}

// Program is the command that was recorded, and the folder that it ran in if that is not the hunt's.
func (r *Run) Program() (argv []string, dir string) { return r.command.Argv, r.command.Dir }

func (h *hunter) arguments(run *Run, tmp string) []string {
	plan, _ := json.Marshal(run.schedule.Plan) // it is plain data
	args := []string{"record", "--chaos", "--seed", strconv.FormatUint(run.Seed, 10), "--plan", string(plan),
		"--portable=" + strconv.FormatBool(h.Portable), "--kill-after", h.Timeout.String(), "--env", "TMPDIR=" + tmp, "-o", run.Trace}
	if cores := strconv.Itoa(run.schedule.cores); run.schedule.cores > 0 {
		args = append(args, "--num-cores", cores)
		if os.Getenv("GOMAXPROCS") == "" { // or a container's limit on processor time would cap it
			args = append(args, "--env", "GOMAXPROCS="+cores)
		}
	}
	return slices.Concat(args, []string{"--"}, run.command.Argv)
}

func (h *hunter) record(ctx context.Context, run *Run) error {
	run.dir = filepath.Join(h.work, strconv.Itoa(run.Index))
	run.Trace = filepath.Join(run.dir, "trace")
	if err := os.Mkdir(run.dir, 0o700); err != nil {
		return err
	}
	// A socket's path has a low limit on its length, so TMPDIR is not under work.
	tmp, err := os.MkdirTemp("", "hunt")
	if err != nil {
		return err
	}
	defer os.RemoveAll(tmp) //nolint:errcheck // temporary
	output, err := os.Create(filepath.Join(run.dir, "output"))
	if err != nil {
		return err
	}
	defer output.Close() //nolint:errcheck // only read by us

	cmd := exec.CommandContext(ctx, h.recorder, h.arguments(run, tmp)...)
	cmd.Env = append(slices.Clip(run.command.Env), "REPRISE_HUNT_RUN="+strconv.Itoa(run.Index))
	cmd.Dir, cmd.Stdout, cmd.Stderr = run.command.Dir, output, output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: h.sessions, Setpgid: !h.sessions, Pdeathsig: syscall.SIGKILL}
	began := time.Now()
	ended, err := session.Start(cmd)
	if err != nil {
		return err
	}
	if h.Timeout > 0 {
		defer time.AfterFunc(h.Timeout, func() { keepContinuing(cmd.Process) }).Stop()
	}
	<-ended // the trace says how
	run.Took = time.Since(began)
	return h.judge(ctx, run, h.read(run, output))
}

// read fills in what a run printed, and reports whether that matches FailOn.
func (o *Options) read(run *Run, output *os.File) (matched bool) {
	var last tail
	printed, warnings := splitOutput(output)
	printed = io.TeeReader(printed, &last)
	matched = o.FailOn != nil && o.FailOn.MatchReader(bufio.NewReader(printed))
	_, _ = io.Copy(io.Discard, printed)
	run.Output, run.Warnings = string(last), warnings
	return matched
}

// judge sets run.Failure. It reads the status from the trace, since the recorder's own exit codes could also be the program's.
func (h *hunter) judge(ctx context.Context, run *Run, matched bool) error {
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
	case h.Timeout > 0 && run.Took >= h.Timeout && status.Signal() == syscall.SIGKILL:
		run.Failure = fmt.Sprintf("timed out after %v", h.Timeout)
	case status != 0:
		run.Failure = linux.FormatStatus(int32(status), linux.WasKilledBy)
	case matched:
		run.Failure = fmt.Sprintf("printed a match for %s", h.FailOn)
	}
	if err := h.readNotes(ctx, run, t); err != nil {
		return err
	}
	if run.Failure != "" && h.Portable && needsNewerCPU().MatchString(run.Output) {
		return errors.New("the program is built for more than x86-64-v3, which is all that hunt shows it; use --portable=false")
	}
	run.Collided = run.Failure != "" && h.Jobs > 1 && collision().MatchString(run.Output)
	return nil
}

// keepContinuing continues a recorder that has stopped along with its program, so that it can end a run whose time is up.
func keepContinuing(recorder *os.Process) {
	for recorder.Signal(syscall.SIGCONT) == nil {
		time.Sleep(time.Second)
	}
}

// tailSize is how much of a run's output is kept to show.
const tailSize = 4 << 10

// splitOutput divides what a recorder printed into the program's output, and its own warnings that the trace may not be portable.
func splitOutput(f *os.File) (program io.Reader, warnings []string) {
	const prefix, endless = "reprise: ", 1 << 62
	var parts []io.Reader
	var start, end int64
	for lines := bufio.NewReaderSize(io.NewSectionReader(f, 0, endless), 64<<10); ; {
		line, _ := lines.ReadSlice('\n') // or a piece of a long one
		if len(line) == 0 {
			return io.MultiReader(append(parts, io.NewSectionReader(f, start, end-start))...), warnings
		}
		if at := bytes.Index(line, []byte(prefix+processor.Unportable)); at >= 0 {
			warnings = append(warnings, string(bytes.TrimSpace(line[at+len(prefix):])))
			parts, start = append(parts, io.NewSectionReader(f, start, end+int64(at)-start)), end+int64(len(line))
		}
		end += int64(len(line))
	}
}

// tail keeps the last of what is written to it.
type tail []byte

func (t *tail) Write(b []byte) (int, error) {
	*t = append(*t, b...)
	*t = (*t)[max(0, len(*t)-tailSize):]
	return len(b), nil
}

// uncachedGoFlags returns a value of GOFLAGS under which go test, however it
// is started, runs the tests again. The user's own flags come later, and win.
func uncachedGoFlags() string {
	flags := os.Getenv("GOFLAGS")
	if flags == "" { // the variable would hide what "go env -w" has saved
		config, _ := os.UserConfigDir()
		saved, _ := os.ReadFile(cmp.Or(os.Getenv("GOENV"), filepath.Join(config, "go", "env")))
		for line := range strings.Lines(string(saved)) {
			if value, ok := strings.CutPrefix(line, "GOFLAGS="); ok {
				flags = value
			}
		}
	}
	return strings.TrimSpace("-count=1 " + flags)
}

// leaveTerminal keeps runs from opening our terminal, and reports whether each needs a session of its own for that.
// A session is the last resort: with the kernel's autogroup scheduling, a new session escapes nice.
func leaveTerminal() (needsSession bool) {
	tty, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(tty) //nolint:errcheck // read-only
	// After TIOCNOTTY, Ctrl-C still reaches our process group. A session leader cannot use it, since the session would get SIGHUP.
	session, _ := unix.Getsid(0)
	return session == os.Getpid() || unix.IoctlSetInt(tty, unix.TIOCNOTTY, 0) != nil
}
