package cli

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/frontend/delve"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/trace"
)

func newDlvCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "dlv [ARGUMENT...]",
		Short: "Run Delve with reprise as its rr backend",
		Long: `Run Delve with reprise as its rr backend, as in "reprise dlv test --backend=rr" or
"reprise dlv dap". Every argument goes to Delve, and reprise exits as Delve did.`,
		DisableFlagParsing:    true,
		DisableFlagsInUseLine: true,
		RunE:                  func(_ *cobra.Command, args []string) error { return runDelve("dlv", args, os.Environ()) },
	}
}

func newMaskCommand() *cobra.Command {
	return &cobra.Command{
		Use:                delve.MaskCommand,
		Hidden:             true,
		DisableFlagParsing: true,
		Args:               cobra.MinimumNArgs(2),
		RunE:               func(_ *cobra.Command, args []string) error { return delve.Mask(args[0], args[1:]) },
	}
}

func runDelve(name string, args, env []string) error {
	path, err := delve.Find(name)
	if err != nil {
		return err
	}
	return debuggerStatus(delve.Run(append([]string{path}, args...), env))
}

// debuggerStatus turns the way that a debugger ended into our own exit status.
func debuggerStatus(err error) error {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exitError{status: linux.ShellStatus(exit.Sys().(syscall.WaitStatus))}
	}
	return err
}

// debugInDelve has Delve start a second reprise, under the name rr, and hands that our flags.
func (o *replayOptions) debugInDelve(cmd *cobra.Command, t *trace.Trace, afterDash []string) error {
	if o.interpreter != "" || o.fullName || len(o.scripts) > 1 {
		return exitError{statusBadChoice, errors.New("with Delve, -i and --fullname cannot be used, and -x only once")}
	}
	// Delve would report a bad choice as "EOF".
	choice, err := session.Choose(t, o.Target)
	if err != nil {
		return err
	}
	if p := choice.Program; p != nil && p.Arch == linux.I386 {
		return exitError{statusBadChoice, fmt.Errorf("%s is a 32-bit program, which Delve cannot debug in a replay; use GDB", p.Exe)}
	} else if p != nil && isStrippedGo(t, p) {
		notify(cmd.ErrOrStderr(), "%s has no debug information, which Delve needs; %s", p.Exe, source.GoRemedy)
	}
	const flagsVariable = "DELVE_RR_REPLAY_FLAGS"
	flags, quote := os.Getenv(flagsVariable), strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace
	for _, name := range []string{"onprocess", "onfork", "goto", "goto-exit", "no-redirect-output", "mark-stdio"} {
		if f := cmd.Flags().Lookup(name); f.Changed {
			flags += fmt.Sprintf(" '--%s=%s'", name, quote(f.Value.String()))
		}
	}
	args := []string{"replay", t.Dir}
	for _, script := range o.scripts {
		args = append(args, "--init", script)
	}
	return runDelve(o.debugger, slices.Concat(args, o.options, afterDash), append(os.Environ(), flagsVariable+"="+flags))
}

func isStrippedGo(t *trace.Trace, program *trace.Space) bool {
	library := source.NewLibrary(t)
	defer library.Close()
	f := library.File(program.File, program.Exe)
	return f.IsGo() && f.Debug() == f.ELF && !f.HasSection(".debug_info") && !f.HasSection(".zdebug_info")
}
