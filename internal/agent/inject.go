package agent

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// Call is a system call that the tracer has a thread make.
type Call struct {
	Nr   uint64
	Args linux.Args
}

// CallError is the failure of an injected call.
type CallError struct {
	Call  Call
	Errno syscall.Errno
}

func (e *CallError) Error() string {
	return fmt.Sprintf("%s: %v", linux.FormatCall(e.Call.Nr, e.Call.Args, nil), e.Errno)
}

func (e *CallError) Unwrap() error { return e.Errno }

// Refused reports whether err is the failure of an injected call, and not of the injection.
func Refused(err error) bool {
	_, ok := errors.AsType[*CallError](err)
	return ok
}

// Strings is the half of Work that callers may fill with their calls' data.
var Strings = Work + WorkSize/2

// The sizes of that half, and of a call in the other.
const (
	StringsSize = WorkSize / 2
	callSize    = 7 * 8
)

func appendCalls(list []byte, calls []Call) []byte {
	for _, call := range calls {
		list = le.AppendUint64(list, call.Nr)
		for _, arg := range call.Args {
			list = le.AppendUint64(list, arg)
		}
	}
	return list
}

// Inject has the stopped thread make calls, up to the first that fails, and
// returns the last result. It then gives the thread the registers in restore.
// No call may be waiting to be restarted.
func (c Control) Inject(t *tracee.Thread, restore *linux.Regs, calls ...Call) (result uint64, err error) {
	err = t.WithAllRights(func() (err error) {
		result, err = c.inject(t, restore, calls)
		return err
	})
	return result, err
}

func (c Control) inject(t *tracee.Thread, restore *linux.Regs, calls []Call) (result uint64, err error) {
	for len(calls) > 0 && err == nil {
		n := min(len(calls), (WorkSize-StringsSize)/callSize)
		regs := *restore
		regs.Rip, regs.Rax, regs.OrigRax, regs.R12 = uint64(CallOne), calls[0].Nr, tracee.NoCall, 1
		regs.SetArgs(calls[0].Args)
		if n > 1 {
			if err := c.Mem.Write(Work, appendCalls(make([]byte, 0, n*callSize), calls[:n])); err != nil {
				return 0, err
			}
			regs.Rip, regs.Rbx, regs.R12 = uint64(CallList), uint64(Work), uint64(n)
		}
		if _, err := t.RunOurs(&regs); err != nil {
			return 0, err
		}
		result = regs.R13
		if linux.Failed(int64(result)) {
			err = &CallError{calls[n-int(regs.R12)], syscall.Errno(-result)}
		}
		calls = calls[n:]
	}
	back := *restore
	if err := t.Park(&back); err != nil {
		return 0, err
	}
	return result, err
}

// EnterInt80 takes a stopped thread, whose signals are blocked, to the entry to a call of i386.
// The kernel then makes whichever one the caller puts in its registers.
func EnterInt80(t *tracee.Thread, regs linux.Regs) error {
	regs.Rip, regs.Rax, regs.Rcx = uint64(int80), 0, 0
	_, err := t.RunOurs(&regs)
	return err
}
