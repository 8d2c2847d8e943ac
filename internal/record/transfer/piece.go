package transfer

import (
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/outputs"
	"github.com/reprise-dev/reprise/internal/record/proc"
)

// IsCut reports whether t's Regs are those after a call that a wake-up may have cut short, and that would have waited for more.
func IsCut(t *proc.Task) bool {
	if t.Regs.CallArch() != linux.AMD64 || !IsShort(t) {
		return false
	}
	r, _ := measure(t, t.RowAtEntry().Flow, t.Regs.OrigRax)
	f := describe(t, r.flow, r.args)
	return f.canBeCut(&r) && !f.isPrompt(t) && !r.peeks() && !r.endsInRights(t.Space.Mem)
}

// NextPiece is for a task that is no longer recorded. If IsCut, it returns a call that moves some more
// of the data, and needs no memory of ours. A batch of messages must be on a socket of datagrams.
func NextPiece(t *proc.Task) (agent.Call, bool) {
	if !IsCut(t) {
		return agent.Call{}, false
	}
	r, _ := measure(t, t.RowAtEntry().Flow, t.Regs.OrigRax)
	f := describe(t, r.flow, r.args)
	call := agent.Call{Nr: t.Regs.OrigRax, Args: r.args}
	switch count := r.flow.Count; r.flow.Kind {
	case linux.FlowMmsghdr: // the count is of messages, each of which is whole
		call.Args[1], call.Args[count] = r.args[1]+r.done*outputs.MmsghdrWords*r.arch.Word(), r.size-r.done
		return call, true
	case linux.FlowKernel:
		call.Args[count] -= r.done
		if call.Nr == unix.SYS_SPLICE {
			call.Args[5] |= unix.SPLICE_F_NONBLOCK // it must not wait for the pipe to be refilled
		}
		return call, true
	case linux.FlowBuffer, linux.FlowRandom:
		r.pieces = []linux.Range{linux.Span(linux.Addr(r.args[count-1]), r.size)}
	}
	piece, skip := r.pieces[0], r.done
	for i := 1; skip >= piece.Len(); i++ {
		piece, skip = r.pieces[i], skip-piece.Len()
	}
	at, n := uint64(piece.Start)+skip, piece.Len()-skip
	switch fd := uint64(f.fd); {
	case r.flow.Kind == linux.FlowRandom:
		call.Args[0], call.Args[1] = at, n
	case f.kind == socket && f.sends:
		call = agent.Call{Nr: unix.SYS_SENDTO, Args: linux.Args{fd, at, n, r.flags&^unix.MSG_FASTOPEN | unix.MSG_NOSIGNAL}}
	case f.kind == socket:
		call = agent.Call{Nr: unix.SYS_RECVFROM, Args: linux.Args{fd, at, n, r.flags}}
	case f.sends:
		call = agent.Call{Nr: unix.SYS_WRITE, Args: linux.Args{fd, at, n}}
	default:
		call = agent.Call{Nr: unix.SYS_READ, Args: linux.Args{fd, at, n}}
	}
	return call, true
}
