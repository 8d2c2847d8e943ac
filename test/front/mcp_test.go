package front_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/reprise-dev/reprise/internal/testkit"
)

// agent is the SDK's client of reprise mcp.
type agent struct {
	box
	*mcp.ClientSession
	progress chan string
}

func (b box) startAgent(flags ...string) *agent {
	_, input, output := b.startServer(append([]string{"mcp"}, flags...)...)
	a := &agent{box: b, progress: make(chan string, 1000)}
	client := mcp.NewClient(&mcp.Implementation{Name: "test"}, &mcp.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, n *mcp.ProgressNotificationClientRequest) { a.progress <- n.Params.Message },
	})
	var err error
	a.ClientSession, err = client.Connect(context.Background(), &mcp.IOTransport{Reader: output, Writer: input}, nil)
	check(b.t, err)
	return a
}

// result is the JSON that a tool gives.
type result struct{ value any }

// at follows keys and indexes. It gives nil for what is absent.
func (r result) at(path ...any) result {
	for _, key := range path {
		object, _ := r.value.(map[string]any)
		list, _ := r.value.([]any)
		r.value = object[fmt.Sprint(key)]
		if i, ok := key.(int); ok && i < len(list) {
			r.value = list[i]
		}
	}
	return r
}

func (r result) String() string {
	if text, ok := r.value.(string); ok {
		return text
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(r.value) // It came from JSON.
	return strings.TrimSpace(text.String())
}

func (a *agent) try(ctx context.Context, tool string, arguments any) (result, error) {
	params := &mcp.CallToolParams{Name: tool, Arguments: arguments}
	params.SetProgressToken(tool)
	r, err := a.CallTool(ctx, params)
	if err != nil {
		return result{}, err
	} else if r.IsError {
		return result{}, errors.New(r.Content[0].(*mcp.TextContent).Text)
	}
	return result{r.StructuredContent}, nil
}

func (a *agent) call(tool string, arguments any) result {
	a.t.Helper()
	r, err := a.try(context.Background(), tool, arguments)
	if err != nil {
		a.t.Fatalf("%s %v: %v", tool, arguments, err)
	}
	return r
}

func (a *agent) refuse(tool string, arguments args, why string) {
	a.t.Helper()
	if r, err := a.try(context.Background(), tool, arguments); err == nil || !strings.Contains(err.Error(), why) {
		a.t.Errorf("%s %v should fail with %q, and gives %v, %v", tool, arguments, why, r, err)
	}
}

func (a *agent) expect(r result, want any) {
	a.t.Helper()
	if r.String() != fmt.Sprint(want) {
		a.t.Errorf("got %v, and not %v", r, want)
	}
}

// holds reports whether got has all that want has, apart from what varies between runs. A list may lack elements.
func holds(got result, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		for key, part := range want {
			if !holds(got.at(key), part) {
				return false
			}
		}
		return true
	case []any:
		list, _ := got.value.([]any)
		return !slices.ContainsFunc(want, func(part any) bool {
			return !slices.ContainsFunc(list, func(element any) bool { return holds(result{element}, part) })
		})
	}
	return steady(got.String()) == steady(result{want}.String())
}

// Each block of the manual's example is a tool's name, its arguments, and a part of its result.
func TestTheSDKsClientFindsTheGuiltyLine(t *testing.T) {
	b := newBox(t)
	p := b.build("orders.cc", "-O0")
	b.Copy(p.path)
	a := b.startAgent()
	blamed := ""
	for _, block := range examples(t, "agents.md", "text") {
		request, shown, _ := strings.Cut(block, "\n")
		tool, text, _ := strings.Cut(request, " ")
		var arguments args
		var want any
		check(t, errors.Join(json.Unmarshal([]byte(text), &arguments), json.Unmarshal([]byte(shown), &want)))
		if arguments["position"] != nil {
			arguments["position"] = blamed
		}
		got := a.call(tool, arguments)
		if !holds(got, want) || len(got.String()) > 3000 {
			t.Errorf("%s gives\n%v\nand the manual has\n%s", request, got, shown)
		}
		for i := 0; tool == "explain" && got.at("steps", i).value != nil; i++ {
			if step := got.at("steps", i); step.at("blamed").value == true {
				blamed = step.at("at", "position").String()
				a.expect(step.at("at", "line"), p.line("guilty"))
				a.expect(step.at("at", "file"), p.source)
			}
		}
	}
	if blamed == "" {
		t.Error("no step is blamed")
	}
}

func TestAnAgentHuntsARace(t *testing.T) {
	b := newBox(t)
	a := b.startAgent()
	a.call("hunt", args{"command": []string{b.build("racy.c", "-O0").path}, "runs": 5000, "fail_on_race": true})
	explained := a.call("explain", args{})
	contains(t, explained.at("forced_switches", 0).String(), "thread")
	for _, access := range []string{"stopped", "other"} {
		contains(t, explained.at("races", 0, access, "source").String(), "value = value + 1;")
	}
}

