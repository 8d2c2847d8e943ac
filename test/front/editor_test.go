package front_test

import (
	"bufio"
	"encoding/json"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/google/go-dap"

	"github.com/reprise-dev/reprise/internal/testkit"
)

type args map[string]any

// editor is a client of reprise dap that can also send what no editor would.
type editor struct {
	box
	process *testkit.Process
	input   io.WriteCloser
	replies *bufio.Reader
	seq     int
	// events have come, and have not been waited for. console has all output.
	events  []message
	console strings.Builder
	stop    dap.StoppedEventBody
}

type message struct {
	Type, Event, Message string
	RequestSeq           int `json:"request_seq"`
	Success              bool
	Body                 json.RawMessage
}

// startServer returns a server's input and output. The end of the test closes the input, which must end the server.
func (b box) startServer(command ...string) (*testkit.Process, io.WriteCloser, io.ReadCloser) {
	theirInput, input, err := os.Pipe()
	check(b.t, err)
	output, theirOutput, err := os.Pipe()
	check(b.t, err)
	cmd := b.Command("reprise", command...)
	cmd.Stdin, cmd.Stdout = theirInput, theirOutput
	b.Deadline *= 3 // A session is many commands.
	process := b.Start(cmd)
	check(b.t, theirInput.Close())
	check(b.t, theirOutput.Close())
	b.t.Cleanup(func() {
		_ = input.Close() // The test may have closed it.
		_, _ = io.Copy(io.Discard, output)
		if cmd.ProcessState == nil {
			if r := process.Wait(); r.Status != 0 || r.Stderr != "" {
				b.t.Errorf("the server ended with %v", r)
			}
		}
		_ = output.Close()
	})
	return process, input, output
}

func (b box) startEditor() *editor {
	process, input, output := b.startServer("dap")
	e := &editor{box: b, process: process, input: input, replies: bufio.NewReader(output)}
	e.must("initialize", args{"adapterID": "reprise", "supportsProgressReporting": true}, nil)
	return e
}

// launch opens or records, and has the test set its breakpoints before the replay starts.
func (b box) launch(configuration args, configure ...func(*editor)) *editor {
	b.t.Helper()
	e := b.startEditor()
	e.must("launch", configuration, nil)
	e.await("initialized", nil)
	for _, set := range configure {
		set(e)
	}
	e.move("configurationDone")
	return e
}

func (e *editor) send(command string, arguments any) int {
	e.seq++
	text, err := json.Marshal(args{"seq": e.seq, "type": "request", "command": command, "arguments": arguments})
	check(e.t, err)
	check(e.t, dap.WriteBaseMessage(e.input, text))
	return e.seq
}

func (e *editor) receive() (m message) {
	e.t.Helper()
	text, err := dap.ReadBaseMessage(e.replies)
	if err != nil {
		e.t.Fatalf("%v, after:\n%s\n%v", err, &e.console, e.process.Wait())
	}
	check(e.t, json.Unmarshal(text, &m))
	if m.Event == "output" {
		var body dap.OutputEventBody
		check(e.t, json.Unmarshal(m.Body, &body))
		e.console.WriteString(body.Output)
	} else {
		e.events = append(e.events, m)
	}
	return m
}

func (e *editor) take(wanted func(message) bool) message {
	e.t.Helper()
	for !slices.ContainsFunc(e.events, wanted) {
		e.receive()
	}
	i := slices.IndexFunc(e.events, wanted)
	m := e.events[i]
	e.events = slices.Delete(e.events, i, i+1)
	return m
}

func (e *editor) response(seq int) message {
	e.t.Helper()
	return e.take(func(m message) bool { return m.Type == "response" && m.RequestSeq == seq })
}

func (e *editor) await(event string, body any) {
	e.t.Helper()
	if m := e.take(func(m message) bool { return m.Event == event }); body != nil {
		check(e.t, json.Unmarshal(m.Body, body))
	}
}

func (e *editor) must(command string, arguments, body any) {
	e.t.Helper()
	m := e.response(e.send(command, arguments))
	if !m.Success {
		e.t.Fatalf("%s %v: %s", command, arguments, m.Message)
	} else if body != nil {
		check(e.t, json.Unmarshal(m.Body, body))
	}
}

func (e *editor) refuse(command string, arguments any, why string) {
	e.t.Helper()
	if m := e.response(e.send(command, arguments)); m.Success || !strings.Contains(m.Message, why) {
		e.t.Errorf("%s %v should fail with %q, and gives %q %s", command, arguments, why, m.Message, m.Body)
	}
}

func (e *editor) stopped() {
	e.t.Helper()
	e.stop = dap.StoppedEventBody{}
	e.await("stopped", &e.stop)
}

// move sends a request, or a line of the console that starts with a dot, and waits for the stop.
func (e *editor) move(command string) {
	e.t.Helper()
	if command[0] == '.' {
		e.enter(command)
	} else {
		e.must(command, args{"threadId": e.stop.ThreadId}, nil)
	}
	e.stopped()
}

func (e *editor) frames() []dap.StackFrame {
	e.t.Helper()
	var body dap.StackTraceResponseBody
	e.must("stackTrace", args{"threadId": e.stop.ThreadId}, &body)
	return body.StackFrames
}

// enter evaluates a line of the debug console.
func (e *editor) enter(line string) string {
	e.t.Helper()
	var body dap.EvaluateResponseBody
	e.must("evaluate", args{"expression": line, "context": "repl"}, &body)
	return body.Result
}

func (e *editor) expect(expression, want string) {
	e.t.Helper()
	if got := e.enter(expression); got != want {
		e.t.Errorf("%s is %s, and not %s", expression, got, want)
	}
}

func (e *editor) breakAt(p program, breakpoints ...args) []dap.Breakpoint {
	e.t.Helper()
	var body dap.SetBreakpointsResponseBody
	e.must("setBreakpoints", args{"source": args{"path": p.source}, "breakpoints": append([]args{}, breakpoints...)}, &body)
	return body.Breakpoints
}

// walk repeats a move, which must stop at each of the tags in turn.
func (e *editor) walk(p program, command, tags string) {
	e.t.Helper()
	var got []string
	for range strings.Fields(tags) {
		e.move(command)
		got = append(got, p.tag(e.frames()[0].Line))
	}
	if strings.Join(got, " ") != tags {
		e.t.Fatalf("%s stops at\n%s\nand not at\n%s\n%s", command, strings.Join(got, " "), tags, &e.console)
	}
}
