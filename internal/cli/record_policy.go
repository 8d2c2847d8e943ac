package cli

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
)

// policyOptions are the flags of record that serve the search for a rare failure.
type policyOptions struct {
	keep      string
	killAfter time.Duration
}

func (o *recordOptions) addPolicyFlags(cmd *cobra.Command) {
	f := cmd.Flags()
	f.Bool("help", false, "help for record") // -h is taken, as in rr
	f.BoolVarP(&o.Chaos, "chaos", "h", false, "schedule threads and processes so as to provoke concurrency bugs")
	f.Uint64Var(&o.Seed, "seed", 0, "draw the choices of --chaos from this `number` (default: random)")
	f.StringVar(&o.policy.keep, "keep", "all", "which traces to keep: `all`, or failed")
	f.DurationVar(&o.policy.killAfter, "kill-after", 0, "kill the program after this `long`, such as 90s")
}

func (o *recordOptions) checkPolicy(cmd *cobra.Command) error {
	switch seeded := cmd.Flags().Changed("seed"); {
	case o.policy.keep != "all" && o.policy.keep != "failed":
		return fmt.Errorf("--keep takes all or failed, not %q", o.policy.keep)
	case o.policy.killAfter < 0:
		return errors.New("--kill-after cannot be negative")
	case seeded && !o.Chaos:
		return errors.New("--seed needs --chaos")
	case o.Chaos && !seeded:
		o.Seed = uint64(rand.Uint32())
	}
	return nil
}

// limiting extends started to kill the program when its time is up.
func (o *policyOptions) limiting(started func(pid int)) func(pid int) {
	if o.killAfter == 0 {
		return started
	}
	return func(pid int) {
		started(pid)
		if program, err := unix.PidfdOpen(pid, 0); err == nil {
			time.AfterFunc(o.killAfter, func() { _ = unix.PidfdSendSignal(program, unix.SIGKILL, nil, 0) })
		}
	}
}
