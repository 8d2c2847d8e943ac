package replay

import (
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/moment"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// Mapping is a piece of the program's memory.
type Mapping struct {
	linux.Range
	Prot   uint32
	Shared bool
	Offset uint64
	Name   string       // as when recorded
	File   trace.FileID // the trace's copy, if it maps a file
}

// Mappings lists the program's memory in s, and none of ours.
func (m *Machine) Mappings(s *Space) (list []Mapping) {
	live, _ := s.live.Tid.Mappings()
	list = make([]Mapping, 0, len(live))
	// The kernel joins anonymous neighbours, so they are cut apart again.
	cuts := append(s.engine.Pages(), agent.Region, s.areas.annex)
	names := make([]string, len(cuts))
	for _, label := range s.labels {
		if label.File == "" {
			cuts, names = append(cuts, linux.Span(label.Addr, label.Len)), append(names, label.Name)
		}
	}
	for _, l := range live {
		for l.Start < l.End && l.Start < linux.UserEnd {
			piece, hidden := Mapping{Range: l.Range, Prot: l.Prot, Shared: l.Shared, Offset: l.Offset}, false
			if id := trace.FileID(filepath.Base(strings.TrimSuffix(l.Name, " (deleted)"))); m.Names[id] != "" {
				piece.File, piece.Name = id, m.Names[id]
			}
			for i, cut := range cuts {
				if cut.Contains(piece.Start) && l.Name == "" {
					piece.End, piece.Name, hidden = min(piece.End, cut.End), names[i], names[i] == ""
				} else if piece.Contains(cut.Start) && l.Name == "" {
					piece.End = cut.Start
				} else if cut == agent.Region && cut.Contains(piece.Start) {
					hidden = true
				}
			}
			l.Start = piece.End
			if !hidden {
				list = append(list, piece)
			}
		}
	}
	return list
}

// Generated reports whether code at pc may have been written by the program itself.
func (s *Space) Generated(pc linux.Addr) bool {
	return !slices.ContainsFunc(s.labels, func(label trace.Op) bool {
		return linux.Span(label.Addr, label.Len).Contains(pc) && label.Name != "[stack]"
	})
}

// WritablePages lists the pages by which two states of a space with one layout can differ.
func (s *Space) WritablePages() ([]linux.Addr, error) {
	pages, err := moment.Resident(s.live.Tid, s.areas.annex)
	if err != nil {
		return nil, err
	}
	// A fork has yet to touch any of its shared memory.
	const maxShared = 64 << 20
	mappings, err := s.live.Tid.Mappings()
	for _, m := range mappings {
		for at := m.Start; m.Shared && m.Prot&unix.PROT_WRITE != 0 && at < min(m.End, m.Start+maxShared); at += linux.PageSize {
			pages = append(pages, at)
		}
	}
	return pages, err
}

// Completed is the number of the last event, or call within one, that has happened.
func (m *Machine) Completed() trace.Seq {
	e := m.Next
	if e == nil || m.Consumed == 0 {
		return m.applied
	}
	seq := e.CallSeq(0) - 1
	for offset := uint32(0); offset < m.Consumed; offset += callSize(e, offset) {
		seq++
	}
	return seq
}

func callSize(e *trace.Event, offset uint32) uint32 {
	if int(offset)+4 > len(e.Calls) {
		return 1 << 24
	}
	return max(le.Uint32(e.Calls[offset:]), 16)
}

// CallsEnd returns how many bytes of e's calls have numbers up to seq.
func CallsEnd(e *trace.Event, seq trace.Seq) (offset uint32) {
	for i := 0; i < int(e.NumCalls) && e.CallSeq(i) <= seq; i++ {
		offset += callSize(e, offset)
	}
	return offset
}

func (m *Machine) sum(file string, fields ...string) (bytes uint64) {
	for _, s := range m.Spaces {
		text, _ := s.live.Tid.Read(file)
		for _, field := range fields {
			kb, _ := strconv.ParseUint(strings.TrimSuffix(tracee.Field(text, field), " kB"), 10, 64)
			bytes += kb << 10
		}
	}
	for _, object := range m.objects {
		var st unix.Stat_t
		if unix.Fstat(int(object.Fd()), &st) == nil {
			bytes += uint64(st.Blocks) * 512
		}
	}
	return bytes
}

// Resident is the memory that the machine would hold if it shared none with its forks.
func (m *Machine) Resident() uint64 { return m.sum("status", "RssAnon", "VmPTE") }

// Share is the machine's share of the memory that it and its forks hold.
func (m *Machine) Share() uint64 { return m.sum("smaps_rollup", "Pss_Anon") }
