package tracee

import (
	"errors"
	"os"
	"sync"
	"time"

	"github.com/reprise-dev/reprise/internal/linux"
)

// ErrNoDebugRegs means that hardware breakpoints cannot be set, or do not fire.
var ErrNoDebugRegs = errors.New("hardware breakpoints do not work here; use a kernel or hypervisor that offers debug registers")

// CheckSupport traces a process up to its first instruction, and reports the first thing that this machine lacks.
func CheckSupport() error {
	tr, err := NewTracer()
	if err != nil {
		return err
	}
	defer tr.Close()
	t, err := tr.Start(&Launch{Path: "/proc/self/exe", Argv: []string{"reprise"}, Filter: TraceAllBut(linux.Range{})})
	if err != nil {
		return err
	}
	defer t.Kill()
	var regs linux.Regs
	if err := t.Regs(&regs); err != nil {
		return err
	}
	if t.SetDebugRegs(DebugReg{Access: Execute, Addr: regs.PC(), Len: 1}) != nil {
		return ErrNoDebugRegs
	}
	stop, err := t.RunUntil(Now() + 10*time.Second)
	if err == nil && !stop.IsTrap() {
		return ErrNoDebugRegs
	}
	return err
}

// CanScanPages reports whether the kernel has PAGEMAP_SCAN.
var CanScanPages = sync.OnceValue(func() bool {
	p, err := OpenPagemap(Tid(os.Getpid()))
	if err != nil {
		return false
	}
	defer p.Close()
	_, err = p.scan(nil, linux.Span(1<<20, linux.PageSize), 0, 0)
	return err == nil
})
