package replay

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/probe"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// process is a real, stopped process. Its general registers mean nothing between runs.
type process struct {
	live     *tracee.Thread
	mem      *tracee.Memory
	agent    agent.Control
	engine   *probe.Engine
	fdSocket fdSocket
	idle     linux.Regs          // to inject calls with
	segments *tracee.ThreadAreas // that the real thread has
}

// newProcess wraps a real process, which inherits from parent.
func newProcess(live *tracee.Thread, parent *process) (*process, error) {
	mem, err := tracee.OpenMemory(live.Tid)
	if err != nil {
		return nil, err
	}
	return &process{live: live, mem: mem, agent: agent.Control{Mem: mem},
		engine: probe.NewEngine(live, mem, parent.engine), fdSocket: parent.fdSocket, idle: parent.idle, segments: parent.segments}, nil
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
	tid, err := p.agent.Inject(p.live, &p.idle, agent.Call{Nr: unix.SYS_CLONE, Args: linux.Args{forkFlags}})
	if err != nil {
		return nil, fmt.Errorf("cannot fork a replayed process: %w", err)
	}
	child := tracer.Thread(tracee.Tid(tid))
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
	files []sentFile
}

func (c *layoutChange) mapFile(r linux.Range, prot uint32, path string, offset uint64, shared bool) error {
	if len(c.files) == maxSentFiles {
		if err := c.flush(); err != nil {
			return err
		}
	}
	file, flags := sentFile{path, unix.O_RDONLY}, uint64(unix.MAP_PRIVATE)
	if shared {
		file.access, flags = unix.O_RDWR, unix.MAP_SHARED
	}
	if !slices.Contains(c.files, file) {
		c.files = append(c.files, file)
	}
	fd := uint64(slices.Index(c.files, file) + 1)
	c.calls = append(c.calls, agent.Call{Nr: unix.SYS_MMAP,
		Args: linux.Args{uint64(r.Start), r.Len(), uint64(prot), flags | unix.MAP_FIXED | unix.MAP_NORESERVE, fd, offset}})
	return nil
}

func (c *layoutChange) flush() error {
	calls, files := c.calls, c.files
	c.calls, c.files = nil, nil
	if len(files) == 0 {
		return c.inject(calls...)
	}
	receive, err := c.sendFiles(files)
	if err != nil {
		return err
	}
	var closes []agent.Call
	for i := range files {
		closes = append(closes, agent.Call{Nr: unix.SYS_CLOSE, Args: linux.Args{uint64(i + 1)}})
	}
	if err = c.inject(slices.Concat([]agent.Call{receive}, calls, closes)...); err != nil {
		_ = c.inject(closes...) // err says more
	}
	return err
}
