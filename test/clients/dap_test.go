package clients_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/textproto"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

type object = map[string]any

// readExample decodes one of the files for VS Code, filling in its variables.
func (b box) readExample(name string, into any, replacements ...string) {
	text, err := os.ReadFile(filepath.Join("../../editors/vscode", name))
	check(b.t, err)
	replacements = append(replacements, "${workspaceFolder}", b.Dir, "${fileDirname}", b.Dir, "${env:HOME}", filepath.Dir(b.Dir))
	check(b.t, json.Unmarshal([]byte(strings.NewReplacer(replacements...).Replace(string(text))), into))
}

// editor speaks the Debug Adapter Protocol.
type editor struct {
	box
	adapter *testkit.Process
	conn    net.Conn
	in      *textproto.Reader
	seq     int
	unread  []dapMessage
	thread  int
}

type dapMessage struct {
	Type, Event, Command string
	Success              bool
	Body                 struct {
		ThreadID    int
		Result      string
		Threads     []struct{ Name string }
		StackFrames []struct{ ID, Line int }
		Error       struct{ Format string }
	}
}

// openEditor starts Delve and launches a configuration, as VS Code does with the examples.
func (b box) openEditor(configuration int, builds bool) *editor {
	var settings struct {
		Tools struct{ Dlv string } `json:"go.alternateTools"`
	}
	var launch struct{ Configurations []object }
	b.readExample("go/settings.json", &settings)
	b.readExample("go/launch.json", &launch)

	cmd := b.Command(b.link(settings.Tools.Dlv), "dap", "--listen=127.0.0.1:0")
	if builds {
		b.Deadline = max(b.Deadline, buildDeadline)
		b.asDeveloper(cmd)
	}
	stdout, err := cmd.StdoutPipe()
	check(b.t, err)
	e := &editor{box: b, adapter: b.Start(cmd)}
	greeting, err := bufio.NewReader(stdout).ReadString('\n')
	check(b.t, err)
	e.conn, err = net.Dial("tcp", strings.TrimSpace(strings.TrimPrefix(greeting, "DAP server listening at:")))
	check(b.t, err)
	b.t.Cleanup(func() { _ = e.conn.Close() })
	e.in = textproto.NewReader(bufio.NewReader(e.conn))
	e.request("initialize", object{"adapterID": "go", "pathFormat": "path", "linesStartAt1": true, "columnsStartAt1": true})
	e.request("launch", launch.Configurations[configuration])
	return e
}

func (e *editor) await(wanted func(dapMessage) bool) dapMessage {
	e.t.Helper()
	for i := 0; ; i++ {
		if i == len(e.unread) {
			e.unread = append(e.unread, e.read())
		}
		if m := e.unread[i]; wanted(m) {
			e.unread = append(e.unread[:i], e.unread[i+1:]...)
			return m
		}
	}
}

func (e *editor) read() (m dapMessage) {
	header, err := e.in.ReadMIMEHeader()
	check(e.t, err)
	size, err := strconv.Atoi(header.Get("Content-Length"))
	check(e.t, err)
	body := make([]byte, size)
	_, err = io.ReadFull(e.in.R, body)
	check(e.t, err)
	check(e.t, json.Unmarshal(body, &m))
	return m
}

func (e *editor) request(command string, arguments object) dapMessage {
	e.t.Helper()
	e.seq++
	body, err := json.Marshal(object{"seq": e.seq, "type": "request", "command": command, "arguments": arguments})
	check(e.t, err)
	_, err = fmt.Fprintf(e.conn, "Content-Length: %d\r\n\r\n%s", len(body), body)
	check(e.t, err)
	reply := e.await(func(m dapMessage) bool { return m.Type == "response" && m.Command == command })
	if !reply.Success {
		e.t.Fatalf("%s: %s", command, reply.Body.Error.Format)
	}
	return reply
}

func (e *editor) setBreakpoints(path string, lines ...int) {
	points := []object{}
	for _, line := range lines {
		points = append(points, object{"line": line})
	}
	e.request("setBreakpoints", object{"source": object{"path": path}, "breakpoints": points})
}

// move sends a request that runs the program, and checks the line and an expression where it stops.
func (e *editor) move(command string, line int, expression, value string) {
	e.t.Helper()
	e.request(command, object{"threadId": e.thread})
	stop := e.await(func(m dapMessage) bool { return m.Event == "stopped" || m.Event == "terminated" })
	e.thread = stop.Body.ThreadID
	frame := e.request("stackTrace", object{"threadId": e.thread, "levels": 1}).Body.StackFrames[0]
	got := e.request("evaluate", object{"frameId": frame.ID, "expression": expression}).Body.Result
	if frame.Line != line || got != value {
		e.t.Fatalf("%s reached line %d with %s = %s; want line %d and %s", command, frame.Line, expression, got, line, value)
	}
}

func (e *editor) disconnect() {
	e.request("disconnect", object{"terminateDebuggee": true})
	check(e.t, e.conn.Close())
	expectStatus(e.t, e.adapter.Wait(), 0)
}

func TestEditorGoesBackThroughGoroutines(t *testing.T) {
	b := newBox(t)
	testkit.Need(t, "dlv")
	b.Env = append(b.Env, "REPRISE_TRACE_DIR=") // the example names the default folder
	b.Must("reprise", "record", bankProgram(t))
	source, err := filepath.Abs("testdata/bank.go")
	check(t, err)

	e := b.openEditor(0, false)
	e.setBreakpoints(source, 40)
	e.move("configurationDone", 40, "balance", "100")
	if threads := fmt.Sprint(e.request("threads", nil).Body.Threads); strings.Count(threads, "main.teller") != 4 {
		t.Errorf("want four tellers among %s", threads)
	}
	e.setBreakpoints(source, 15)
	goroutines := map[int]bool{}
	for _, amount := range []string{"40", "30", "20"} {
		e.move("reverseContinue", 15, "amount", amount)
		goroutines[e.thread] = true
	}
	if len(goroutines) != 3 {
		t.Errorf("three deposits came from goroutines %v", goroutines)
	}
	e.move("stepBack", 14, "balance", "10")
	e.move("next", 15, "before", "10")
	e.move("continue", 15, "amount", "30")
	e.disconnect()
}

func TestEditorRecordsTests(t *testing.T) {
	b := newBox(t)
	testkit.Need(t, "dlv")
	b.writeModule(map[string]string{"sum_test.go": sumTest})
	source := filepath.Join(b.Dir, "sum_test.go")
	e := b.openEditor(1, true)
	e.setBreakpoints(source, 10)
	e.move("configurationDone", 10, "sum", "6")
	e.setBreakpoints(source, 8)
	e.move("reverseContinue", 8, "sum", "3")
	e.disconnect()
}
