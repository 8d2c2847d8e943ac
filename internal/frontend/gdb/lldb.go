package gdb

import (
	"fmt"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/replay"
)

// forLLDB hides one of LLDB's extensions from Delve, which would take us for LLDB's own server.
func forLLDB(h handler) handler {
	return func(s *session, f *fields) string {
		if s.client != clientLLDB {
			return replyUnknown
		}
		return h(s, f)
	}
}

func (s *session) listThreadsInStops(*fields) string {
	s.listThreads = true
	return replyOK
}

func (s *session) processInfo(*fields) string {
	return fmt.Sprintf("pid:%x;triple:%s;ostype:linux;endian:little;ptrsize:8;", s.Timeline.Process().Pid, toHex("x86_64-pc-linux-gnu"))
}

// loaderInfo keeps LLDB from taking the library list's main-lm for this address.
func (s *session) loaderInfo(*fields) string {
	if at := (loader{s.Timeline.Space()}).debugSlot(); at != 0 {
		return fmt.Sprintf("%x", uint64(at))
	}
	return replyRefused
}

func (s *session) regionInfo(f *fields) string {
	a := linux.Addr(f.number(""))
	if f.bad {
		return replyMalformed
	}
	mappings, end := s.Timeline.Mappings(), ^linux.Addr(0)
	for _, b := range s.blocks {
		mappings = append(mappings, replay.Mapping{Range: b.Range, Prot: readWriteExec})
	}
	for _, m := range mappings {
		if m.Contains(a) {
			return fmt.Sprintf("start:%x;size:%x;permissions:%s;name:%s;",
				uint64(m.Start), m.Len(), strings.ReplaceAll(permissions(m.Prot), "-", ""), toHex(m.Name))
		}
		if m.Start > a {
			end = min(end, m.Start)
		}
	}
	return fmt.Sprintf("start:%x;size:%x;", uint64(a), uint64(end-a))
}

// allocation handles _M and _m. Blocks lie in the part of the agent's memory that only recording uses.
func (s *session) allocation(f *fields) string {
	var allocate bool
	if f.rest, allocate = strings.CutPrefix(f.rest, "M"); !allocate {
		f.text("m")
		a := linux.Addr(f.number(""))
		if f.bad {
			return replyMalformed
		}
		s.blocks = slices.DeleteFunc(s.blocks, func(b *block) bool { return b.Start == a && !b.mapped })
		return replyOK
	}
	size, at := f.number(","), agent.Scratch
	if n := len(s.blocks); n > 0 {
		at = s.blocks[n-1].End
	}
	if f.bad || size == 0 || size > uint64(agent.End-at) {
		return replyRefused
	}
	r := linux.Range{Start: at, End: (at + linux.Addr(size)).PageUp()}
	s.blocks = append(s.blocks, &block{Range: r, data: make([]byte, r.Len())})
	return fmt.Sprintf("%x", uint64(at))
}

func (s *session) saveRegisters(*fields) string {
	if s.saved == nil {
		s.saved = map[string][]byte{}
	}
	s.lastSaved++
	id := fmt.Sprint(s.lastSaved)
	s.saved[id], s.mayWrite = s.registerValues(s.registers), true
	return id
}

func (s *session) restoreRegisters(f *fields) string {
	id := f.text(";")
	defer delete(s.saved, id)
	return s.setRegisters(s.registers, s.saved[id])
}
