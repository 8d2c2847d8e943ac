package ptrace

import (
	"bytes"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// debugRegs are a traced task's DR0 to DR7, as its tracer sees them. The real ones hold
// them while the program runs. Replay does without: each hit is recorded as a moment.
type debugRegs [8]uint64

const (
	debugStatus, debugControl  = 6, 7
	statusReserved, statusStep = 0xffff0ff0, 1 << 14 // bits of DR6
)

// debugIndex says which debug register an offset into struct user names.
func debugIndex(arch linux.Arch, offset uint64) (int, bool) {
	first := map[linux.Arch]uint64{linux.AMD64: 848, linux.I386: 252}[arch] // u_debugreg
	i := (offset - first) / arch.Word()
	return int(i), offset%arch.Word() == 0 && i < uint64(len(debugRegs{}))
}

// decode lists the registers that are enabled. Each has its bit of DR6 in bits.
func (d *debugRegs) decode() (enabled []tracee.DebugReg, bits []uint64) {
	for i := range tracee.NumDebugRegs {
		if control := d[debugControl]; control>>(2*i)&3 != 0 {
			kind := control >> (16 + 4*i)
			access := [...]tracee.Access{tracee.Execute, tracee.Write, 0, tracee.ReadOrWrite}[kind&3]
			enabled = append(enabled, tracee.DebugReg{Access: access, Addr: linux.Addr(d[i]), Len: [...]uint8{1, 2, 8, 4}[kind>>2&3]})
			bits = append(bits, 1<<i)
		}
	}
	return enabled, bits
}

func (l *link) armed() bool { return l != nil && l.debug[debugControl]&0xff != 0 }

// setDebug answers a write to debug register i, with the kernel's checks.
func (l *link) setDebug(i int, value uint64) error {
	d := l.debug
	d[i] = value
	switch {
	case i >= tracee.NumDebugRegs && i < debugStatus:
		return proc.Refuse(unix.EIO)
	case i < tracee.NumDebugRegs && (value >= linux.UserEnd || agent.Region.Contains(linux.Addr(value))):
		return proc.Refuse(unix.EINVAL)
	}
	enabled, _ := d.decode()
	for _, reg := range enabled {
		if reg.Access == 0 || reg.Access == tracee.Execute && reg.Len != 1 || reg.Addr%linux.Addr(reg.Len) != 0 {
			return proc.Refuse(unix.EINVAL)
		}
	}
	wasArmed := l.armed()
	l.debug = d
	if !wasArmed {
		_ = l.restrictAgent() // a death shows up as a stop
	}
	return proc.Answer(0)
}

// LoadDebugRegs gives a stopped task the real debug registers that its tracer has set, or none.
func (em *Emulator) LoadDebugRegs(t *proc.Task) error {
	enabled, _ := em.DebugRegs(t)
	return t.SetDebugRegs(enabled...)
}

// DebugRegs returns the debug registers that t's tracer has enabled, and the bit of DR6 for each.
func (em *Emulator) DebugRegs(t *proc.Task) (enabled []tracee.DebugReg, bits []uint64) {
	if l := em.links[t]; l.armed() {
		return l.debug.decode()
	}
	return nil, nil
}

// NoteHits takes note of the debug registers that caused the trap at which t has stopped.
func (em *Emulator) NoteHits(t *proc.Task) error {
	fired, err := t.FiredDebugRegs()
	_, bits := em.DebugRegs(t)
	for i, bit := range bits {
		em.links[t].hits |= bit * uint64(fired>>i&1)
	}
	return err
}

// WithoutDebugRegs frees t's debug registers for run, which lets t go on a little.
// Of the hits in that time, only those that change memory are noticed.
func (em *Emulator) WithoutDebugRegs(t *proc.Task, run func() error) error {
	enabled, bits := em.DebugRegs(t)
	if enabled == nil {
		return run()
	}
	before := make([][]byte, len(enabled))
	for i, reg := range enabled {
		before[i] = t.Space.Mem.Peek(reg.Addr, int(reg.Len))
	}
	if err := t.SetDebugRegs(); err != nil {
		return err
	}
	err := run()
	for i, reg := range enabled {
		if reg.Access != tracee.Execute && !bytes.Equal(before[i], t.Space.Mem.Peek(reg.Addr, int(reg.Len))) {
			em.links[t].hits |= bits[i]
		}
	}
	return err
}

// BeforeResume does what t's tracer is owed before t runs on from a point. It reports whether
// t has been stopped for the tracer instead, or else whether it is to run one instruction only.
func (em *Emulator) BeforeResume(t *proc.Task) (stopped, step bool) {
	switch l := em.links[t]; {
	case l == nil || !t.AtPoint():
		return false, false
	case l.listen == toListen:
		l.listen = listening
		l.rejoinStop()
		return false, false
	case l.listen != notListening: // or else it would be in its group stop
		l.listen, l.continued, t.Process.JobStop = notListening, true, 0
		l.halt()
	case l.halting:
		l.halt()
	case l.stepped || l.hits != 0:
		l.reportTrap()
	default:
		l.stepped = l.step
		return false, l.step
	}
	return true, false
}

// reportTrap tells the tracer of the end of a step, or of hits.
func (l *link) reportTrap() {
	info := tracee.StepSignal(l.target.Regs.PC())
	l.debug[debugStatus] = statusReserved | l.hits
	if l.stepped {
		l.debug[debugStatus] |= statusStep
	} else {
		le.PutUint32(info[8:], tracee.CodeHardware)
	}
	l.step, l.stepped, l.hits = false, false, 0
	l.add(report{status: stoppedBy(unix.SIGTRAP), regs: l.target.Regs, info: info})
}
