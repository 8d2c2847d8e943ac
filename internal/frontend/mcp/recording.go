package mcp

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/reprise-dev/reprise/internal/frontend/recorder"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/culprit"
	"github.com/reprise-dev/reprise/internal/trace/store"
)

func (s *server) addRecordingTools(to *mcp.Server) {
	add(s, to, &mcp.Tool{Name: "record", Description: "Run a command once and record it, with its threads and children. " +
		"Returns the trace, how the run ended and the end of its output. A run that outlasts the timeout is killed, and explain then says what it waited for."}, (*call).record)
	add(s, to, &mcp.Tool{Name: "hunt", Description: "Catch a failure that comes only sometimes, such as a race or a flaky test: " +
		"record a command again and again, with scheduling that provokes races, and keep the first run that fails."}, (*call).hunt)
	add(s, to, &mcp.Tool{Name: "list_traces", Annotations: readOnly, Description: "List the stored traces, newest first."}, (*call).listTraces)
	add(s, to, &mcp.Tool{Name: "open_trace", Annotations: readOnly, Description: "Make a trace or a pack the one that other tools use by default, " +
		"and list its processes, with the one that made the run fail first."}, (*call).openTrace)
}

type commandArguments struct {
	Command []string          `json:"command" jsonschema:"program and arguments; no shell reads them"`
	Cwd     string            `json:"cwd,omitempty"`
	Env     map[string]string `json:"env,omitempty" jsonschema:"added to the server's environment"`
	Timeout uint32            `json:"timeout_seconds,omitempty" jsonschema:"of one run; 60 by default"`
}

func (in commandArguments) command() *recorder.Command {
	return &recorder.Command{Argv: in.Command, Dir: in.Cwd, Env: in.Env, Timeout: time.Duration(cmp.Or(in.Timeout, 60)) * time.Second}
}

type recordArguments struct {
	commandArguments
	Stdin string `json:"stdin,omitempty"`
}

// summary describes a trace.
type summary struct {
	Trace   string    `json:"trace"`
	Command string    `json:"command,omitempty"`
	Started string    `json:"started,omitempty"`
	Outcome string    `json:"outcome"`
	Events  trace.Seq `json:"events"`
}

func summarize(t *trace.Trace) summary {
	s := summary{t.Dir, short(strings.Join(t.Header.Argv, " ")), time.Unix(0, t.Header.Started).Format(time.DateTime), "never started", t.Last}
	if len(t.Processes) > 0 {
		s.Outcome = culprit.Outcome(&t.Processes[0])
	}
	return s
}

type recorded struct {
	summary
	Output []string `json:"last_output,omitempty"`
}

func (c *call) recorded(dir, output string) (out recorded, err error) {
	if output != "" {
		lines := strings.Split(strings.TrimSuffix(output, "\n"), "\n")
		for _, line := range lines[max(len(lines)-pageSize, 0):] {
			out.Output = append(out.Output, short(line))
		}
	}
	err = c.traces.with(dir, func(t *trace.Trace) error {
		out.summary = summarize(t)
		return nil
	})
	return out, err
}

func (c *call) record(in recordArguments) (recorded, error) {
	var output recorder.Tail
	command := in.command()
	command.Input = in.Stdin
	c.report("recording")
	dir, err := command.Record(c.ctx, &output, &output)
	if err := cmp.Or(c.ctx.Err(), err); err != nil {
		return recorded{}, err
	}
	return c.recorded(dir, output.String())
}

type huntArguments struct {
	commandArguments
	Runs       uint32 `json:"runs,omitempty" jsonschema:"give up after this many; 200 by default"`
	FailOn     string `json:"fail_on,omitempty" jsonschema:"also count a run as failed if its output matches this regular expression"`
	FailOnRace bool   `json:"fail_on_race,omitempty" jsonschema:"also count a run as failed if a data race is witnessed in it"`
}

type hunted struct {
	Runs    int       `json:"runs"`
	Caught  bool      `json:"caught"`
	Failure string    `json:"failure,omitempty"`
	Run     *recorded `json:"run,omitempty"`
	Note    string    `json:"note,omitempty"`
}

func (c *call) hunt(in huntArguments) (hunted, error) {
	runs, finished := int(cmp.Or(in.Runs, 200)), 0
	c.report("0 of %d runs have passed", runs)
	catch, err := in.command().Hunt(c.ctx, runs, in.FailOn, in.FailOnRace, func() {
		finished++
		c.report("%d of %d runs have passed", finished, runs)
	})
	out := hunted{Runs: catch.Runs, Caught: catch.Caught, Failure: short(catch.Failure)}
	if err != nil || !catch.Caught {
		out.Note = fmt.Sprintf("Threads were held at %d of the %d instructions that were seen to share data. That does not prove the program correct.",
			catch.Tried.Held, catch.Tried.Sites)
		return out, err
	}
	run, err := c.recorded(catch.Trace, catch.Output)
	out.Run = &run
	return out, err
}

func (c *call) listTraces(in pageArguments) (page[summary], error) {
	dirs, err := store.List(store.Root())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return page[summary]{}, err
	}
	written := map[string]time.Time{}
	for _, dir := range dirs {
		if info, err := os.Stat(filepath.Join(dir, trace.EventsName)); err == nil {
			written[dir] = info.ModTime()
		}
	}
	slices.Reverse(dirs)
	slices.SortStableFunc(dirs, func(a, b string) int { return written[b].Compare(written[a]) })
	return pageOf(in, dirs, func(dir string) summary {
		t, err := trace.Open(dir)
		if err != nil {
			return summary{Trace: dir, Outcome: short(err.Error())}
		}
		defer t.Close()
		return summarize(t)
	}), nil
}

type openArguments struct {
	traceArgument
	pageArguments
}

type process struct {
	Pid     trace.Tid `json:"pid"`
	Parent  trace.Tid `json:"parent,omitempty"`
	Command string    `json:"command,omitempty"`
	Outcome string    `json:"outcome"`
	First   trace.Seq `json:"first_event"`
	Last    trace.Seq `json:"last_event,omitempty"`
}

type opened struct {
	summary
	Processes page[process] `json:"processes"`
}

func (c *call) openTrace(in openArguments) (out opened, err error) {
	err = c.traces.with(in.Trace, func(t *trace.Trace) error {
		var list []*trace.Process
		if guilty, others := culprit.Pick(t.Processes); guilty != nil {
			list = append([]*trace.Process{guilty}, others...)
		}
		failed := len(list)
		for i := range t.Processes {
			if !slices.Contains(list[:failed], &t.Processes[i]) {
				list = append(list, &t.Processes[i])
			}
		}
		out = opened{summarize(t), pageOf(in.pageArguments, list, func(p *trace.Process) process {
			return process{p.Pid, p.Parent, short(strings.Join(p.Argv, " ")), culprit.Outcome(p), p.First, p.Last}
		})}
		return nil
	})
	return out, err
}
