package cli

import (
	"bufio"
	"fmt"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/steps"
)

// Field names are a promise to scripts; docs/inspecting-traces.md lists them.
// Registers, arguments and addresses are hex strings, since many JSON readers
// round numbers above 2^53.

type stepJSON struct {
	Event trace.Seq `json:"event"`
	Time  int64     `json:"time_ns"`
	Pid   trace.Tid `json:"pid"`
	Tid   trace.Tid `json:"tid"`
	Kind  string    `json:"kind"`
	Agent bool      `json:"agent,omitempty"`
	Text  string    `json:"text"`

	Name    string            `json:"name,omitempty"`
	Args    []string          `json:"args,omitempty"`
	Strings []string          `json:"strings,omitempty"`
	Result  *int64            `json:"result,omitempty"`
	Failed  bool              `json:"failed,omitempty"`
	Resumed bool              `json:"resumed,omitempty"`
	Exe     string            `json:"exe,omitempty"`
	Argv    []string          `json:"argv,omitempty"`
	Siginfo *steps.SignalInfo `json:"siginfo,omitempty"`
	ending

	Space trace.SpaceID     `json:"space,omitempty"`
	Point string            `json:"point,omitempty"`
	Regs  map[string]string `json:"regs,omitempty"`
	After map[string]string `json:"after,omitempty"`
	Ops   []opJSON          `json:"ops,omitempty"`
}

type opJSON struct {
	Kind   string         `json:"kind"`
	Addr   string         `json:"addr,omitempty"`
	Len    uint64         `json:"len,omitempty"`
	Prot   uint32         `json:"prot,omitempty"`
	To     string         `json:"to,omitempty"`
	Offset uint64         `json:"offset,omitempty"`
	File   trace.FileID   `json:"file,omitempty"`
	Object trace.ObjectID `json:"object,omitempty"`
	Name   string         `json:"name,omitempty"`
	Data   []byte         `json:"data,omitempty"`
	Old    []byte         `json:"old,omitempty"`
	Tid    trace.Tid      `json:"tid,omitempty"`
	Pid    trace.Tid      `json:"pid,omitempty"`
	Space  trace.SpaceID  `json:"space,omitempty"`
}

func writeStepJSON(out *bufio.Writer, s *steps.Step, verbose bool) error {
	e := s.Event
	j := stepJSON{Event: e.Seq, Time: e.Time, Pid: s.Pid, Tid: e.Tid, Kind: s.Kind(), Agent: s.ByAgent, Text: printable(s.Describe())}
	if c := e.Syscall; c != nil {
		j.Name, j.Strings, j.Failed, j.Resumed = s.CallName(), c.Strings, s.Failed(), s.Resumed()
		for _, arg := range c.Args {
			j.Args = append(j.Args, fmt.Sprintf("%#x", arg))
		}
		if s.Returned() {
			j.Result = &c.Result
		}
	}
	switch {
	case e.Kind == trace.KindExec:
		j.Exe, j.Argv = s.Space.Exe, s.Space.Argv
	case e.Kind == trace.KindSignal:
		name, info := s.Signal()
		j.Signal, j.Siginfo = name, &info
	case e.Kind == trace.KindExit && e.Status != trace.StatusExec:
		j.ending = endingOf(e.Status)
	}
	if verbose {
		j.addDetails(s)
	}
	return writeJSON(out, &j)
}

func (j *stepJSON) addDetails(s *steps.Step) {
	e := s.Event
	j.Space, j.Regs, j.After = e.Space, registersJSON(e.Regs), registersJSON(e.After)
	if !s.ByAgent {
		j.Point = steps.Name(steps.PointNames, e.Point)
	}
	for _, op := range e.Ops {
		j.Ops = append(j.Ops, opJSON{
			Kind: steps.Name(steps.OpNames, op.Kind), Addr: addrJSON(op.Addr), Len: op.Len, Prot: op.Prot,
			To: addrJSON(op.To), Offset: op.Offset, File: op.File, Object: op.Object, Name: op.Name,
			Data: op.Data, Old: op.Old, Tid: op.Tid, Pid: op.Pid, Space: op.Space,
		})
	}
}

func addrJSON(a linux.Addr) string {
	if a == 0 {
		return ""
	}
	return a.String()
}

func registersJSON(regs *linux.Regs) map[string]string {
	if regs == nil {
		return nil
	}
	m := make(map[string]string, linux.NumRegs)
	for i, v := range regs.Words() {
		m[linux.RegNames[i]] = fmt.Sprintf("%#x", v)
	}
	return m
}
