package replay

import (
	"bytes"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/probe"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

// pin keeps a space on the core that it was recorded on, where its generated code may have run cpuid.
// Most generated code never does, so failure is ignored for a portable trace or on another processor.
func (m *Machine) pin(s *Space) error {
	if s.Core == 0 {
		return nil
	}
	var only unix.CPUSet
	only.Set(s.Core - 1)
	err := unix.SchedSetaffinity(int(s.live.Tid), &only)
	if err == nil || m.foreign || cpu.IsPortable(&m.Trace.Header.CPU) {
		return nil
	}
	return fmt.Errorf("process %d was recorded on core %d of a machine that cannot trap cpuid, and must replay there; "+
		"allow reprise that core: %w", s.Pid, s.Core-1, s.live.Tid.Check(err))
}

// cpuidAhead returns a probe for the next event's point, if that is a cpuid which the recording
// machine made trap and this one cannot. The code may not be written yet, so it is not patched.
func (m *Machine) cpuidAhead(s *Space) *probe.Probe {
	e := m.Next
	if !m.cannotFault || e.Kind != trace.KindInstruction || e.Syscall == nil || e.Syscall.Nr != trace.NrCPUID || int(m.Consumed) < len(e.Calls) {
		return nil
	}
	at, cpuid := e.Regs.PC(), []byte{0x0f, 0xa2}
	if !bytes.Equal(s.mem.Peek(at, len(cpuid)), s.Peek(at, len(cpuid))) { // it is disarmed, and will trap
		return nil
	}
	return &probe.Probe{At: at, Code: cpuid, PreferHardware: true}
}
