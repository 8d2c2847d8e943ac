package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
)

// launchOptions are the flags of record by which scripts and Delve steer it.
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

// prepare checks the flags and returns the program's environment. Inside a recording, it may become the program.
func (o *launchOptions) prepare(cmd *cobra.Command, path string, argv []string) ([]string, error) {
	env, err := o.environment(cmd)
	if err != nil {
		return nil, usageError(cmd, err)
	}
	if !slices.Contains([]string{"error", "ignore", "detach", "release"}, o.nested) {
		return nil, usageError(cmd, fmt.Errorf("--nested has no mode %q", o.nested))
	}
	if cmd.Flags().Changed("print-trace-dir") {
		if mode, err := unix.FcntlInt(uintptr(o.pathFd), unix.F_GETFL, 0); err != nil || mode&unix.O_ACCMODE == unix.O_RDONLY || !inherited(o.pathFd) {
			return nil, fmt.Errorf("--print-trace-dir: descriptor %d is not open for writing", o.pathFd)
		}
		if o.pathFd > unix.Stderr {
			unix.CloseOnExec(o.pathFd) // its reader waits for every copy to close
		}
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

// inherited tells our caller's descriptors from those of Go's runtime, which all close on exec.
func inherited(fd int) bool {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	return err == nil && flags&unix.FD_CLOEXEC == 0
}

func (o *launchOptions) environment(cmd *cobra.Command) ([]string, error) {
	env, settings := os.Environ(), o.variables
	if calledAsRR(cmd) {
		settings = append([]string{"RUNNING_UNDER_RR=1"}, settings...)
	}
	for _, setting := range settings {
		name, _, ok := strings.Cut(setting, "=")
		if !ok || name == "" {
			return nil, fmt.Errorf("--env takes NAME=VALUE, not %q", setting)
		}
		env = append(slices.DeleteFunc(env, func(old string) bool { return strings.HasPrefix(old, name+"=") }), setting)
	}
	return env, nil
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
