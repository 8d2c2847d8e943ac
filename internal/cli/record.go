package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/cli/launch"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record"
	"github.com/reprise-dev/reprise/internal/record/attach"
	"github.com/reprise-dev/reprise/internal/record/parallel"
	"github.com/reprise-dev/reprise/internal/record/processor"
	"github.com/reprise-dev/reprise/internal/signals"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/store"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

const (
	statusCannotStart = 69 // EX_UNAVAILABLE in <sysexits.h>
	statusRecorder    = 70 // EX_SOFTWARE
)

var parallelModes = map[string]parallel.Mode{"auto": parallel.Auto, "on": parallel.On, "off": parallel.Off}

type recordOptions struct {
	record.Options
	launch              launchOptions
	window              windowOptions
	dir, keep, parallel string
	killAfter           time.Duration
	portable            bool
	lowAddresses        bool
	noFaulting          bool
	printStats          bool
	tied                bool
}

func newRecordCommand() *cobra.Command {
	var o recordOptions
	cmd := &cobra.Command{
		Use:   "record [flags] PROGRAM [ARGUMENT...]",
		Short: "Run a program and record it",
		Long: "Run a program and record it, with all its threads and children. The program keeps\n" +
			"its terminal, descriptors and environment, and reprise exits as it did.",
		DisableFlagsInUseLine: true,
		RunE:                  o.run,
	}
	f := cmd.Flags()
	f.SetInterspersed(false)
	f.StringVarP(&o.dir, "output-trace-dir", "o", "", "write the trace to this new `folder`")
	f.BoolVarP(&o.Wait, "wait", "w", false, "wait for every process, not only the first")
	f.BoolVarP(&o.NoAgent, "no-syscall-buffer", "n", false, "stop at every system call (slow)")
	f.BoolVar(&o.Checksum, "checksum", false, "hash memory at each event, so that replay finds the first wrong byte (slow)")
	f.BoolVar(&o.NoHandoff, "no-handoff", false, "stop for every switch of threads, instead of switching inside the process")
	f.BoolVar(&o.Untracked, "no-userfaultfd", false, "find written pages as on a machine without userfaultfd")
	f.BoolVar(&o.NoCounters, "no-counters", false, "name every preemption by the program's state, instead of counting in its loops")
	f.StringVar(&o.parallel, "parallel", "off", "run a process's threads on several cores: `auto` while that pays, on, or off")
	f.BoolVar(&o.NoAsyncIO, "no-async-io", false, "show the program a kernel without io_uring and AIO")
	f.BoolVar(&o.noFaulting, "disable-cpuid-faulting", false, "record as on a machine that cannot trap cpuid")
	f.IntVar(&o.Cores, "num-cores", 0, "tell the program that the machine has this `many` cores")
	f.BoolVar(&o.printStats, "stats", false, "say afterwards what cost stops")
	f.Bool("help", false, "help for record") // -h is taken, as in rr
	f.BoolVarP(&o.Chaos, "chaos", "h", false, "schedule threads and processes so as to provoke concurrency bugs")
	f.Uint64Var(&o.Seed, "seed", 0, "draw the choices of --chaos from this `number` (default: random)")
	f.Func("plan", "follow this plan of hunt's, in JSON", func(text string) error { return json.Unmarshal([]byte(text), &o.Plan) })
	f.Lookup("plan").Hidden = true
	f.BoolVar(&o.lowAddresses, "low-addresses", false, "put reprise's own code below 4 MB, for a child program whose static arrays reach past 1.75 GB")
	f.BoolVar(&o.portable, "portable", false, "show the program only x86-64-v3, so that the trace replays on other processors")
	f.StringVar(&o.keep, "keep", "all", "which traces to keep: `all`, or failed")
	f.Var(timeLimit(&o.killAfter), "kill-after", "kill the program after this `long`, such as 90s")
	f.BoolVar(&o.tied, "tied", false, "with --last or --max-size, have the program end if reprise does, which makes traced calls cheaper")
	o.launch.addFlags(cmd)
	o.addWindowFlags(cmd)
	return cmd
}

func (o *recordOptions) check(cmd *cobra.Command, args []string) error {
	mode, known := parallelModes[o.parallel]
	o.Parallel = mode
	switch seeded := cmd.Flags().Changed("seed"); {
	case len(args) == 0 && cmd.Flags().Changed("print-trace-dir"):
		return fmt.Errorf(`name a program to record, or use "reprise attach %d" for a running process`, o.launch.pathFd)
	case len(args) == 0:
		return errors.New("name a program to record")
	case cmd.Flags().Changed("num-cores") && (o.Cores < 1 || o.Cores > processor.MostCores):
		return fmt.Errorf("--num-cores must be from 1 to %d", processor.MostCores)
	case o.keep != "all" && o.keep != "failed":
		return fmt.Errorf("--keep takes all or failed, not %q", o.keep)
	case !known:
		return fmt.Errorf("--parallel takes auto, on or off, not %q", o.parallel)
	case seeded && !o.Chaos:
		return errors.New("--seed needs --chaos")
	case o.Chaos && !seeded:
		o.Seed = uint64(rand.Uint32())
	}
	return o.checkWindow(cmd)
}

