package record

import (
	"maps"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/moment"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/ptrace"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// prepare does what a call needs before it is made. It may return a proc.Answer or a proc.Postponement.
func (r *recorder) prepare(t *proc.Task, c *proc.Call) error {
	if c.Row.Role == linux.RoleCancelled {
		return proc.Answer(t.Regs.Rax)
	}
	if c.Row == proc.UnknownCall {
		r.warn("the program made system call %d, which reprise does not know; it got ENOSYS", uint32(c.Entry.OrigRax))
	}
	if err := r.seccomp.Enforce(t, c); err != nil {
		return err
	}
	t.Unpack(c)
	if err := r.async.BeforeCall(t); err != nil {
		return err
	}
	if err := r.failsafe.Prepare(t, c); err != nil {
		return err
	}
	if c.Nr == unix.SYS_WAIT4 { // it has no role, since the agent may record it
		return r.prepareWait(t, c)
	}
	if c.Row.Refuse != 0 {
		return proc.Refuse(c.Row.Refuse)
	}
	if err := r.mappings.Exposure(t.Space).PrepareLook(t, c); err != nil {
		return err
	}
	if c.Row.Sink != nil {
		if err := r.prepareSink(t, c); err != nil {
			return err
		}
	}
	r.handoffs.PrepareFutex(t, c)
	if err := r.fairness.Prepare(t, c); err != nil {
		return err
	}
	if c.Row.Role == linux.RoleClone {
		r.processor.BeforeClone(t)
	}
	if r.reflinks {
		r.mappings.PrepareClonedRead(t, c)
	}
	if c.Row.Opaque {
		return r.prepareOpaque(t, c)
	}
	if role := r.roles[c.Row.Role]; role != nil {
		return role(t, c)
	}
	return nil
}

// allRoles gathers the function for each role of the system call table.
func (r *recorder) allRoles() proc.Roles {
	roles := proc.Roles{
		linux.RoleClone:       r.prepareClone,
		linux.RoleExec:        r.prepareExec,
		linux.RoleExit:        r.prepareExit,
		linux.RoleWait:        r.prepareWait,
		linux.RoleOpenHow:     r.prepareOpenHow,
		linux.RoleSigreturn:   prepareSigreturn,
		linux.RoleSigaction:   proc.PrepareSigaction,
		linux.RoleCredentials: proc.PrepareCredentials(r.warn),
		linux.RoleDumpable:    proc.PrepareDumpable,
		linux.RoleContinue:    proc.PrepareContinue,
		linux.RoleSetName:     prepareSetName,
		linux.RoleClose:       prepareClose,
		linux.RoleDup:         prepareClose,
		linux.RoleDescriptors: prepareClose,
		linux.RolePretend:     func(*proc.Task, *proc.Call) error { return proc.Answer(0) },
	}
	for _, part := range []proc.Roles{r.mappings.Roles(), r.processor.Roles(), r.futexes.Roles(), r.seccomp.Roles(), r.ptrace.Roles(), r.transfers.Roles(),
		r.rings.Roles(r.mappings.Roles()), r.aio.Roles()} {
		maps.Copy(roles, part)
	}
	return roles
}

// completeDeferred adds to e the effects of a call that the agent made.
func (r *recorder) completeDeferred(t *proc.Task, c *proc.Call, file agent.Stamp, e *trace.Event) error {
	switch {
	case c.Row != nil && c.Row.Role == linux.RoleSetFS:
		e.After.FsBase = c.Args[1]
		return nil
	case c.Row != nil && c.Row.Role == linux.RoleTidAddress:
		return r.roles[c.Row.Role](t, c)
	}
	return r.mappings.CompleteDeferred(t, c, file, e)
}

func (r *recorder) prepareWait(t *proc.Task, c *proc.Call) error {
	if ptrace.WaitsForClones(c) {
		r.snapshots.NeverFork(t.Process)
	}
	return r.ptrace.PrepareWait(t, c)
}

func prepareSigreturn(t *proc.Task, c *proc.Call) error {
	c.Then(func(e *trace.Event) (err error) {
		t.ForgetRights()
		e.Xstate, err = t.Xstate()
		return err
	})
	return nil
}

// prepareClose keeps the agent's knowledge of descriptors true. Other threads
// may run during the call, so it forgets both before and after.
func prepareClose(t *proc.Task, c *proc.Call) error {
	forget := func(*trace.Event) error {
		if arg, ok := agent.FreedArgument(c.Row); ok {
			return t.Space.Agent.Forget(uint32(c.Args[arg]))
		}
		return t.Space.Agent.ForgetAll()
	}
	c.Then(forget)
	return forget(nil)
}

// prepareSink sees to a call that changes a file, which may be mapped or be the recording's output.
func (r *recorder) prepareSink(t *proc.Task, c *proc.Call) error {
	var (
		st   unix.Stat_t
		path string
		err  error
	)
	sink := c.Row.Sink
	fd := int32(c.Args[sink.Fd])
	if sink.Kind == linux.SinkPath {
		path = t.PathArgument(c.Args, sink.Fd)
		err = tracee.Stat(path, &st)
	} else {
		err = t.Tid.StatFd(fd, &st)
	}
	if err != nil {
		return nil //nolint:nilerr // the kernel refuses it
	}
	if sink.Kind <= linux.SinkKernel {
		prepareNameFile(r.table, t, c, fd, &st)
		if err := r.streams.PrepareWrite(t, c, fd, &st); err != nil {
			return err
		}
	}
	return r.mappings.PrepareWrite(t, c, path, &st)
}

// prepareOpenHow sees to an openat2 that truncates. Its flags are in memory, out of the table's sight.
func (r *recorder) prepareOpenHow(t *proc.Task, c *proc.Call) error {
	if flags, _ := t.Space.Mem.Word(linux.Addr(c.Args[2])); flags&unix.O_TRUNC == 0 {
		return nil
	}
	truncating := *c.Row
	truncating.Sink, truncating.Role = &linux.Sink{Fd: 1, Kind: linux.SinkPath}, linux.RoleNone
	c.Row = &truncating
	return r.prepareSink(t, c)
}

// prepareOpaque finds a call's outputs by comparing all memory before and after.
func (r *recorder) prepareOpaque(t *proc.Task, c *proc.Call) error {
	if c.Nr == unix.SYS_IOCTL && isGPU(t.Tid.FdPath(int32(c.Args[0]))) {
		r.warn("the program was kept from the GPU, whose writes to memory cannot be recorded")
		return proc.Refuse(unix.ENODEV)
	}
	name, _, _ := strings.Cut(linux.FormatCall(uint64(c.Nr), c.Args, nil), "(")
	r.warn("%s request %#x is unknown to reprise, which records the memory that it changes; that is slow",
		name, uint32(c.Args[linux.Row(uint64(c.Nr)).Mux.Arg]))
	if moment.HasUnlisted(t.Tid) {
		r.warn("%s has a writable mapping that is too large to search before Linux 6.7; replay will diverge if that request writes there", t.Space.Exe)
	}
	known, err := t.PageHashes()
	c.Then(func(e *trace.Event) (err error) {
		e.Ops, err = t.CaptureChanged(e.Ops, known)
		return err
	})
	return err
}

// isGPU reports whether path is a graphics device. Libraries render in software if its requests fail.
func isGPU(path string) bool {
	const drm, nvidia = 226, 195 // major numbers
	var st unix.Stat_t
	return tracee.Stat(path, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFCHR &&
		(unix.Major(st.Rdev) == drm || unix.Major(st.Rdev) == nvidia)
}
