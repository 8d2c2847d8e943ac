package record

import (
	"cmp"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
)

// noteGeneratedCode pins a process that makes executable memory, on a machine
// that cannot trap cpuid. No scan has seen that code, and cpuid tells cores apart.
func (r *recorder) noteGeneratedCode(t *task, prot uint32) error {
	s := t.space
	if prot&unix.PROT_EXEC == 0 || r.CPU.CPUIDFaulting || s.Core != 0 {
		return nil
	}
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(int(t.Tid), &allowed); err != nil {
		return err
	}
	// Concurrent recordings, and the processes of one, start from different cores.
	r.nextCore++
	core := -1
	for skip := (int(r.root.pid) + r.nextCore) % allowed.Count(); skip >= 0; {
		if core++; allowed.IsSet(core) {
			skip--
		}
	}
	var only unix.CPUSet
	only.Set(core)
	for _, member := range s.tasks {
		member.affinity, member.unpinned = cmp.Or(member.affinity, &allowed), &allowed
		_ = unix.SchedSetaffinity(int(member.Tid), &only) // fails only for a dying thread
	}
	s.Core = core + 1
	r.warnOfGeneratedCode(t)
	r.out.PutSpace(s.Space)
	return nil
}

func (r *recorder) unpin(t *task) {
	if t.unpinned == nil {
		return
	}
	if r.told.set == nil {
		t.unpinned, t.affinity = t.affinity, nil
	}
	_ = unix.SchedSetaffinity(int(t.Tid), t.unpinned) // or it stays where it is
	t.unpinned = nil
}

func setBytes(set *unix.CPUSet) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(set)), unsafe.Sizeof(*set))
}

func (r *recorder) prepareGetAffinity(t *task, c *call) error {
	if target, ok := r.known(t, c.Args[0]); ok && target.affinity != nil {
		believed := setBytes(target.affinity)
		c.onSuccess(func(e *trace.Event) error {
			op := trace.Op{Kind: trace.OpWrite, Addr: linux.Addr(c.Args[2]), Data: believed[:min(int(c.Result), len(believed))]}
			e.Ops = append(e.Ops, op)
			return t.space.mem.Write(op.Addr, op.Data)
		})
	}
	return nil
}

func (r *recorder) prepareSetAffinity(t *task, c *call) error {
	target, ok := r.known(t, c.Args[0])
	if !ok || target.affinity == nil {
		return nil
	}
	var wanted unix.CPUSet
	b := setBytes(&wanted)
	if copy(b, t.space.mem.Peek(linux.Addr(c.Args[2]), min(int(uint32(c.Args[1])), len(b)))); wanted.Count() == 0 {
		return refusal(unix.EINVAL)
	}
	target.affinity = &wanted
	return answer(0)
}

// inheritedFileLimit returns the limit on descriptors that we were started
// with. Go raises it at start-up, and puts it back only on the way into an exec.
func inheritedFileLimit() *unix.Rlimit {
	var raised, inherited unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &raised) != nil {
		return nil
	}
	_ = syscall.Exec("", nil, nil) // fails, as it must
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &inherited)
	_ = unix.Setrlimit(unix.RLIMIT_NOFILE, &raised)
	return &inherited
}
