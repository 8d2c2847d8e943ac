package sites

import (
	"bytes"
	"debug/elf"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// vdso is the kernel's vDSO with each function replaced by its system call,
// since the real ones read pages that the kernel updates.
type vdso struct {
	image []byte
	sites []patch.Site

	// working is the copy that an agent may call, or nil; see clock.go.
	working    []byte
	clock      agent.Clock
	nextSearch time.Duration
}

var vdsoCalls = map[string]int{
	"__vdso_clock_gettime": unix.SYS_CLOCK_GETTIME, "__vdso_gettimeofday": unix.SYS_GETTIMEOFDAY,
	"__vdso_time": unix.SYS_TIME, "__vdso_getcpu": unix.SYS_GETCPU, "__vdso_clock_getres": unix.SYS_CLOCK_GETRES,
}

// ReplaceVDSO adds to e the mapping of a new program's vDSO, and puts our version there.
func (p *Patcher) ReplaceVDSO(t *proc.Task, e *trace.Event, op trace.Op) (err error) {
	ours := &p.vdso
	if t.Space.Arch == linux.I386 {
		ours = &p.vdso386
	}
	if *ours == nil {
		*ours, err = newVDSO(t.Space.Mem.Peek(op.Addr, int(op.Len)), p.Attached)
		if err != nil {
			return err
		}
	}
	v := *ours
	e.Ops = append(e.Ops, op, trace.Op{Kind: trace.OpWrite, Addr: op.Addr, Data: v.image})
	if err := t.Space.Mem.Write(op.Addr, v.image); err != nil {
		return err
	}
	return p.patchSites(t, e, op, v.sites)
}

// The vDSO's getrandom fails, so that a new program does without it. One that has been using it gets the system call.
const (
	noGetrandom = "\x48\xc7\xc0\xda\xff\xff\xff\xc3" // mov $-ENOSYS, %rax; ret
	// Only the query for its parameters fails, which has -1 for its fifth argument.
	plainGetrandom = "\x6a\xda\x58\x49\xff\xc0\x74\x07" + // push $-ENOSYS; pop %rax; inc %r8; jz to the ret
		"\xb8\x3e\x01\x00\x00\x0f\x05\xc3" // mov $SYS_getrandom, %eax; syscall; ret
)

func newVDSO(image []byte, attached bool) (*vdso, error) {
	f, err := elf.NewFile(bytes.NewReader(image))
	if err != nil {
		return nil, fmt.Errorf("cannot read the kernel's vDSO: %w", err)
	}
	symbols, err := f.DynamicSymbols()
	if err != nil {
		return nil, fmt.Errorf("cannot read the kernel's vDSO: %w", err)
	}
	v := &vdso{image: image}
	if f.Machine == elf.EM_386 {
		return v, rewrite386(image, symbols, f.Section(".eh_frame"))
	}
	v.keepWorking(symbols, f.Section(".text"))
	for _, sym := range symbols {
		if nr, ok := vdsoCalls[sym.Name]; ok {
			code := append(le.AppendUint32([]byte{0xb8}, uint32(nr)), 0x0f, 0x05, 0xc3) // mov $nr, %eax; syscall; ret
			copy(image[sym.Value:], code)
			clearUnwindRules(image, f.Section(".eh_frame"), sym.Value)
			v.sites = append(v.sites, patch.Site{Offset: sym.Value, Code: code[:7], At: 5, Cover: 5, Kind: patch.Syscall, Nr: nr})
		} else if sym.Name == "__vdso_getrandom" && attached {
			copy(image[sym.Value:], plainGetrandom)
			clearUnwindRules(image, f.Section(".eh_frame"), sym.Value)
			v.sites = append(v.sites, patch.Site{Offset: sym.Value + 8, Code: []byte(plainGetrandom[8:15]), At: 5, Cover: 5, Kind: patch.Syscall, Nr: unix.SYS_GETRANDOM})
		} else if sym.Name == "__vdso_getrandom" {
			copy(image[sym.Value:], noGetrandom)
		}
	}
	return v, nil
}

// keepWorking copies the image while it is whole. In the copy, a function that
// would fall back on a system call returns that call's number instead.
func (v *vdso) keepWorking(symbols []elf.Symbol, text *elf.Section) {
	const syscall, nops = "\x0f\x05", "\x66\x90"
	for _, sym := range symbols {
		switch at := agent.ClockCode + linux.Addr(sym.Value); sym.Name {
		case "__vdso_clock_gettime":
			v.clock.GetTime = at
		case "__vdso_gettimeofday":
			v.clock.GetTimeOfDay = at
		}
	}
	if text == nil || v.clock.GetTime == 0 || v.clock.GetTimeOfDay == 0 || len(v.image) > int(agent.ClockEnd-agent.ClockCode) {
		return
	}
	calls, sure := patch.Opcodes(v.image[text.Offset:][:text.Size], v.image, text.Offset, syscall)
	if !sure {
		return
	}
	v.working = bytes.Clone(v.image)
	for _, at := range calls {
		copy(v.working[text.Offset:][at:], nops)
	}
}

// clearUnwindRules tells unwinders that the function at offset start pushes nothing any more.
func clearUnwindRules(image []byte, frames *elf.Section, start uint64) {
	// An entry has a length, its CIE, a relative start, a size and an empty augmentation, and then its rules.
	const rules = 17
	if frames == nil {
		return
	}
	for at := frames.Offset; at+rules <= frames.Offset+frames.Size; {
		entry := image[at:][:4+le.Uint32(image[at:])]
		if len(entry) > rules && le.Uint32(entry[4:]) != 0 && at+8+uint64(int32(le.Uint32(entry[8:]))) == start && entry[rules-1] == 0 {
			clear(entry[rules:]) // DW_CFA_nop
		}
		at += uint64(len(entry))
	}
}