func (o *recordOptions) run(cmd *cobra.Command, args []string) (err error) {
	if err := o.check(cmd, args); err != nil {
		return usageError(cmd, err)
	}
	stderr := cmd.ErrOrStderr()
	o.Path, err = launch.Find(args[0])
	if err != nil {
		return cannotStart(args[0], err)
	}
	o.Env, err = o.launch.prepare(cmd, o.Path, args)
	if err != nil {
		return err
	}
	o.Argv, o.CPU = args, o.processor(stderr)
	o.CPU.CPUIDFaulting = o.CPU.CPUIDFaulting && !o.noFaulting
	o.Warn = func(message string) { notify(stderr, "%s", message) }
	o.Started = signals.ForwardToProgram(calledAsRR(cmd), o.killAfter)
	out, err := o.createTrace()
	if err != nil {
		return err
	}
	o.Started = o.launch.announcing(out.Dir(), o.Started, o.Warn)
	var program int
	started := o.Started
	o.Started = func(pid int) { program = pid; started(pid) }
	stopSaves, detaching := o.openWindow(out, stderr), o.offerDetach(out, o.canOutlive())
	result, err := record.Run(o.Options, out.Writer)
	stopSaves()
	if len(result.Left) > 0 || program != 0 && o.Detach != nil && !result.Ended {
		detaching.finish(out, &result, err)
		return awaitProgram(program, &result)
	}
	detaching.close()
	if failure, ok := errors.AsType[record.StartError](err); ok {
		out.Discard()
		return cannotStart(args[0], failure.Err)
	}
	if out.Removed() && err == nil {
		notify(stderr, "%v", trace.ErrRemoved)
		_ = out.Abort() // nothing can read it
	} else if err != nil {
		_ = out.Abort() // err says more
	} else if o.keep == "failed" && result.Status == 0 && !result.Unsaved {
		out.Discard()
	} else if o.Window != nil {
		o.closeWindow(out, &result, stderr)
	} else {
		err = out.Close()
	}
	if err != nil {
		return recordingFailed(out, err)
	}
	if o.printStats {
		printStats(stderr, &result.Stats)
	}
	return endAs(result.Status)
}

func endAs(status unix.WaitStatus) error {
	if status.Signaled() {
		signals.Die(status.Signal())
	}
	return exitError{status: linux.ShellStatus(syscall.WaitStatus(status))}
}

// canOutlive reports whether the program is to run on if a flight recorder dies. Some options need the recorder for good.
func (o *recordOptions) canOutlive() bool {
	return o.Window != nil && !o.tied && !o.Chaos && o.Cores == 0 && o.Parallel == parallel.Off && tracee.CanDispatch() && !attach.UsesVsyscall(o.Path)
}

// awaitProgram stands in for a program that is no longer recorded, until that ends.
func awaitProgram(pid int, result *record.Result) error {
	for !result.Ended {
		_, err := unix.Wait4(pid, &result.Status, 0, nil)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return exitError{statusRecorder, fmt.Errorf("cannot wait for the program: %w", err)}
		}
		result.Ended = err == nil
	}
	return endAs(result.Status)
}

func recordingFailed(out *store.Recording, cause error) error {
	if out.Removed() {
		cause = trace.ErrRemoved
	}
	return exitError{statusRecorder, fmt.Errorf("recording stopped, and the program was ended: %w; %s", cause, out.Outcome())}
}

// processor describes the CPU as the program is to see it.
func (o *recordOptions) processor(stderr io.Writer) trace.CPU {
	c := cpu.Describe()
	if !o.portable {
		return c
	}
	if lacking := cpu.BelowLevelThree(&c); len(lacking) > 0 {
		notify(stderr, "this processor is below x86-64-v3, so the program does without %s", strings.Join(lacking, ", "))
	}
	return cpu.Portable(c)
}

func (o *recordOptions) createTrace() (*store.Recording, error) {
	dir, _ := os.Getwd()
	if o.Attach != nil {
		dir, o.lowAddresses = o.Attach.Dir, o.Attach.Base == agent.LowBase
	}
	header := trace.Header{Version: version(), Argv: o.Argv, Dir: dir, Started: time.Now().UnixNano(),
		CPU: o.CPU, Agent: agent.Code, Checksum: o.Checksum, Chaos: o.Chaos, Seed: o.Seed, Confined: tracee.Confined(), Window: o.Window != nil,
		Attached: o.Attach != nil}
	if o.lowAddresses || agent.Collides(o.Path) {
		if err := agent.Place(agent.LowBase); err != nil {
			return nil, err
		}
		header.Agent, header.AgentBase = agent.Code, agent.Base
	}
	if o.dir != "" {
		return store.Create(o.dir, header)
	}
	return store.CreateIn(o.Argv[0], header)
}

func cannotStart(name string, err error) error {
	return exitError{statusCannotStart, fmt.Errorf("cannot record %s: %w", name, launch.Explain(name, err))}
}

func printStats(w io.Writer, s *record.Stats) {
	status, _ := os.ReadFile("/proc/self/status")
	var peakKB int
	_, _ = fmt.Sscan(tracee.Field(status, "VmHWM"), &peakKB)
	notify(w, "%d stops, %d calls recorded with no stop, %d signals, %d moments, %d snapshots, %d MB of memory",
		s.Stops, s.AgentCalls, s.Signals, s.Moments, s.Snapshots, peakKB>>10)
	if s.Switches > 0 {
		notify(w, "%9d thread switches with no stop", s.Switches)
	}
	if s.Counters > 0 {
		notify(w, "%9d counters planted", s.Counters)
	}
	if p := &s.Parallel; p.Phases > 0 {
		notify(w, "%9d ms in parallel, in %d phases, with %d page faults and %d moments", p.Ahead.Milliseconds(), p.Phases, p.Faults, p.Moments)
		for _, fight := range p.Fights(5) {
			notify(w, "%9d fights over the page of %s", fight.Count, source.DescribeAddress(fight.Exe, fight.Text, fight.Addr))
		}
	}
	for _, call := range s.Busiest(12) {
		notify(w, "%9d traced %s", call.Count, call.Name)
	}
}
