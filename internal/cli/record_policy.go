package cli

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

// policyOptions are the flags of record that help to catch a rare failure.
type policyOptions struct {
	keep      string
	killAfter time.Duration
	portable  bool
}

func (o *recordOptions) addPolicyFlags(cmd *cobra.Command) {
	f := cmd.Flags()
	f.Bool("help", false, "help for record") // -h is taken, as in rr
	f.BoolVarP(&o.Chaos, "chaos", "h", false, "schedule threads and processes so as to provoke concurrency bugs")
	f.Uint64Var(&o.Seed, "seed", 0, "draw the choices of --chaos from this `number` (default: random)")
	f.BoolVar(&o.policy.portable, "portable", false, "show the program only x86-64-v3, so that the trace replays on other processors")
	f.StringVar(&o.policy.keep, "keep", "all", "which traces to keep: `all`, or failed")
	f.Var(timeLimit(&o.policy.killAfter), "kill-after", "kill the program after this `long`, such as 90s")
}

func (o *recordOptions) checkPolicy(cmd *cobra.Command) error {
	switch seeded := cmd.Flags().Changed("seed"); {
	case o.policy.keep != "all" && o.policy.keep != "failed":
		return fmt.Errorf("--keep takes all or failed, not %q", o.policy.keep)
	case seeded && !o.Chaos:
		return errors.New("--seed needs --chaos")
	case o.Chaos && !seeded:
		o.Seed = uint64(rand.Uint32())
	}
	return nil
}

// processor describes the CPU as the program is to see it.
func (o *policyOptions) processor(stderr io.Writer) trace.CPU {
	c := cpu.Describe()
	if !o.portable {
		return c
	}
	if lacking := cpu.BelowLevelThree(&c); len(lacking) > 0 {
		notify(stderr, "this processor is below x86-64-v3, so the program does without %s", strings.Join(lacking, ", "))
	}
	return cpu.Portable(c)
}
