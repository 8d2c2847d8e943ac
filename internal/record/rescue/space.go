package rescue

import (
	"bytes"
	"cmp"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/ledger"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/seccomp"
	"github.com/reprise-dev/reprise/internal/record/sites"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

type space struct {
	ledger.Space
	noted          trace.SpaceID
	patches        []ledger.Patch
	stubs, scratch []linux.Range
	threads        []*thread
	failed         bool

	mem   *tracee.Memory
	agent agent.Control
}

// space returns the space with an id, which is like the one that the ledger has as noted; or nil if there is none.
func (r *rescue) space(id, noted trace.SpaceID) *space {
	if entry, ok := ledger.Spaces.Get(r.ledger, noted); ok && r.spaces[id] == nil {
		r.spaces[id] = &space{Space: entry, noted: noted, patches: ledger.Patches.List(r.ledger, noted),
			stubs: ledger.Stubs.List(r.ledger, noted), scratch: ledger.Scratch.List(r.ledger, id)}
	}
	return r.spaces[id]
}

func (s *space) open(via tracee.Tid) (err error) {
	s.mem, err = tracee.OpenMemory(via)
	if err != nil {
		return err
	}
	s.agent.Mem, s.patches = s.mem, slices.DeleteFunc(s.patches, func(p ledger.Patch) bool { return !p.IsIn(s.mem) })
	if !s.Installed {
		return s.mem.Write(s.BootGate(), []byte(ledger.BootCode))
	}
	return nil
}

// gate is a syscall instruction of ours.
func (s *space) gate() linux.Addr {
	if s.Installed {
		return agent.Gates().Hold
	}
	return s.BootGate()
}

func (s *space) unpatch(chosen func(*ledger.Patch) bool) error {
	for i := range s.patches {
		if p := &s.patches[i]; chosen(p) {
			if err := s.mem.Write(p.Addr, p.Old[:p.Len]); err != nil {
				return err
			}
		}
	}
	return nil
}

// closeEntrances removes the jumps to our stubs, and has the agent let its threads out.
func (s *space) closeEntrances() error {
	if !s.Installed {
		return nil
	}
	return cmp.Or(s.unpatch(func(p *ledger.Patch) bool { return p.Stub != 0 }), s.agent.Dismiss())
}

// isOurs reports whether the instruction at pc, which is not the agent's, is about to go.
func (s *space) isOurs(pc linux.Addr) bool {
	return agent.Region.Contains(pc) || s.VDSO.Contains(pc) && s.Arch == linux.AMD64 || slices.ContainsFunc(s.stubs, linux.Span(pc, 1).Overlaps) ||
		slices.ContainsFunc(s.patches, func(p ledger.Patch) bool {
			return p.Stub == 0 && linux.Span(p.Addr, uint64(p.Len)).Contains(pc) && (pc > p.Addr || p.Springboard || p.Continues)
		})
}

// originalOf returns the address of the program's instruction that a counter's stub has at pc, or else pc.
func (s *space) originalOf(pc linux.Addr) linux.Addr {
	for _, p := range s.patches {
		if p.Offset == 0 {
			continue
		}
		if original, ok := agent.CounterPlace(&trace.Op{Addr: p.Addr, To: p.Stub, Offset: p.Offset, Old: p.Old[:p.Len]}, pc); ok {
			return original
		}
	}
	return pc
}

// restoreCode removes the other patches, and gives back the vDSO. The threads have left our code.
func (s *space) restoreCode(threads []*thread) error {
	if err := s.unpatch(func(p *ledger.Patch) bool { return p.Stub == 0 }); err != nil || len(threads) == 0 {
		return err
	}
	if !s.Installed || s.Arch != linux.AMD64 { // our 32-bit vDSO works as it is, and every call returns through it
		return nil
	}
	maps, err := threads[0].Tid.Mappings()
	if err != nil || tracee.VDSO(maps) != s.VDSO {
		return err
	}
	for _, call := range sites.ReturnClockData(maps, s.VDSO.Start) {
		if _, err := threads[0].call(call.Nr, call.Args[:]...); err != nil {
			return err
		}
	}
	image, err := ownVDSO()
	for _, t := range threads {
		for _, frame := range s.mem.Frames(linux.Addr(t.regs.Rsp), t.mask) {
			if s.VDSO.Contains(frame.PC) {
				err = cmp.Or(err, s.moveFrame(frame))
			}
		}
	}
	return cmp.Or(err, s.mem.Write(s.VDSO.Start, image))
}

// moveFrame is for a handler that would return into one of our functions in the vDSO, which are "mov; syscall; ret".
func (s *space) moveFrame(f tracee.Frame) error {
	const movLen, ret, syscall = 5, "\xc3", "\x0f\x05"
	switch code := s.mem.Peek(f.PC, len(syscall)); {
	case bytes.HasPrefix(code, []byte(ret)):
		caller, _ := s.mem.Word(f.SP)
		f.SP, f.PC = f.SP+8, linux.Addr(caller)
	case string(code) == syscall:
		f.PC -= movLen
	}
	return s.mem.Write(f.At, linux.AMD64.Append(nil, uint64(f.SP), uint64(f.PC)))
}

// ownVDSO returns the kernel's code, which is the same for every 64-bit process.
func ownVDSO() ([]byte, error) {
	self := tracee.Tid(os.Getpid())
	maps, err := self.Mappings()
	if err != nil {
		return nil, err
	}
	mem, err := tracee.OpenMemory(self)
	if err != nil {
		return nil, err
	}
	defer mem.Close()
	image := make([]byte, tracee.VDSO(maps).Len())
	return image, mem.Read(tracee.VDSO(maps).Start, image)
}

func isAgent(m tracee.Mapping) bool {
	return m.Contains(agent.Base) && m.Prot == agent.Hidden|unix.PROT_EXEC && m.Inode.Ino == 0
}

// unmap removes our memory, the agent's last. It stays if the program's own filters forbid that.
func (s *space) unmap(threads []*thread) error {
	if len(threads) == 0 {
		return nil
	}
	maps, err := threads[0].Tid.Mappings()
	var ours []linux.Range
	for _, m := range maps { // the program may have put something else in their place
		for prot, ranges := range map[uint32][]linux.Range{unix.PROT_READ | unix.PROT_EXEC: s.stubs, agent.Hidden: s.scratch} {
			for _, r := range ranges {
				if m.Prot == prot && m.Inode.Ino == 0 && m.Overlaps(r) {
					ours = append(ours, r.Intersect(m.Range))
				}
			}
		}
	}
	if slices.ContainsFunc(maps, isAgent) {
		ours = append(ours, agent.Region)
	}
	// This locks us out of /proc.
	if t, args := threads[0], (linux.Args{unix.PR_SET_DUMPABLE}); err == nil && t.process.Undumpable && t.mayCall(unix.SYS_PRCTL, args) {
		_, err = t.call(unix.SYS_PRCTL, args[:]...)
	}
	for _, r := range ours {
		args := linux.Args{uint64(r.Start), r.Len()}
		if i := slices.IndexFunc(threads, func(t *thread) bool { return t.mayCall(unix.SYS_MUNMAP, args) }); i >= 0 && err == nil {
			_, err = threads[i].call(unix.SYS_MUNMAP, args[:]...)
		}
	}
	if !s.Installed {
		err = cmp.Or(err, s.mem.Write(s.BootGate(), make([]byte, len(ledger.BootCode))))
	}
	return err
}

func (t *thread) mayCall(nr uint64, args linux.Args) bool {
	return !t.strict && seccomp.Verdict(t.filters, t.space.gate()+proc.SyscallLen, nr, args) == unix.SECCOMP_RET_ALLOW
}
