package gdb

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
)

type checkpoint struct {
	id      int
	where   string
	session *session.Session
	mark    *timeline.Mark
}

// position is a place to restart from: a checkpoint, or else the end of an event.
type position struct {
	inferior      *inferior
	event         trace.Seq
	mark          *timeline.Mark
	stopOnArrival bool // the debugger is to stop there
}

const commandHelp = "commands: when, checkpoint [LABEL], info checkpoints, delete checkpoint N, goto [cN|EVENT]"

var commands = map[string]func(c *connection, arg string) (string, error){
	"when": func(c *connection, _ string) (string, error) {
		return fmt.Sprintf("Completed event: %d", c.Event()), nil
	},
	"when-tid": func(c *connection, _ string) (string, error) { return fmt.Sprintf("Current tid: %d", c.current), nil },
	"pin-thread": func(c *connection, _ string) (string, error) {
		c.pinned, c.lines = c.current, lineSteps{}
		return "", nil
	},
	"line-steps": func(c *connection, arg string) (string, error) {
		how, version, _ := strings.Cut(arg, " ")
		major, _ := strconv.Atoi(version) // With none, it is taken for an old GDB.
		c.lines = lineSteps{announced: true, overCalls: how == "over", wholeLines: major >= 15}
		return "", nil
	},
	"checkpoint":        (*connection).addCheckpoint,
	"info checkpoints":  (*connection).listCheckpoints,
	"delete checkpoint": (*connection).deleteCheckpoint,
	"goto":              (*connection).planJump,
}

func (c *connection) runCommand(line string) (string, error) {
	for name, command := range commands {
		if arg, ok := strings.CutPrefix(line+" ", name+" "); ok {
			return command(c, strings.TrimSpace(arg))
		}
	}
	return "", errors.New(commandHelp)
}

// monitor fails the packet along with the command, which ends the script that sent it.
func (c *connection) monitor(f *fields) string {
	line := f.hex("")
	if f.bad {
		return replyMalformed
	}
	text, err := c.runCommand(strings.TrimSpace(string(line)))
	if err != nil {
		c.printRemark(err.Error())
		return replyRefused
	}
	if text != "" {
		c.print(text + "\n")
	}
	return replyOK
}

// rrCommand takes NAME:TID[:HEX-ARG]..., and the older HEX-NAME[:HEX-ARG]...
func (c *connection) rrCommand(f *fields) string {
	line := f.text(":")
	if name, err := hex.DecodeString(line); err == nil {
		line = string(name)
	} else {
		f.text(":")
	}
	for f.rest != "" {
		line += " " + string(f.hex(":"))
	}
	if f.bad {
		return replyMalformed
	}
	text, err := c.runCommand(line)
	if err != nil {
		text = err.Error()
	}
	return toHex(text + "\n")
}

func (c *connection) addCheckpoint(label string) (string, error) {
	if c.threadInCall(0) != nil {
		return "", errors.New("a checkpoint cannot be made within a called function")
	}
	mark, err := c.Mark()
	if err != nil {
		return "", err
	}
	c.lastCheckpoint++
	where := cmp.Or(strings.Join(strings.Fields(label), " "), c.threadOr(c.current).Regs.PC().String())
	c.checkpoints = append(c.checkpoints, checkpoint{c.lastCheckpoint, where, c.Session, mark})
	return fmt.Sprintf("Checkpoint %d at %s", c.lastCheckpoint, where), nil
}

func (c *connection) listCheckpoints(string) (string, error) {
	if len(c.checkpoints) == 0 {
		return "No checkpoints.", nil
	}
	text := "ID\tWhen\tWhere"
	for _, cp := range c.checkpoints {
		text += fmt.Sprintf("\n%d\t%d\t%s", cp.id, cp.mark.Event, cp.where)
	}
	return text, nil
}

func (c *connection) findCheckpoint(id string) (int, error) {
	if i := slices.IndexFunc(c.checkpoints, func(cp checkpoint) bool { return strconv.Itoa(cp.id) == id }); i >= 0 {
		return i, nil
	}
	return 0, fmt.Errorf(`there is no checkpoint %q; "info checkpoints" lists them`, id)
}

