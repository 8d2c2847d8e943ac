// Package culprit chooses the process to debug. Every command that opens a
// trace without being told which process uses the one rule in Pick.
package culprit

import (
	"cmp"
	"slices"
	"syscall"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Pick returns the process that made the run fail, and the others that failed,
// the likeliest first. It follows failure down from the first process: while
// the current process has a child to blame, the likeliest such child takes its
// place. If the first process succeeded, the last to crash is chosen, or else
// the first. docs/debugging.md states the rule for users.
func Pick(processes []trace.Process) (chosen *trace.Process, others []*trace.Process) {
	if len(processes) == 0 {
		return nil, nil
	}
	var failures []*trace.Process
	for i := range processes {
		if p := &processes[i]; failed(p) {
			failures = append(failures, p)
		}
	}
	chosen = &processes[0]
	rank(failures, chosen)
	if !failed(chosen) && len(failures) > 0 && crashed(failures[0]) {
		chosen = failures[0]
	}
	for failed(chosen) {
		children := slices.DeleteFunc(slices.Clone(failures), func(p *trace.Process) bool { return !toBlame(p, chosen) })
		if len(children) == 0 {
			break
		}
		rank(children, chosen)
		chosen = children[0]
	}
	return chosen, slices.DeleteFunc(failures, func(p *trace.Process) bool { return p == chosen })
}

// Outcome says how a process ended, as the predicate of a sentence.
func Outcome(p *trace.Process) string {
	if p.Last == 0 || p.Survivor {
		return "was still running"
	}
	return linux.FormatStatus(p.Status, linux.DiedOf)
}

func status(p *trace.Process) syscall.WaitStatus { return syscall.WaitStatus(p.Status) }

// failed leaves out SIGPIPE, which is how a pipeline's writers ordinarily end.
func failed(p *trace.Process) bool {
	return p.Last == 0 || p.Status != 0 && status(p).Signal() != syscall.SIGPIPE
}

func crashed(p *trace.Process) bool {
	switch status(p).Signal() {
	case syscall.SIGSEGV, syscall.SIGBUS, syscall.SIGILL, syscall.SIGFPE, syscall.SIGABRT, syscall.SIGTRAP, syscall.SIGSYS:
		return true
	}
	return false
}

func killed(p *trace.Process) bool { return p.Last == 0 || status(p).Signaled() }

// passedOn reports whether parent ended as a shell does after child.
func passedOn(child, parent *trace.Process) bool {
	c, p := status(child), status(parent)
	if c.Signaled() {
		return p.Signal() == c.Signal() || p.ExitStatus() == linux.ShellStatus(c)
	}
	return c == p
}

func toBlame(child, parent *trace.Process) bool {
	switch {
	case child.Parent != parent.Pid || child.First <= parent.First || parent.Last != 0 && child.First > parent.Last:
		return false
	case crashed(parent):
		return passedOn(child, parent)
	case child.Survivor:
		return killed(parent)
	}
	return true
}

// rank sorts failures by how well they explain parent's.
func rank(failures []*trace.Process, parent *trace.Process) {
	class := func(p *trace.Process) int {
		return slices.Index([]bool{crashed(p), passedOn(p, parent), killed(p), true}, true)
	}
	slices.SortFunc(failures, func(a, b *trace.Process) int {
		// An unfinished process's Last of 0 wraps around to the latest.
		return cmp.Or(cmp.Compare(class(a), class(b)), cmp.Compare(b.Last-1, a.Last-1), cmp.Compare(b.First, a.First))
	})
}
