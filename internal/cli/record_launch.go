package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/cli/launch"
)

// launchOptions are the flags of record that scripts and Delve use.
type launchOptions struct {
	pathFd    int
	variables []string
	nested    string
}

func (o *launchOptions) addFlags(cmd *cobra.Command) {
	f := cmd.Flags()
	f.IntVarP(&o.pathFd, "print-trace-dir", "p", -1, "write the trace's path to descriptor `FD` when the program starts")
	f.Lookup("print-trace-dir").DefValue = "0" // keeps -1 out of the help
	f.StringArrayVarP(&o.variables, "env", "v", nil, "set `NAME=VALUE` in the program's environment")
	f.StringVar(&o.nested, "nested", "error", "inside a recording, fail (`MODE` error) or just run the program (ignore)")
}

// prepare checks the flags and returns the program's environment. Inside a recording, it may exec the program.
func (o *launchOptions) prepare(cmd *cobra.Command, path string, argv []string) ([]string, error) {
	settings := o.variables
	if calledAsRR(cmd) {
		settings = append([]string{"RUNNING_UNDER_RR=1"}, settings...)
	}
	env, err := launch.Environment(settings)
	if err != nil {
		return nil, usageError(cmd, err)
	}
	if !slices.Contains([]string{"error", "ignore", "detach", "release"}, o.nested) {
		return nil, usageError(cmd, fmt.Errorf("--nested has no mode %q", o.nested))
	}
	if cmd.Flags().Changed("print-trace-dir") && !launch.TakeDescriptor(o.pathFd) {
		return nil, fmt.Errorf("--print-trace-dir: descriptor %d is not open for writing", o.pathFd)
	}
	switch {
	case !agent.Present():
		return env, nil
	case o.nested == "ignore":
		return nil, cannotStart(argv[0], unix.Exec(path, argv, env))
	case o.nested == "error":
		return nil, errors.New("this is already being recorded; --nested=ignore runs the program as part of that recording")
	}
	return nil, fmt.Errorf("--nested=%s is not supported: a process cannot leave a recording; use --nested=ignore", o.nested)
}

// announcing extends started to print the trace's path, so that none is printed for a program that never ran.
func (o *launchOptions) announcing(dir string, started func(pid int), warn func(string)) func(pid int) {
	if o.pathFd < 0 {
		return started
	}
	return func(pid int) {
		started(pid)
		if _, err := unix.Write(o.pathFd, []byte(dir+"\n")); err != nil {
			warn(fmt.Sprintf("cannot write the trace's path to descriptor %d: %v", o.pathFd, err))
		}
	}
}
