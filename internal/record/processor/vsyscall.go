package processor

import (
	"errors"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
)

// emulateVsyscall makes the call of a function in the vsyscall page, from which the kernel has already returned.
func emulateVsyscall(t *proc.Task, e *trace.Event) error {
	call := agent.Call{Nr: t.Regs.Rax, Args: linux.Args{t.Regs.Rdi, t.Regs.Rsi}}
	result, err := t.Inject(call)
	if refusal, ok := errors.AsType[*agent.CallError](err); ok {
		result = uint64(-int64(refusal.Errno))
	} else if err != nil {
		return err
	}
	t.Regs.Rax, e.Syscall = result, &trace.Syscall{Nr: uint32(call.Nr), Args: call.Args, Result: int64(result)}
	for _, out := range linux.Row(call.Nr).Out {
		e.Ops = t.Space.Capture(e.Ops, linux.Addr(call.Args[out.Arg]), uint64(out.Size))
	}
	return nil
}
