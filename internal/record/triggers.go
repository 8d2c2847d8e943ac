package record

import (
	"bytes"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// debugRegs are a watched task's DR0 to DR7, as its tracer sees them. The real ones hold
// them while the program runs. Replay does without: each hit is recorded as a moment.
type debugRegs [8]uint64

const (
	debugOffset                = 848 // of u_debugreg in struct user
	debugStatus, debugControl  = 6, 7
	statusReserved, statusStep = 0xffff0ff0, 1 << 14 // bits of DR6
)

// debugIndex says which debug register an offset into struct user names.
func debugIndex(offset uint64) (int, bool) {
	i := (offset - debugOffset) / 8
	return int(i), offset%8 == 0 && i < uint64(len(debugRegs{}))
}

// triggers decodes the registers that are enabled. Each has its bit of DR6 in bits.
func (d *debugRegs) triggers() (triggers []tracee.DebugReg, bits []uint64) {
	for i := range tracee.NumDebugRegs {
		if control := d[debugControl]; control>>(2*i)&3 != 0 {
			kind := control >> (16 + 4*i)
			access := [...]tracee.Access{tracee.Execute, tracee.Write, 0, tracee.ReadOrWrite}[kind&3]
			triggers = append(triggers, tracee.DebugReg{Access: access, Addr: linux.Addr(d[i]), Len: [...]uint8{1, 2, 8, 4}[kind>>2&3]})
			bits = append(bits, 1<<i)
		}
	}
	return triggers, bits
}

func (w *watch) armed() bool { return w != nil && w.debug[debugControl]&0xff != 0 }

// setDebug answers a write to debug register i, with the kernel's checks.
func (w *watch) setDebug(i int, value uint64) error {
	const userEnd = 1<<47 - linux.PageSize
	d := w.debug
	switch d[i] = value; {
	case i >= tracee.NumDebugRegs && i < debugStatus:
		return refusal(unix.EIO)
	case i < tracee.NumDebugRegs && (value >= userEnd || agent.Region.Contains(linux.Addr(value))):
		return refusal(unix.EINVAL)
	}
	triggers, _ := d.triggers()
	for _, tr := range triggers {
		if tr.Access == 0 || tr.Access == tracee.Execute && tr.Len != 1 || tr.Addr%linux.Addr(tr.Len) != 0 {
			return refusal(unix.EINVAL)
		}
	}
	wasArmed := w.armed()
	if w.debug = d; !wasArmed {
		_ = w.target.narrowAgent() // a death shows up as a stop
	}
	return answer(0)
}

// arm loads the real debug registers of a stopped task.
func (t *task) arm() error {
	if !t.watch.armed() {
		return t.SetDebugRegs()
	}
	triggers, _ := t.watch.debug.triggers()
	return t.SetDebugRegs(triggers...)
}

// noteHits takes note of the triggers that caused the trap at which t has stopped.
func (t *task) noteHits() error {
	fired, err := t.FiredDebugRegs()
	if t.watch.armed() {
		_, bits := t.watch.debug.triggers()
		for i, bit := range bits {
			t.watch.hits |= bit * uint64(fired>>i&1)
		}
	}
	return err
}

// withoutTriggers lends t's debug registers to run, which lets t go on a little.
// Of the hits in that time, only those that change memory are noticed.
func withoutTriggers[T any](t *task, run func() (T, error)) (result T, err error) {
	if !t.watch.armed() {
		return run()
	}
	triggers, bits := t.watch.debug.triggers()
	before := make([][]byte, len(triggers))
	for i, tr := range triggers {
		before[i] = t.space.mem.Peek(tr.Addr, int(tr.Len))
	}
	if err := t.SetDebugRegs(); err != nil {
		return result, err
	}
	result, err = run()
	for i, tr := range triggers {
		if tr.Access != tracee.Execute && !bytes.Equal(before[i], t.space.mem.Peek(tr.Addr, int(tr.Len))) {
			t.watch.hits |= bits[i]
		}
	}
	return result, err
}

// onTrigger records where a debug register has stopped t. Its tracer is told when t is next resumed.
func (r *recorder) onTrigger(t *task) error {
	const int3 = 0xcc
	if err := t.noteHits(); err != nil {
		return err
	}
	if !t.watch.armed() {
		return r.resume(t)
	}
	if bytes.Equal(t.space.mem.Peek(t.regs.PC(), 1), []byte{int3}) { // replay stops just after it anyway
		trapped, e := t.regs, r.begin(trace.KindPause, trace.AtFault)
		trapped.Rip++
		e.Regs, e.After = &trapped, &t.regs
		return r.pause(t, e)
	}
	var telling []linux.Addr
	triggers, _ := t.watch.debug.triggers()
	for _, tr := range triggers {
		if tr.Access != tracee.Execute {
			telling = append(telling, tr.Addr&^7)
		}
	}
	if err := r.ask(t); err != nil {
		return err
	}
	return r.stopAt(t, func() (*trace.Moment, error) { return t.space.namer.Here(t.Thread, t.process.pid, &t.regs, telling) })
}

// reportTrap tells the tracer of the end of a step, or of hits.
func (w *watch) reportTrap() {
	info := tracee.StepSignal(w.target.regs.PC())
	if w.debug[debugStatus] = statusReserved | w.hits; w.stepped {
		w.debug[debugStatus] |= statusStep
	} else {
		le.PutUint32(info[8:], tracee.CodeHardware)
	}
	w.step, w.stepped, w.hits = false, false, 0
	w.add(report{status: stoppedBy(unix.SIGTRAP), regs: w.target.regs, info: info})
}