func (c *connection) deleteCheckpoint(id string) (string, error) {
	i, err := c.findCheckpoint(id)
	if err != nil {
		return "", err
	}
	if cp := c.checkpoints[i]; cp.session == c.Session {
		cp.mark.Release()
	} else {
		_ = cp.session.Do(context.Background(), func() error { cp.mark.Release(); return nil }) // The work cannot fail.
	}
	c.checkpoints = slices.Delete(c.checkpoints, i, i+1)
	return fmt.Sprintf("Deleted checkpoint %s.", id), nil
}

// planJump has the next restart or resume go to a checkpoint, an event or the beginning.
func (c *connection) planJump(target string) (string, error) {
	to := position{inferior: c.inferior, stopOnArrival: true}
	if target == "" && !slices.Contains(c.known, c.first) {
		to.inferior = c.first
	}
	to.event = to.inferior.Entry
	if id, ok := strings.CutPrefix(target, "c"); ok {
		i, err := c.findCheckpoint(id)
		if err != nil {
			return "", err
		}
		to.event, to.mark = c.checkpoints[i].mark.Event, c.checkpoints[i].mark
		to.inferior = c.all[slices.IndexFunc(c.all, func(in *inferior) bool { return in.Session == c.checkpoints[i].session })]
		if to.inferior != c.inferior && slices.Contains(c.known, to.inferior) {
			return "", fmt.Errorf("checkpoint %s is in process %d; select that with \"inferior\" first", id, to.inferior.process.Pid)
		}
	} else if target != "" {
		n, err := strconv.ParseUint(target, 10, 64)
		to.event = trace.Seq(n)
		if err != nil || to.event > c.Trace.Last {
			return "", fmt.Errorf("there is no event %q; the last is %d", target, c.Trace.Last)
		}
	}
	c.jump = &to
	return "", nil
}

func (c *connection) takeJump() error {
	to := *c.jump
	if to.inferior != c.inferior {
		c.jump = nil
		return errors.New(`that is in another process; use "restart"`)
	}
	stop, err := c.move(func() (timeline.Stop, error) {
		if to.mark != nil {
			return c.Goto(to.mark)
		}
		return c.Seek(to.event)
	})
	c.jump = nil
	if err != nil {
		return err
	}
	if stop.Reason == timeline.Diverged {
		c.printRemark(stop.Err.Error())
	}
	c.Stop, c.stopOnArrival = stop, to.stopOnArrival || stop.Reason == timeline.Interrupted
	return nil
}

// restart handles vRun. GDB's plain "run" goes on from the beginning; all else stops on arrival.
func (c *connection) restart(f *fields) string {
	f.text(";")
	target := string(f.hex(";"))
	if f.bad {
		return replyMalformed
	}
	if left := c.general; left != c.inferior { // GDB's inferior stands for this process from now on.
		c.add(c.inferior)
		c.drop(left)
		c.symbolsFor, c.catches = left.symbolsFor, left.catches
	}
	c.inVfork = false
	if c.jump == nil {
		if _, err := c.planJump(target); err != nil {
			return replyRefused
		}
		c.jump.stopOnArrival = target != "" || c.client == clientDelve
	}
	c.endDiversion()
	clear(c.points)
	// GDB now reads memory as the program that it has symbols for. A jump into another
	// program waits for the next resume, whose reply can announce an exec.
	if c.client != clientGDB || imageOf(c.Trace, c.programAt(c.jump.event)) == c.symbolsFor {
		if err := c.takeJump(); err != nil {
			return replyRefused
		}
	}
	return c.stopReply(c.Stop.Tid, sigTrap, "")
}

func (c *connection) programAt(event trace.Seq) trace.SpaceID {
	spaces := c.Process().Spaces
	for _, id := range slices.Backward(spaces) {
		if space := c.Trace.Space(id); space != nil && space.First <= event {
			return id
		}
	}
	return spaces[0]
}
