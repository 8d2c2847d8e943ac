// Package replay runs a trace again. An address space is one real process with
// one real thread, into which the recorded threads' registers are switched. It
// holds no file, handler or timer, so a fork of it is a whole checkpoint.
package replay

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/diag"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/moment"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

var le = binary.LittleEndian

// Host owns the processes of any number of Machines. All belong to the
// goroutine that made it, which stays locked to its thread.
type Host struct {
	Trace *trace.Trace
	// Names gives the path under which each of the trace's files was mapped, once it has been.
	Names map[trace.FileID]string
	// Warn, if set, is told of what replay has had to overlook.
	Warn func(message string)

	foreign     bool // another model of processor made the recording
	cannotFault bool // that one could trap cpuid, and this one cannot

	ignored  moment.IgnoredPages
	tracer   *tracee.Tracer
	fdSocket fdSocket
	template *process // holds nothing but the agent; each exec starts from a fork of it
	paths    map[trace.FileID]string
	hints    map[trace.Seq]hint
	rewinds  map[linux.Addr]int // for each page of code, how often the program has touched a patch there
	stretch  *stretch           // nil if each event must be run by itself
}

// NewHost prepares to replay t.
func NewHost(t *trace.Trace) (*Host, error) {
	if agent.Present() {
		return nil, errors.New("a replay cannot run inside a recording; run it outside")
	}
	if err := agent.Place(cmp.Or(t.Header.AgentBase, agent.UsualBase)); err != nil {
		return nil, trace.Damaged(t.Dir, "%v", err)
	}
	if err := cpu.CanReplay(&t.Header.CPU); err != nil {
		return nil, err
	}
	tracer, err := tracee.NewTracer()
	if err != nil {
		return nil, err
	}
	socket, err := newFdSocket()
	if err != nil {
		tracer.Close()
		return nil, err
	}
	h := &Host{Trace: t, tracer: tracer, fdSocket: socket, ignored: moment.IgnoredPages{}, Names: map[trace.FileID]string{},
		paths: map[trace.FileID]string{}, hints: map[trace.Seq]hint{}, rewinds: map[linux.Addr]int{}}
	h.foreign, h.cannotFault = t.Header.CPU.Model != cpu.Model(), t.Header.CPU.CPUIDFaulting && !cpu.CanFault()
	// Only our own agent is known to follow our scripts.
	if bytes.Equal(t.Header.Agent, agent.Code) && !diag.Events {
		h.stretch = &stretch{script: agent.Script{Bases: agent.HasBases()}, regs: map[*Thread]*linux.Regs{}}
	}
	if err := h.startTemplate(); err != nil {
		h.Close()
		return nil, fmt.Errorf("cannot start a process to replay in: %w", err)
	}
	return h, nil
}

// Close ends every process.
func (h *Host) Close() {
	if h.template != nil {
		h.template.kill()
	}
	h.tracer.Close()
	h.fdSocket.close()
}

// Stops counts the ptrace stops so far.
func (h *Host) Stops() uint64 { return h.tracer.Stops }

// Interrupt makes the current or next run return Paused. Any goroutine may call it.
func (h *Host) Interrupt() { h.tracer.Wake() }

// templateProgram is an executable that holds only the agent.
func templateProgram(code []byte) []byte {
	const headerSize, segmentSize = 64, 56
	var b bytes.Buffer
	header := elf.Header64{Type: uint16(elf.ET_EXEC), Machine: uint16(elf.EM_X86_64), Version: 1, Entry: uint64(agent.Trap),
		Phoff: headerSize, Ehsize: headerSize, Phentsize: segmentSize, Phnum: 2}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	_ = binary.Write(&b, le, header)
	_ = binary.Write(&b, le, []elf.Prog64{
		{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_W | elf.PF_X), Off: linux.PageSize,
			Vaddr: uint64(agent.Base), Filesz: uint64(len(code)), Memsz: agent.CodeSize, Align: linux.PageSize},
		{Type: uint32(elf.PT_GNU_STACK), Flags: uint32(elf.PF_R | elf.PF_W)},
	})
	b.Write(make([]byte, linux.PageSize-b.Len()))
	b.Write(code)
	return b.Bytes()
}

func (h *Host) startTemplate() error {
	program, err := executableFile(templateProgram(h.Trace.Header.Agent))
	if err != nil {
		return err
	}
	defer program.Close() //nolint:errcheck // it has no name
	thread, err := h.tracer.Start(&tracee.Launch{Path: fmt.Sprintf("/proc/self/fd/%d", program.Fd()),
		Argv: []string{"reprise-replay"}, Filter: filter(), OwnSession: true, Input: h.fdSocket.theirs})
	if err != nil {
		return err
	}
	if err := thread.Continue(0); err != nil {
		return err
	}
	if err := thread.Expect(tracee.CallEntered); err != nil {
		return err
	}
	if err := thread.SkipExitingStop(); err != nil {
		return err
	}
	h.template, err = newProcess(thread, &process{fdSocket: h.fdSocket})
	if err != nil {
		return err
	}
	if err := thread.Regs(&h.template.idle); err != nil {
		return err
	}
	// One call at a time, since there is no memory yet for a list.
	data := linux.Range{Start: agent.Base + agent.CodeSize, End: agent.End}
	calls := []agent.Call{unmap(linux.Range{End: agent.Base}), unmap(linux.Range{Start: data.Start, End: linux.UserEnd}),
		mapAnonymous(data, unix.PROT_READ|unix.PROT_WRITE|unix.PROT_EXEC)}
	inherited, _ := os.ReadDir(thread.Tid.Path("fd"))
	for _, entry := range inherited {
		if fd, _ := strconv.ParseUint(entry.Name(), 10, 32); fd != 0 {
			calls = append(calls, agent.Call{Nr: unix.SYS_CLOSE, Args: linux.Args{fd}})
		}
	}
	if h.Trace.Header.CPU.CPUIDFaulting && !h.cannotFault {
		calls = append(calls, agent.Call{Nr: unix.SYS_ARCH_PRCTL, Args: linux.Args{cpu.SetCPUID, 0}})
	}
	for _, call := range calls {
		if err := h.template.inject(call); err != nil {
			return err
		}
	}
	return h.template.agent.Load(nil)
}

// path locates one of the trace's files, and checks it the first time.
func (h *Host) path(id trace.FileID) (string, error) {
	if path, ok := h.paths[id]; ok {
		return path, nil
	}
	path, err := h.Trace.Path(id)
	if err == nil {
		err = h.Trace.Verify(id)
	}
	if err == nil {
		path, err = mappable(path, id)
	}
	if err == nil {
		h.paths[id] = path
	}
	return path, err
}
