package agent

import (
	"time"

	"golang.org/x/sys/unix"
)

// A call that tracing has woken starts again, with what is left of its timeout. So the agent notes when a call with a
// timeout begins. It cannot see that of a socket, and times all calls that could have one once the program has set any.

const offBegan, offTimesSockets = 56, 22 // in struct control, and in struct tables

// TimeSockets has the agents that are installed from now on time their calls on sockets.
func (t Tables) TimeSockets() { t[offTimesSockets] = 1 }

// TimeSockets has this agent do so.
func (c Control) TimeSockets() error { return c.Mem.Write(tables+offTimesSockets, []byte{1}) }

// Waited returns how long ago the thread that has the turn began its last call that can block, or 0 if that was not timed.
func (c Control) Waited() time.Duration {
	var now unix.Timespec
	if began, _ := c.Mem.Word(control + offBegan); began != 0 && unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) == nil {
		return time.Duration(max(now.Nano()-int64(began), 0))
	}
	return 0
}
