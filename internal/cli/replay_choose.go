package cli

import (
	"fmt"
	"io"

	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/culprit"
)

// choose finds the process to replay, and says which it is if the user may have meant another.
func choose(stderr io.Writer, t *trace.Trace, target session.Target) (session.Choice, error) {
	const maxOthers = 5
	c, err := session.Choose(t, target)
	if err != nil || !c.Guessed {
		return c, err
	}
	describe := func(p *trace.Process) string {
		command := "forked without exec"
		if p.Execed {
			command = fmt.Sprintf("%.80s", commandLine(p.Argv))
		}
		return fmt.Sprintf("%d (%s), which %s", p.Pid, command, culprit.Outcome(p))
	}
	notify(stderr, "replaying process %s", describe(c.Process))
	for _, p := range c.Others[:min(len(c.Others), maxOthers)] {
		notify(stderr, "  or try -p %s", describe(p))
	}
	if len(c.Others) > maxOthers {
		notify(stderr, `  or one of %d more; "reprise ps" lists them`, len(c.Others)-maxOthers)
	}
	return c, nil
}
