package replay

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/probe"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// process is a real, stopped process. Its general registers mean nothing between runs.
type process struct {
	live   *tracee.Thread
	mem    *tracee.Memory
	agent  agent.Control
	engine *probe.Engine
	idle   linux.Regs // to inject calls with
}

func newProcess(live *tracee.Thread, parent *process) (*process, error) {
	mem, err := tracee.OpenMemory(live.Tid)
	if err != nil {
		return nil, err
	}
	p := &process{live: live, mem: mem, agent: agent.Control{Mem: mem}}
	var engine *probe.Engine
	if parent != nil {
		p.idle, engine = parent.idle, parent.engine
	}
	p.engine = probe.NewEngine(live, mem, engine)
	return p, nil
}

func (p *process) inject(calls ...agent.Call) error {
	if len(calls) == 0 {
		return nil
	}
	_, err := p.agent.Inject(p.live, &p.idle, calls...)
	return err
}

// fork copies the process. The copy is our child too, so that we can reap it.
func (p *process) fork(tracer *tracee.Tracer) (*process, error) {
	regs := p.idle
	regs.Rip, regs.Rax = uint64(agent.CallOne), unix.SYS_CLONE
	regs.SetArgs(linux.Args{unix.CLONE_PARENT | uint64(unix.SIGCHLD)})
	tid, err := p.live.RunOurs(&regs)
	if err != nil {
		return nil, err
	}
	if tid == 0 {
		return nil, fmt.Errorf("cannot fork a replayed process: %w", unix.Errno(-regs.R13))
	}
	child := tracer.Thread(tid)
	if err := child.Expect(tracee.Interrupted); err != nil {
		return nil, err
	}
	return newProcess(child, p)
}

func (p *process) kill() {
	p.mem.Close()
	p.live.Kill()
}

func unmap(r linux.Range) agent.Call {
	return agent.Call{Nr: unix.SYS_MUNMAP, Args: linux.Args{uint64(r.Start), r.Len()}}
}

func mapAnonymous(r linux.Range, prot uint32) agent.Call {
	return agent.Call{Nr: unix.SYS_MMAP, Args: linux.Args{uint64(r.Start), r.Len(), uint64(prot),
		unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_FIXED | unix.MAP_NORESERVE, ^uint64(0)}}
}

// layoutChange gathers calls that change a process's mappings, to make them in one stop.
type layoutChange struct {
	*process
	calls []agent.Call
	paths []byte
}

// mapFile maps a file through descriptor 0, which is always the lowest free one.
func (c *layoutChange) mapFile(r linux.Range, prot uint32, path string, offset uint64, shared bool) error {
	if len(c.paths)+len(path) >= agent.StringsSize {
		if err := c.flush(); err != nil {
			return err
		}
	}
	access, flags := uint64(unix.O_RDONLY), uint64(unix.MAP_PRIVATE)
	if shared {
		access, flags = unix.O_RDWR, unix.MAP_SHARED
	}
	c.calls = append(c.calls,
		agent.Call{Nr: unix.SYS_OPEN, Args: linux.Args{uint64(agent.Strings) + uint64(len(c.paths)), access}},
		agent.Call{Nr: unix.SYS_MMAP, Args: linux.Args{uint64(r.Start), r.Len(), uint64(prot), flags | unix.MAP_FIXED | unix.MAP_NORESERVE, 0, offset}},
		agent.Call{Nr: unix.SYS_CLOSE})
	c.paths = append(append(c.paths, path...), 0)
	return nil
}

func (c *layoutChange) flush() error {
	calls, paths := c.calls, c.paths
	c.calls, c.paths = nil, nil
	if err := c.mem.Write(agent.Strings, paths); err != nil {
		return err
	}
	return c.inject(calls...)
}
