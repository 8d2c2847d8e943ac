package failsafe

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/ledger"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

var le = binary.LittleEndian

type thread struct {
	ledger.Thread
	signals []proc.HeldSignal // reused
}

// keep notes where a thread stands. The tracer calls it.
func (k *Keeper) keep(live *tracee.Thread) {
	t := k.Table.Tasks[live.Tid]
	th := k.threads[t]
	if th == nil || t.Space == nil { // it is new, and the rescuer goes by its parent; or it is ending
		return
	}
	th.Standing = *t.Standing()
	if th.Phase == tracee.Calling && t.Call != nil {
		k.noteCall(t, th, t.Call)
	}
	k.noteMemory(t)
	// A signal moves between these two, which must change at once.
	th.signals = t.AppendHeldSignals(th.signals[:0])
	k.Ledger.Together(func() {
		ledger.Signals.Put(k.Ledger, t.Tid, th.signals)
		ledger.Threads.Set(k.Ledger, t.Tid, &th.Thread)
	})
}

func (k *Keeper) noteCall(t *proc.Task, th *thread, c *proc.Call) {
	th.Entry = c.Entry
	th.Moved, th.Polling = k.Moved(t)
	if c.Nr == unix.SYS_RESTART_SYSCALL { // it goes on with the same buffers and deadline
		th.Redirected = th.Redirected && th.Unfinished != 0
		return
	}
	th.Redirected, th.Unfinished, th.Deadline = c.Outputs.Redirected(), c.Nr+1, 0
	if timeout, ok := c.Row.TimeoutIn(t.Space.Mem, c.Args); ok {
		th.Deadline = k.clock + c.Began + timeout
	}
	if th.Redirected {
		moves, originals := c.Outputs.Moves()
		ledger.Moves.Put(k.Ledger, t.Tid, moves)
		ledger.Originals.Put(k.Ledger, t.Tid, originals)
	}
}

// Emitted is told of each event of a stopped task. All but the entry to a call leave it at the program's registers.
func (k *Keeper) Emitted(t *proc.Task, e *trace.Event) {
	if k == nil || e.Kind == trace.KindEnter || !t.Gated() {
		return
	}
	regs := t.Regs
	if e.Kind == trace.KindSyscall && (t.Call.Row.Role == linux.RoleFilter || t.Call.Row.Role == linux.RoleStrictMode) {
		for _, other := range t.Space.Tasks {
			k.putSandbox(other)
		}
	}
	if e.Kind != trace.KindSyscall && e.Point != trace.Here {
		regs.OrigRax = tracee.Ran
	}
	if e.Kind == trace.KindSignal || e.Kind == trace.KindSyscall && !proc.WasInterrupted(int64(regs.Rax)) {
		k.threads[t].Unfinished = 0
	}
	t.Settle(&regs)
}

func (k *Keeper) putSandbox(t *proc.Task) {
	var words []uint64
	filters, strict := k.Sandbox(t)
	if strict {
		words = append(words, 0)
	}
	for _, code := range filters {
		words = append(words, uint64(len(code)/8))
		for i := range len(code) / 8 {
			words = append(words, le.Uint64(code[8*i:]))
		}
	}
	ledger.Filters.Put(k.Ledger, t.Tid, words)
}

// SuspendRseq returns the call, if any, that undoes a running thread's registration. The kernel would write to it at any time.
func (k *Keeper) SuspendRseq(t *proc.Task) ([]agent.Call, error) {
	const unregister = 1
	r, err := t.Rseq()
	if err != nil || r.Area == 0 {
		return nil, err
	}
	ledger.Rseqs.Set(k.Ledger, t.Tid, &r)
	return []agent.Call{{Nr: unix.SYS_RSEQ, Args: r.Args(unregister)}}, nil
}

// answerRseq puts a registration off until the process is let go. glibc aborts if a thread is refused one, and its parent was not.
func (k *Keeper) answerRseq(t *proc.Task, c *proc.Call) error {
	if c.Args[2] != 0 {
		ledger.Rseqs.Put(k.Ledger, t.Tid, nil)
		return proc.Answer(0)
	}
	ledger.Rseqs.Set(k.Ledger, t.Tid, &tracee.Rseq{Area: linux.Addr(c.Args[0]), Size: uint32(c.Args[1]), Signature: uint32(c.Args[3])})
	const coreAt, noCore = 4, 1<<32 - 1 // cpu_id, and RSEQ_CPU_ID_UNINITIALIZED
	return t.AnswerWith(c, 0, c.Args[0]+coreAt, le.AppendUint32(nil, noCore))
}
