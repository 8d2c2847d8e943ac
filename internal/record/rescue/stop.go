package rescue

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/ledger"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// pollInterval is the time between looks at something that the kernel does not announce.
const pollInterval = 200 * time.Microsecond

// stopAll seizes and stops every thread, including those that were being born when the recorder went.
func (r *rescue) stopAll() (err error) {
	for found := true; found; {
		before := len(r.threads)
		var fresh []*thread
		for _, p := range slices.Collect(maps.Values(r.processes)) {
			seized, failure := r.seizeThreads(p)
			if fresh = append(fresh, seized...); failure != nil {
				err = errors.Join(err, failure)
				delete(r.processes, p.pid)
			}
		}
		for _, t := range fresh {
			t.inVfork = t.isCloning(unix.CLONE_VFORK)
			if !t.inVfork && t.await() != nil {
				t.drop()
			}
		}
		found = r.findChildren() || len(r.threads) > before || r.awaitVforks()
	}
	return err
}

func (r *rescue) seizeThreads(p *process) (seized []*thread, err error) {
	tids, _ := p.pid.List("task") // it may have ended
	for _, tid := range tids {
		if _, seen := r.threads[tracee.Tid(tid)]; seen {
			continue
		}
		t := &thread{process: p, space: p.space, ledger: r.ledger, id: tracee.Tid(tid)}
		r.threads[t.id] = t
		t.Thread, err = r.seize(t.id)
		if tracee.Gone(err) {
			continue
		} else if err != nil {
			return seized, fmt.Errorf("cannot take over process %d, which will end: %w", p.pid, err)
		}
		t.noted, t.known = ledger.Threads.Get(r.ledger, t.id)
		if !t.known {
			t.inherit(r.creatorOf(p))
		}
		seized, p.space.threads = append(seized, t), append(p.space.threads, t)
	}
	return seized, nil
}

// seize waits until the recorder's thread has got far enough in ending to give tid up.
func (r *rescue) seize(tid tracee.Tid) (*tracee.Thread, error) {
	for ; ; time.Sleep(pollInterval) {
		t, err := r.tracer.Seize(tid)
		if !errors.Is(err, unix.EPERM) || tracee.Gone(err) {
			return t, err
		}
		status, _ := tid.Read("status")
		if tracee.Field(status, "TracerPid") != strconv.Itoa(int(r.recorder.Tracer)) {
			return r.tracer.Seize(tid)
		}
	}
}

// creatorOf returns the id of the thread that may have started a thread of p which the ledger lacks, or 0.
func (r *rescue) creatorOf(p *process) tracee.Tid {
	if p.creator != 0 {
		return p.creator
	}
	tids, _ := p.pid.List("task")
	for _, tid := range tids {
		noted, _ := ledger.Threads.Get(r.ledger, tracee.Tid(tid))
		if flags, ok := cloneFlags(&noted); ok && flags&unix.CLONE_THREAD != 0 {
			return tracee.Tid(tid)
		}
	}
	return 0
}

// cloneFlags reports whether a thread is in a call that starts another.
func cloneFlags(noted *ledger.Thread) (flags uint64, ok bool) {
	if noted.Phase == tracee.Resting || noted.Entry.Row() == nil || noted.Entry.Row().Role != linux.RoleClone {
		return 0, false
	}
	return proc.CloneFlags(noted.Entry.Call(), noted.Entry.Args()), true
}

func (t *thread) isCloning(flag uint64) bool {
	flags, _ := cloneFlags(&t.noted)
	return flags&flag != 0 && t.noted.Phase == tracee.Calling && !t.newborn
}

// findChildren adds the processes that have been forked, and that the ledger lacks. It reports whether there were any.
func (r *rescue) findChildren() (found bool) {
	for _, t := range r.threads {
		flags, cloning := cloneFlags(&t.noted)
		if !cloning || t.newborn || flags&unix.CLONE_THREAD != 0 {
			continue
		}
		for _, pid := range tracee.Children(t.process.pid) {
			// An older child is in the ledger, or was there before the agent.
			_, old := ledger.Processes.Get(r.ledger, pid)
			if maps, _ := pid.MappingsOver(agent.Region); old || r.processes[pid] != nil || len(maps) == 0 || !isAgent(maps[0]) {
				continue
			}
			child := &process{Process: t.process.Process, pid: pid, space: t.space, creator: t.id}
			if flags&unix.CLONE_VM == 0 {
				r.unborn--
				child.space = r.space(r.unborn, t.space.noted)
			}
			r.processes[pid], found = child, true
		}
	}
	return found
}

// awaitVforks reports whether some thread in a vfork has neither stopped, nor yet got a child to wait for.
func (r *rescue) awaitVforks() (again bool) {
	for _, s := range r.spaces {
		waiting, sharing := 0, map[*process]bool{}
		for _, t := range slices.Clone(s.threads) {
			if t.inVfork {
				stop, err := t.WaitUntil(tracee.Now() + pollInterval)
				if errors.Is(err, tracee.ErrTimeout) {
					waiting++
				} else {
					t.inVfork, again = false, true
					if err != nil || t.take(stop) != nil {
						t.drop()
					}
				}
			}
			sharing[t.process] = true
		}
		again = again || waiting > 0 && waiting >= len(sharing)
	}
	return again
}

// await takes the stop that seizing has asked for.
func (t *thread) await() error {
	stop, err := t.Wait()
	if err != nil {
		return err
	}
	return t.take(stop)
}

func (t *thread) drop() { t.space.threads = proc.Without(t.space.threads, t) }
