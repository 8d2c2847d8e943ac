package rescue

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/ledger"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

// restore gives a thread, and its process, the settings that they had without the recorder.
func (r *rescue) restore(t *thread) error {
	if !t.space.Installed {
		t.process.restored = true
		return t.raiseOwed()
	}
	calls := []agent.Call{
		{Nr: unix.SYS_PRCTL, Args: linux.Args{unix.PR_SET_TSC, unix.PR_TSC_ENABLE}},
		{Nr: unix.SYS_ARCH_PRCTL, Args: linux.Args{cpu.SetCPUID, 1}}, // fails where cpuid cannot trap
	}
	if rseq, ok := ledger.Rseqs.Get(r.ledger, t.id); ok && !t.sharesCreator() {
		calls = append(calls, agent.Call{Nr: unix.SYS_RSEQ, Args: rseq.Args(0)}) // fails if it is registered still
	}
	for _, call := range calls {
		if _, err := t.call(call.Nr, call.Args[:]...); err != nil {
			return err
		}
	}
	var now unix.CPUSet
	if a, ok := ledger.Affinities.Get(r.ledger, t.id); ok && unix.SchedGetaffinity(int(t.Tid), &now) == nil && now == a.Pinned {
		_ = t.Tid.AsOwner(func() error { return unix.SchedSetaffinity(int(t.Tid), &a.Own) }) // or it stays where it is
	}
	return cmp.Or(t.checkTransfer(), r.restoreProcess(t), t.requeueSignals(), t.reinstateFilters())
}

// sharesCreator reports whether the thread is newborn, and lives in the memory of the one whose lists it has.
func (t *thread) sharesCreator() bool {
	return t.newborn && slices.ContainsFunc(t.space.threads, func(other *thread) bool { return other.Tid == t.id })
}

func (r *rescue) restoreProcess(t *thread) error {
	p := t.process
	if p.restored {
		return nil
	}
	p.restored = true
	for i, action := range p.Actions {
		if sig := unix.Signal(i + 1); p.StandsIn(sig) {
			if err := t.space.mem.Write(agent.Strings, action.Bytes()); err != nil {
				return err
			}
			if _, err := t.call(unix.SYS_RT_SIGACTION, uint64(sig), uint64(agent.Strings), 0, 8); err != nil {
				return err
			}
		}
	}
	for _, id := range ledger.Forks.List(r.ledger, p.pid) {
		if _, err := t.call(unix.SYS_WAIT4, id, 0, unix.WCLONE); err != nil { // the recorder's end has killed it
			return err
		}
	}
	if r.recorder.Left {
		return nil
	}
	return t.closeTracker()
}

// closeTracker closes a userfaultfd that the recorder has had the process make, and has yet to take. The program can have none of its own.
func (t *thread) closeTracker() error {
	fds, err := t.Tid.List("fd")
	for _, fd := range fds {
		if name, _ := tracee.Readlink(t.Tid.FdPath(int32(fd))); name == "anon_inode:[userfaultfd]" && err == nil {
			_, err = t.call(unix.SYS_CLOSE, uint64(fd))
		}
	}
	return err
}

// requeueSignals makes pending again each signal that the recorder, or we, have taken. A thread may send itself any siginfo.
func (t *thread) requeueSignals() error {
	owed, err := t.owedSignals()
	if err != nil || len(owed) == 0 {
		return err
	}
	pid, _ := t.call(unix.SYS_GETPID)
	tid, err := t.call(unix.SYS_GETTID)
	for _, info := range owed {
		if err = cmp.Or(err, t.space.mem.Write(agent.Strings, info[:])); err == nil {
			_, err = t.call(unix.SYS_RT_TGSIGQUEUEINFO, uint64(pid), uint64(tid), uint64(info.Signal()), uint64(agent.Strings))
		}
	}
	return err
}

// owedSignals lists those signals, each once, wherever it had got to between the kernel and the recorder.
func (t *thread) owedSignals() ([]tracee.Siginfo, error) {
	queued, err := t.takeStandIns()
	owed := slices.Concat(t.owed, queued)
	if sig := t.noted.Signal; sig.Signal() != 0 && !slices.Contains(owed, sig) {
		owed = slices.Insert(owed, 0, sig)
	}
	for set := t.noted.Withheld; set != 0; set &= set - 1 {
		owed = append(owed, tracee.Siginfo{byte(bits.TrailingZeros64(uint64(set)) + 1)})
	}
	if t.newborn {
		return owed, err
	}
	for _, held := range ledger.Signals.List(t.ledger, t.id) {
		i := slices.IndexFunc(owed, func(info tracee.Siginfo) bool {
			ticket, ours := info.Ticket()
			return ours && ticket == held.Ticket
		})
		if i >= 0 {
			owed[i] = held.Info
		} else if !held.Sent { // or else the program has taken the stand-in, as from a signalfd
			owed = append(owed, held.Info)
		}
	}
	return owed, err
}

// takeStandIns takes from the kernel the signals that carry the recorder's tickets, and those that must keep their order with them.
func (t *thread) takeStandIns() (taken []tracee.Siginfo, err error) {
	queued, err := t.Queued()
	var affected tracee.Sigset
	for _, info := range queued {
		if _, ours := info.Ticket(); ours && info.Signal() != unix.SIGSTOP {
			affected |= tracee.Signals(info.Signal())
		}
	}
	for _, info := range queued {
		if affected.Has(info.Signal()) && err == nil {
			setAndNoWait := linux.AMD64.Append(nil, uint64(tracee.Signals(info.Signal())), 0, 0)
			if err = t.space.mem.Write(agent.Strings, setAndNoWait); err == nil {
				_, err = t.call(unix.SYS_RT_SIGTIMEDWAIT, uint64(agent.Strings), 0, uint64(agent.Strings+8), 8)
			}
			taken = append(taken, info)
		}
	}
	return taken, err
}

// raiseOwed is requeueSignals where there is no memory of ours for a siginfo.
func (t *thread) raiseOwed() (err error) {
	for _, info := range t.owed {
		err = cmp.Or(err, t.Raise(info.Signal()))
	}
	return err
}

// reinstateFilters gives the kernel the seccomp filters that the recorder has enforced in its place.
func (t *thread) reinstateFilters() error {
	const header = 16 // struct sock_fprog
	words := ledger.Filters.List(t.ledger, t.id)
	must := func(nr uint64, args ...uint64) error {
		result, err := t.call(nr, args...)
		if err == nil && result != 0 {
			err = fmt.Errorf("cannot install its seccomp filter: %w", unix.Errno(-result))
		}
		return err
	}
	if len(words) > 0 && words[0] == 0 {
		t.strict = true
		return must(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_STRICT)
	}
	if len(words) > 0 && !t.Can(unix.CAP_SYS_ADMIN) { // it may have had that when it installed them
		if err := must(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1); err != nil {
			return err
		}
	}
	for ; len(words) > 0; words = words[1+words[0]:] {
		code := linux.AMD64.Append(nil, words[1:][:words[0]]...)
		if err := t.space.mem.Write(agent.Work, append(linux.AMD64.Append(nil, words[0], uint64(agent.Work+header)), code...)); err != nil {
			return err
		}
		nr, args := uint64(unix.SYS_SECCOMP), linux.Args{unix.SECCOMP_SET_MODE_FILTER, 0, uint64(agent.Work)}
		if !t.mayCall(nr, args) { // then the program has used the other call
			nr, args[0], args[1] = unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER
		}
		if err := must(nr, args[:]...); err != nil {
			return err
		}
		t.filters = append(t.filters, code)
	}
	return nil
}