func TestEachTool(t *testing.T) {
	b := newBox(t)
	p := b.build("orders.cc", "-O0")
	a := b.startAgent()
	tools, err := a.ListTools(context.Background(), nil)
	check(t, err)
	for _, tool := range tools.Tools {
		if runs := tool.Name == "record" || tool.Name == "hunt"; tool.Description == "" || tool.OutputSchema == nil || (tool.Annotations == nil) != runs {
			t.Errorf("%s is described as %+v", tool.Name, tool)
		}
	}
	a.refuse("explain", args{}, "there is no latest trace")
	a.expect(a.call("list_traces", args{}).at("total"), 0)

	shell := a.call("record", args{"command": []string{"sh", "-c", `read line; echo "$line $WHO $PWD"; "$0"; exit 3`, p.path}, "stdin": "hello\n", "env": args{"WHO": "you"}, "cwd": "/"})
	a.expect(shell.at("last_output", 0), "hello you /")
	a.expect(shell.at("outcome"), "exited with 3")
	a.expect(a.call("open_trace", args{}).at("processes", "results", 0, "outcome"), "died of SIGSEGV")
	caught := a.call("hunt", args{"command": []string{p.path}, "runs": 1})
	a.expect(caught.at("run", "outcome"), "died of SIGSEGV")
	contains(t, a.call("hunt", args{"command": []string{"true"}, "runs": 2}).String(), `"caught":false`, "does not prove", `"runs":2`)
	a.expect(a.call("list_traces", args{"limit": 1}).at("results", 0, "trace"), caught.at("run", "trace"))
	a.call("open_trace", args{"trace": "sh-0"})

	// The twelve calls come in pages, from either end.
	log := args{"location": "set_quantity", "expressions": []string{"slot"}, "limit": 5}
	for _, page := range []struct {
		skip, next int
		last       bool
		slots      string
	}{{0, 5, false, "01201"}, {5, 10, false, "23012"}, {10, 0, false, "34"}, {0, 5, true, "01234"}, {10, 0, true, "01"}, {99, 0, true, ""}} {
		log["skip"], log["last"] = page.skip, page.last
		got, slots := a.call("log", log), ""
		for i := 0; got.at("results", i).value != nil; i++ {
			slots += got.at("results", i, "values", "slot").String()
		}
		if next, _ := strconv.Atoi(got.at("next_skip").String()); slots != page.slots || next != page.next || (got.at("total").String() == "12") != (page.last || page.next == 0) {
			t.Errorf("%+v is %v", page, got)
		}
	}
	writes := a.call("writes", args{"expression": "order.customer", "location": "set_quantity", "condition": "slot == 4", "last": true, "limit": 1})
	contains(t, writes.at("notes").String(), "Only process", "orders")
	contains(t, writes.at("results", 0).String(), `"new":"0x68"`, fmt.Sprintf("orders.cc:%d", p.line("guilty")))
	contains(t, a.call("heap", args{"expression": "&order"}).String(), `"bytes":120`, `"function":"main"`)
	contains(t, a.call("heap", args{"leaks": true}).String(), `"bytes":120`)

	match := a.call("grep", args{"pattern": "(?i)CHARGED", "last": true, "limit": 1})
	a.expect(match.at("total"), 2)
	printed := a.call("print", args{"position": match.at("results", 0, "position").value, "expressions": []string{"order.customer->credit", "nothing"}})
	a.expect(printed.at("values", 0, "value"), 300)
	contains(t, printed.String(), "printf", `no variable \"nothing\"`, fmt.Sprintf("%d> ", p.line("crash")+1))
	a.expect(a.call("move", args{"position": printed.at("position").value, "backward": true, "count": 2}).at("line"), p.line("crash"))
	a.expect(a.call("move", args{"position": printed.at("position").value, "to": "charge", "expressions": []string{"order.customer"}}).at("values", 0, "value"), "0x68")
	contains(t, a.call("move", args{"backward": true, "to": "charge", "condition": "0"}).at("stopped").String(), "begins here")
	a.expect(a.call("print", args{"frame": 1, "expressions": []string{"ada.name"}}).at("values", 0, "value"), `"Ada"`)

	a.refuse("record", args{"command": []string{}}, "name a program")
	a.refuse("record", args{"command": "ls -l"}, "validating")
	a.refuse("record", args{"command": []string{"absent"}}, "not in PATH")
	a.refuse("hunt", args{"command": []string{"true"}, "fail_on": "("}, "missing closing )")
	a.refuse("explain", args{"trace": "absent"}, "absent")
	a.refuse("explain", args{"from_event": 9, "to_event": 2}, "after its end")
	a.refuse("log", args{"location": "set_quantify"}, "set_quantity")
	a.refuse("log", args{"location": "main", "limit": -1}, "validating")
	a.refuse("print", args{"position": "soon"}, "neither an event number nor a position")
	a.refuse("print", args{"position": "99999999"}, "has no event")
	a.refuse("print", args{"frame": 99}, "no frame 99")
	a.refuse("move", args{"step": "sideways"}, "no way to move")
	a.refuse("move", args{"watch": "1 > 2"}, "cannot be watched")
	a.refuse("why", args{"expression": "1 +"}, "1 +")
	a.refuse("heap", args{}, "either")

	long := a.call("record", args{"command": []string{"printf", "%0500d", "0"}})
	a.expect(long.at("last_output", 0), strings.Repeat("0", 400)+"...")

	// A name may come to stand for another trace.
	b.Must("reprise", "rm", "-f", "sh-0")
	b.Must("reprise", "record", "sh", "-c", "echo another")
	a.expect(a.call("grep", args{"trace": "sh-0", "pattern": ""}).at("results", 0, "text"), "another")
}

