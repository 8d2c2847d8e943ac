package compare

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"

	"golang.org/x/sys/unix"

	lines "github.com/reprise-dev/reprise/internal/analysis/output"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/pattern"
	"github.com/reprise-dev/reprise/internal/trace/steps"
)

// incidental matches the calls that come and go with the schedule, or with the number of threads and cores.
var incidental = pattern.Lazy(`^(futex.*|.*sleep|sched_.*|rt_sig.*|sigaltstack|restart_syscall|clock_.*|gettimeofday|time|get(pid|tid|ppid|cpu|random|rusage)|` +
	`m(map|unmap|protect|advise|remap)|brk|.*poll.*|p?select6?|eventfd2|tgkill|clone3?|set_.*|rseq|arch_prctl|prctl|prlimit64|wait4|waitid|exit.*|close|fcntl)$`)

// calls compares, for each process, call and file, whether each call succeeded or how it failed.
// Threads are not kept apart, since goroutines and tasks move between them.
func calls(_ context.Context, good, bad *run, _ func(string)) (*Difference, error) {
	goodCalls, goodErr := good.calls()
	badCalls, badErr := bad.calls()
	if err := errors.Join(goodErr, badErr); err != nil {
		return nil, err
	}
	return firstUnequal(Call, goodCalls, badCalls, "it made no such call"), nil
}

func (r *run) calls() (items []item, err error) {
	seen := map[string]bool{}
	for s, err := range steps.All(r.Trace, 0) {
		if err != nil {
			return nil, err
		}
		if !s.Returned() || incidental().MatchString(s.CallName()) {
			continue
		}
		c, value := s.Event.Syscall, "success"
		switch errno := unix.Errno(-c.Result); {
		case linux.IsRestart(c.Result), errno == unix.EINTR, errno == unix.EAGAIN:
			continue
		case len(c.Strings) > 0 && (strings.HasPrefix(c.Strings[0], "/sys/") || strings.HasPrefix(c.Strings[0], "/proc/")):
			continue
		case s.Failed():
			value = errno.Error()
		}
		key := r.names[s.Process] + " " + s.CallName() + r.blur(fmt.Sprintf("%q", c.Strings))
		if len(c.Strings) == 0 {
			// How many reads and writes a transfer takes is a matter of timing, so only failures count.
			if !s.Failed() {
				continue
			}
			key += value
			if seen[key] {
				continue
			}
			seen[key] = true
		}
		items = append(items, item{key, value, r.side(s.Event.Seq, s.Pid, s.Event.Tid, "%s", s.Label())})
	}
	return items, nil
}

// output compares the lines that each process wrote to each stream.
func output(ctx context.Context, good, bad *run, warn func(string)) (*Difference, error) {
	var lists [2][]item
	for i, r := range []*run{good, bad} {
		err := lines.Lines(ctx, r.Trace, steps.Selection{To: math.MaxUint64}, lines.Observer{Warn: warn}, func(l *lines.Line) error {
			side := Side{fmt.Sprintf("%s: %.200s", l.Stream(), l.Text), new(l.Last().Position())}
			lists[i] = append(lists[i], item{r.names[l.Process] + l.Stream(), r.blur(string(l.Text)), side})
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return firstUnequal(Output, lists[0], lists[1], "it wrote no such line"), nil
}
