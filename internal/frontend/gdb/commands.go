package gdb

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
)

type checkpoint struct {
	id    int
	where string
	mark  *timeline.Mark
}

// position is a place to restart from: a checkpoint, or else the end of an event.
type position struct {
	event trace.Seq
	mark  *timeline.Mark
	hold  bool // the debugger is to stop there
}

const commandHelp = "commands: when, checkpoint [LABEL], info checkpoints, delete checkpoint N, goto [cN|EVENT]"

var commands = map[string]func(s *session, arg string) (string, error){
	"when": func(s *session, _ string) (string, error) {
		return fmt.Sprintf("Completed event: %d", s.Timeline.Event()), nil
	},
	"when-tid": func(s *session, _ string) (string, error) { return fmt.Sprintf("Current tid: %d", s.current), nil },
	"pin-thread": func(s *session, _ string) (string, error) {
		s.pinned = s.current
		return "", nil
	},
	"checkpoint":        (*session).addCheckpoint,
	"info checkpoints":  (*session).listCheckpoints,
	"delete checkpoint": (*session).deleteCheckpoint,
	"goto":              (*session).planJump,
}

func (s *session) runCommand(line string) (string, error) {
	for name, command := range commands {
		if arg, ok := strings.CutPrefix(line+" ", name+" "); ok {
			return command(s, strings.TrimSpace(arg))
		}
	}
	return "", errors.New(commandHelp)
}

// monitor fails the packet along with the command, which ends the script that sent it.
func (s *session) monitor(f *fields) string {
	line := f.hex("")
	if f.bad {
		return replyMalformed
	}
	text, err := s.runCommand(strings.TrimSpace(string(line)))
	if err != nil {
		s.say(err.Error())
		return replyRefused
	}
	if text != "" {
		s.print(text + "\n")
	}
	return replyOK
}

// rrCommand takes NAME:TID[:HEX-ARG]..., and the older HEX-NAME[:HEX-ARG]...
func (s *session) rrCommand(f *fields) string {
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
	text, err := s.runCommand(line)
	if err != nil {
		text = err.Error()
	}
	return toHex(text + "\n")
}

func (s *session) addCheckpoint(label string) (string, error) {
	if s.caller(0) != nil {
		return "", errors.New("a checkpoint cannot be made within a called function")
	}
	mark, err := s.Timeline.Mark()
	if err != nil {
		return "", err
	}
	s.lastCheckpoint++
	where := cmp.Or(strings.Join(strings.Fields(label), " "), s.threadOr(s.current).Regs.PC().String())
	s.checkpoints = append(s.checkpoints, checkpoint{s.lastCheckpoint, where, mark})
	return fmt.Sprintf("Checkpoint %d at %s", s.lastCheckpoint, where), nil
}

func (s *session) listCheckpoints(string) (string, error) {
	if len(s.checkpoints) == 0 {
		return "No checkpoints.", nil
	}
	text := "ID\tWhen\tWhere"
	for _, c := range s.checkpoints {
		text += fmt.Sprintf("\n%d\t%d\t%s", c.id, c.mark.Event, c.where)
	}
	return text, nil
}

func (s *session) findCheckpoint(id string) (int, error) {
	if i := slices.IndexFunc(s.checkpoints, func(c checkpoint) bool { return strconv.Itoa(c.id) == id }); i >= 0 {
		return i, nil
	}
	return 0, fmt.Errorf(`there is no checkpoint %q; "info checkpoints" lists them`, id)
}

func (s *session) deleteCheckpoint(id string) (string, error) {
	i, err := s.findCheckpoint(id)
	if err != nil {
		return "", err
	}
	s.checkpoints[i].mark.Release()
	s.checkpoints = slices.Delete(s.checkpoints, i, i+1)
	return fmt.Sprintf("Deleted checkpoint %s.", id), nil
}

// planJump has the next restart or resume go to a checkpoint, an event or the beginning.
func (s *session) planJump(target string) (string, error) {
	to := position{event: s.Begin, hold: true}
	if id, ok := strings.CutPrefix(target, "c"); ok {
		i, err := s.findCheckpoint(id)
		if err != nil {
			return "", err
		}
		to.event, to.mark = s.checkpoints[i].mark.Event, s.checkpoints[i].mark
	} else if target != "" {
		n, err := strconv.ParseUint(target, 10, 64)
		if to.event = trace.Seq(n); err != nil || to.event > s.Files.trace.Last {
			return "", fmt.Errorf("there is no event %q; the last is %d", target, s.Files.trace.Last)
		}
	}
	s.jump = &to
	return "", nil
}

func (s *session) takeJump() error {
	to := *s.jump
	stop, err := s.move(func() (timeline.Stop, error) {
		if to.mark != nil {
			return s.Timeline.Goto(to.mark)
		}
		return s.Timeline.Seek(to.event)
	})
	if s.jump = nil; err != nil {
		return err
	}
	if stop.Reason == timeline.Diverged {
		s.say(stop.Err.Error())
	}
	s.Stop, s.hold = stop, to.hold || stop.Reason == timeline.Interrupted
	return nil
}

// restart handles vRun. GDB's plain "run" goes on from the beginning; all else stops on arrival.
func (s *session) restart(f *fields) string {
	f.text(";")
	target := string(f.hex(";"))
	if f.bad {
		return replyMalformed
	}
	if s.jump == nil {
		if _, err := s.planJump(target); err != nil {
			return replyRefused
		}
		s.jump.hold = target != "" || s.client == clientDelve
	}
	s.endDiversion()
	clear(s.points)
	// GDB now reads the program that it has symbols for. Another must wait for the resume, where it can be told of an exec.
	if s.client != clientGDB || s.programAt(s.jump.event) == s.program {
		if err := s.takeJump(); err != nil {
			return replyRefused
		}
	}
	return s.stopReply(s.Stop.Tid, sigTrap, "")
}

func (s *session) programAt(event trace.Seq) trace.SpaceID {
	spaces := s.Timeline.Process().Spaces
	for _, id := range slices.Backward(spaces) {
		if space := s.Files.trace.Space(id); space != nil && space.First <= event {
			return id
		}
	}
	return spaces[0]
}