func TestReplaysStayOpenWithinTheCap(t *testing.T) {
	for memory, kept := range map[string]bool{"1G": true, "1K": false} {
		t.Run(memory, func(t *testing.T) {
			b := newBox(t)
			a := b.startAgent("--memory", memory)
			look := func(program string) {
				a.call("record", args{"command": []string{program}})
				a.call("print", args{})
			}
			look("true")
			first := replayedBy(b)
			look("false")
			if still := slices.ContainsFunc(replayedBy(b), func(pid string) bool { return slices.Contains(first, pid) }); len(first) == 0 || still != kept {
				t.Errorf("of the processes %v, %v are left", first, replayedBy(b))
			}
		})
	}
}

// replayedBy lists the children of the sandbox's server, which are all replayed processes.
func replayedBy(b box) (pids []string) {
	for _, server := range b.Processes() {
		lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", server))
		pids = append(pids, strings.Fields(b.Run("cat", append(lists, "/dev/null")...).Stdout)...)
	}
	return pids
}

func TestLongCallsReportProgressAndCanBeCancelled(t *testing.T) {
	b := newBox(t)
	p := b.build("steps.c", "-O0")
	a := b.startAgent()
	cancelled := func(tool string, arguments args, doing string) {
		ctx, cancel := context.WithCancel(context.Background())
		go func() {
			for !strings.Contains(<-a.progress, doing) {
			}
			cancel()
		}()
		if r, err := a.try(ctx, tool, arguments); !errors.Is(err, context.Canceled) {
			t.Fatalf("%s gives %v, %v", tool, r, err)
		}
	}
	cancelled("record", args{"command": []string{"sleep", "600"}}, "recording")
	cancelled("hunt", args{"command": []string{"sleep", "600"}}, "runs have passed")
	if !testkit.Eventually(b.Deadline, func() bool { return len(b.Processes()) == 1 }) {
		t.Errorf("the processes %v are left", b.Processes())
	}
	a.call("record", args{"command": []string{p.path}})
	spin := fmt.Sprintf("steps.c:%d", p.line("spin"))
	cancelled("writes", args{"expression": "rounds", "last": true}, "replaying")
	a.expect(a.call("log", args{"location": spin, "expressions": []string{"total"}, "limit": 1}).at("results", 0, "values", "total"), 6)
}

func TestMalformedLinesLeaveTheSessionGoing(t *testing.T) {
	b := newBox(t)
	_, input, output := b.startServer("mcp")
	replies := bufio.NewReader(output)
	for _, exchange := range [][2]string{
		{`{"jsonrpc":`, `"code":-32700`}, {`[]`, `"code":-32600`}, {`{"id":7}`, `"id":7`}, {`"` + strings.Repeat("x", 5<<20) + `"`, "longer than"},
		{`{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"x","version":"1"}}}`, `"name":"reprise"`},
		{`{"jsonrpc":"2.0","method":"notifications/initialized"}` + "\n" + `{"jsonrpc":"2.0","id":2,"method":"sing"}`, `"error"`},
		{`{"jsonrpc":"2.0","id":3,"method":"tools/call","params":{"name":"sing"}}`, `"error"`},
		{`{"jsonrpc":"2.0","id":4,"method":"tools/call","params":{"name":"list_traces"}}`, `"total":0`},
		// The sandbox checks that this program does not outlive its client.
		{`{"jsonrpc":"2.0","id":5,"method":"tools/call","params":{"name":"record","arguments":{"command":["sleep","600"]},"_meta":{"progressToken":1}}}`, "recording"},
	} {
		_, err := io.WriteString(input, exchange[0]+"\n")
		check(t, err)
		reply, err := replies.ReadString('\n')
		check(t, err)
		contains(t, reply, exchange[1])
	}
}
