package replay

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/probe"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// RunDiverted runs a thread with no regard to the trace, after which the machine
// can replay no more. The outcome is Called only if the thread tries to exit.
func (m *Machine) RunDiverted(s *Space, t *Thread, c *Control, print func(fd int, data []byte)) (out probe.Outcome, err error) {
	// With no detours, every call comes here, and the thread is never in our code.
	if err := errors.Join(s.load(t), s.removeDetours(linux.Range{End: linux.UserEnd})); err != nil {
		return out, err
	}
	for {
		if c.Step {
			out, err = s.engine.Step(&t.Regs, nil)
		} else {
			out, err = s.engine.Run(&t.Regs, c.Probes, nil, tracee.Never)
		}
		switch {
		case err != nil:
			return out, err
		case out.Reason == probe.Called && t.Regs.Call() != unix.SYS_EXIT && t.Regs.Call() != unix.SYS_EXIT_GROUP:
			t.Regs.Rax = uint64(m.emulateCall(s, t, print))
		case out.Reason == probe.Faulted && m.emulateInstruction(s, &t.Regs):
		default:
			return out, nil
		}
		if c.Step {
			return probe.Outcome{Reason: probe.Stepped}, nil
		}
	}
}

func (m *Machine) emulateCall(s *Space, t *Thread, print func(fd int, data []byte)) int64 {
	const maxPrinted = 1 << 20
	arch := t.Regs.CallArch()
	nr, args, now := uint64(t.Regs.Call()), t.Regs.Args(), uint64(m.Trace.Header.Started+s.lastTime)
	switch nr {
	case unix.SYS_WRITE, unix.SYS_WRITEV:
		if args[0] != 1 && args[0] != 2 {
			return -int64(unix.EBADF)
		}
		list, size := arch.Append(nil, args[1], args[2]), int(2*arch.Word())
		if nr == unix.SYS_WRITEV {
			list = s.Peek(linux.Addr(args[1]), size*int(min(args[2], 1024)))
		}
		var data []byte
		for ; len(list) >= size; list = list[size:] {
			data = append(data, s.Peek(linux.Addr(arch.Get(list, 0)), int(min(arch.Get(list, 1), maxPrinted)))...)
		}
		print(int(args[0]), data)
		return int64(len(data))
	case unix.SYS_LSEEK, linux.SysLlseek:
		return -int64(unix.ESPIPE) // the one failure that dprintf accepts
	case unix.SYS_GETPID:
		return int64(t.Pid)
	case unix.SYS_GETTID:
		return int64(t.Tid)
	case unix.SYS_CLOCK_GETTIME:
		s.mem.Store(linux.Addr(args[1]), t.Regs.Row().TimeFields().Append(nil, now/1e9, now%1e9))
		return 0
	case unix.SYS_GETTIMEOFDAY:
		s.mem.Store(linux.Addr(args[0]), arch.Append(nil, now/1e9, now%1e9/1e3))
		return 0
	case unix.SYS_TIME:
		s.mem.Store(linux.Addr(args[0]), arch.Append(nil, now/1e9))
		return int64(now / 1e9)
	case unix.SYS_FUTEX, unix.SYS_SCHED_YIELD, unix.SYS_RT_SIGPROCMASK, unix.SYS_NANOSLEEP, unix.SYS_CLOCK_NANOSLEEP:
		return 0
	case unix.SYS_BRK:
		return 0 // allocators then use mmap
	case unix.SYS_MMAP, unix.SYS_MUNMAP, unix.SYS_MPROTECT, unix.SYS_MREMAP, unix.SYS_MADVISE:
		if linux.Span(linux.Addr(args[0]), args[1]).Overlaps(agent.Region) && args[0] != 0 {
			return -int64(unix.ENOMEM)
		}
		if arch == linux.I386 && nr == unix.SYS_MMAP { // the result must fit in a pointer
			args[3] |= unix.MAP_32BIT
		} else if arch == linux.I386 && nr == unix.SYS_MREMAP && args[3]&unix.MREMAP_FIXED == 0 {
			args[3] = 0
		}
		result, err := s.agent.Inject(s.live, &s.idle, agent.Call{Nr: nr, Args: args})
		if err != nil && !linux.Failed(int64(result)) {
			return -int64(unix.ENOMEM)
		}
		return int64(result)
	}
	return -int64(unix.ENOSYS)
}

// emulateInstruction stands in for an instruction that we have made fault.
func (m *Machine) emulateInstruction(s *Space, regs *linux.Regs) bool {
	inst, ok := agent.Trapping(s.mem.Peek(regs.PC(), patch.MaxLen))
	if !ok {
		return false
	}
	regs.Rip += uint64(inst.Len)
	switch inst.Kind {
	case patch.Cpuid:
		l := cpu.Answer(&m.Trace.Header.CPU, uint32(regs.Rax), uint32(regs.Rcx))
		regs.Rax, regs.Rbx, regs.Rcx, regs.Rdx = uint64(l.Eax), uint64(l.Ebx), uint64(l.Ecx), uint64(l.Edx)
	case patch.Rdtsc, patch.Rdtscp:
		regs.Rax, regs.Rdx = uint64(uint32(s.lastTime)), uint64(s.lastTime>>32)
	}
	return true
}

// Fault describes the signal that ended the last run.
func (s *Space) Fault() (info tracee.Siginfo, err error) {
	err = s.live.Siginfo(&info)
	return info, err
}

// Allocate maps memory that the recording never had, in a machine that has left the trace.
func (s *Space) Allocate(r linux.Range, prot uint32) error {
	_, err := s.agent.Inject(s.live, &s.idle, agent.Call{Nr: unix.SYS_MMAP,
		Args: linux.Args{uint64(r.Start), r.Len(), uint64(prot), unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_FIXED_NOREPLACE, ^uint64(0)}})
	return err
}

// Spin runs t with no regard to the trace, as RunDiverted does, and reports
// whether it ran for the whole time with no call and no fault.
func (s *Space) Spin(t *Thread, limit time.Duration) bool {
	if errors.Join(s.load(t), s.removeDetours(linux.Range{End: linux.UserEnd})) != nil {
		return false
	}
	out, err := s.engine.Run(&t.Regs, nil, nil, tracee.Now()+limit)
	return err == nil && out.Reason == probe.Paused
}
