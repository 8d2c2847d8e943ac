package front_test

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-dap"

	"github.com/reprise-dev/reprise/internal/testkit"
)

// The configuration and the console's lines are those of the manual's example.
func TestVSCodesClientFindsACorruptedPointer(t *testing.T) {
	for name, flags := range map[string][]string{"orders.cc": {"-O0"}, "orders.rs": nil} {
		t.Run(name, func(t *testing.T) {
			const client = "@vscode/debugadapter-testsupport"
			b := newBox(t)
			b.Env = append(b.Env, "NODE_PATH="+os.Getenv("NODE_PATH"))
			if b.Run("node", "-e", fmt.Sprintf("require(%q)", client)).Status != 0 {
				testkit.Need(t, client)
			}
			p := b.build(name, flags...)
			configuration := strings.ReplaceAll(examples(t, "editors.md", "json")[0], "${workspaceFolder}", filepath.Dir(p.path))
			out := b.Must("node", b.Copy("testdata/backwards.js"), testkit.Reprise(t), configuration).Stdout
			contains(t, out, "charged Ada\n", "died of SIGSEGV", fmt.Sprintf("charge at line %d\n", p.line("crash")),
				fmt.Sprintf("set_quantity at line %d, where slot is 4\n", p.line("guilty")), "main, where i is 2\n")
			for _, block := range examples(t, "editors.md", "text") {
				if name == "orders.cc" {
					contains(t, steady(out), steady(strings.TrimSuffix(block, "...\n")))
				}
			}
		})
	}
}

func TestWhereAFailedRunOpens(t *testing.T) {
	b := newBox(t)
	p := b.build("orders.cc", "-O0")
	e := b.launch(args{"program": p.path}, func(e *editor) { e.breakAt(p, args{"line": p.line("guilty")}) })
	if e.stop.Reason != "breakpoint" {
		t.Errorf("with a breakpoint, it stops for %+v", e.stop)
	}
	e.breakAt(p, args{"line": p.line("guilty"), "condition": "slot == 99"})
	e.walk(p, "restart", "crash")
	contains(t, e.console.String(), "That goes back to set_quantity")
	if e = b.launch(args{"stopOnEntry": true}); e.stop.Reason != "entry" || e.frames()[0].Name != "main" {
		t.Errorf("on entry, it stops for %+v in %+v", e.stop, e.frames())
	}
}

func TestBreakpoints(t *testing.T) {
	b := newBox(t)
	p, plugin := b.build("steps.c", "-O0"), b.build("plugin.c", "-O0", "-shared", "-fPIC")
	e := b.launch(args{"program": p.path, "args": []string{plugin.path}}, func(e *editor) {
		set := e.breakAt(p, args{"line": p.line("test"), "condition": "n == 2"}, args{"line": p.line("indirect"), "logMessage": "i is {i}, {nothing}"},
			args{"line": p.line("test"), "condition": "nothing"}, args{"line": 9999}, args{"line": p.line("spin"), "condition": "1 +"})
		for i, why := range []string{"", "", `no variable "nothing"`, "no code at or after", "1 +"} {
			if set[i].Verified != (why == "") || !strings.Contains(set[i].Message, why) {
				t.Errorf("breakpoint %d is %+v", i, set[i])
			}
		}
		if set := e.breakAt(plugin, args{"line": 2}); !set[0].Verified || set[0].Line != plugin.line("triple") {
			t.Errorf("in a library that is loaded later, the breakpoint is %+v", set[0])
		}
	})
	if e.expect("n", "2"); e.stop.Reason != "breakpoint" || !slices.Equal(e.stop.HitBreakpointIds, []int{1}) {
		t.Errorf("stopped for %+v", e.stop)
	}
	e.walk(plugin, "continue", "triple")
	contains(t, e.console.String(), "i is 0, <there is no variable", "i is 1, ")
	e.move("continue")
	e.walk(plugin, "reverseContinue", "triple") // It has been unloaded meanwhile.
	e.expect("n", "14")
	e.walk(p, "stepOut", "call-plugin")
	e.walk(plugin, "stepBack", "triple") // A breakpoint cuts a step short.

	e.breakAt(p)
	e.must("setFunctionBreakpoints", args{"breakpoints": []args{{"name": "factorial"}}}, nil)
	for _, n := range []string{"1", "2", "3"} {
		e.walk(p, "reverseContinue", "test")
		e.expect("n", n)
	}
	e.must("setFunctionBreakpoints", args{"breakpoints": []args{}}, nil)

	var info dap.DataBreakpointInfoResponseBody
	e.must("dataBreakpointInfo", args{"name": "table"}, &info)
	e.must("setDataBreakpoints", args{"breakpoints": []args{{"dataId": info.DataId}}}, nil)
	e.walk(p, "continue", "plugin")
	contains(t, e.stop.Text, "table[2559] has changed from 0 to 164")
	e.must("setDataBreakpoints", args{"breakpoints": []args{}}, nil)
	e.must("setExceptionBreakpoints", args{"filters": []string{"signals"}}, nil)
	e.move("reverseContinue")
	var exception dap.ExceptionInfoResponseBody
	if e.must("exceptionInfo", args{"threadId": e.stop.ThreadId}, &exception); exception.ExceptionId != "SIGALRM" {
		t.Errorf("stopped for %+v", exception)
	}
}

func (e *editor) variables(arguments args) []dap.Variable {
	e.t.Helper()
	var body dap.VariablesResponseBody
	e.must("variables", arguments, &body)
	return body.Variables
}

func TestLookingAround(t *testing.T) {
	b := newBox(t)
	p := b.build("steps.c", "-O0")
	e := b.launch(args{"program": p.path}, func(e *editor) { e.breakAt(p, args{"line": p.line("print")}) })

	var table dap.EvaluateResponseBody
	e.must("evaluate", args{"expression": "table", "context": "hover"}, &table)
	last := e.variables(args{"variablesReference": table.VariablesReference, "filter": "indexed", "start": 2559, "count": 5})
	if table.IndexedVariables != 2560 || len(last) != 1 || last[0].Value != "164" || last[0].EvaluateName != "table[2559]" {
		t.Fatalf("%+v ends with %+v", table, last)
	}
	var all []dap.Variable // A client that does not page opens "more".
	for next := table.VariablesReference; next != 0; next = all[len(all)-1].VariablesReference {
		all = append(all[:max(len(all)-1, 0)], e.variables(args{"variablesReference": next})...)
	}
	if len(all) != 2560 || all[2559].Name != "[2559]" {
		t.Errorf("there are %d elements", len(all))
	}
	var memory dap.ReadMemoryResponseBody
	e.must("readMemory", args{"memoryReference": table.MemoryReference, "offset": 8 * 2559, "count": 8}, &memory)
	if data, _ := base64.StdEncoding.DecodeString(memory.Data); len(data) != 8 || binary.LittleEndian.Uint64(data) != 164 {
		t.Errorf("the memory is %+v", memory)
	}
	memory = dap.ReadMemoryResponseBody{}
	if e.must("readMemory", args{"memoryReference": "0x8", "count": 16}, &memory); memory.Data != "" || memory.UnreadableBytes != 16 {
		t.Errorf("the first page is %+v", memory)
	}

	// The disassembly around the present is the path that steps by instruction take.
	top := e.frames()[0]
	var code dap.DisassembleResponseBody
	e.must("disassemble", args{"memoryReference": top.InstructionPointerReference, "instructionOffset": -400, "instructionCount": 420}, &code)
	if len(code.Instructions) != 420 || code.Instructions[400].Line != top.Line || code.Instructions[400].Symbol != "main" {
		t.Fatalf("the disassembly is %+v", code)
	}
	for _, want := range code.Instructions[400:409] {
		if got := e.frames()[0].InstructionPointerReference; got != want.Address {
			t.Fatalf("at %s, and not at %+v", got, want)
		}
		e.must("next", args{"threadId": e.stop.ThreadId, "granularity": "instruction"}, nil)
		e.stopped()
	}
	e.must("setInstructionBreakpoints", args{"breakpoints": []args{{"instructionReference": code.Instructions[402].Address}}}, nil)
	e.move("reverseContinue")
	e.must("stepBack", args{"threadId": e.stop.ThreadId, "granularity": "instruction"}, nil)
	e.stopped()
	var scopes dap.ScopesResponseBody
	e.must("scopes", args{"frameId": e.frames()[0].Id}, &scopes)
	if registers := e.variables(args{"variablesReference": scopes.Scopes[1].VariablesReference}); registers[16].Value != code.Instructions[401].Address {
		t.Errorf("the registers are %+v, and not at %+v", registers, code.Instructions[401])
	}
	e.refuse("scopes", args{"frameId": top.Id}, "refers to nothing")

	// A question leaves the position, and what the client has seen, as they were.
	here := e.enter(".when")
	e.enter(".why total")
	contains(t, e.console.String(), "total is 164", fmt.Sprintf("steps.c:%d", p.line("double")), ".goto ")
	if locals := e.variables(args{"variablesReference": scopes.Scopes[0].VariablesReference}); e.enter(".when") != here || locals[0].Name != "argc" || locals[0].Value != "1" {
		t.Errorf("afterwards, the locals are %+v", locals)
	}

	// The other thread is somewhere in the C library, and a step takes it to its own next line.
	var threads dap.ThreadsResponseBody
	e.must("threads", nil, &threads)
	e.breakAt(p)
	e.must("setInstructionBreakpoints", args{"breakpoints": []args{}}, nil)
	e.stop.ThreadId = threads.Threads[1].Id
	e.move("stepBack")
	if name := e.frames()[0].Name; e.stop.ThreadId != threads.Threads[1].Id || name != "company" && name != "square" {
		t.Errorf("stopped for %+v in %+v", e.stop, e.frames())
	}
	e.move(".goto " + here)
	e.expect("total", "164")
}

func TestSourcesOfAPackOrOfAnotherFolder(t *testing.T) {
	b := newBox(t)
	p := b.buildFrom(b.Copy("testdata/steps.c"), "-O0")
	b.Must("reprise", "record", p.path)
	b.Must("reprise", "pack", "--sources", "-o", "steps.reprise")
	check(t, os.Remove(p.source))

	e := b.launch(args{"trace": "steps.reprise"})
	var text dap.SourceResponseBody
	packed := e.frames()[0].Source
	e.must("source", args{"source": packed, "sourceReference": packed.SourceReference}, &text)
	contains(t, text.Content, "// factorial")
	e.must("setBreakpoints", args{"source": packed, "breakpoints": []args{{"line": p.line("base")}}}, nil)
	e.walk(p, "continue", "base")

	p.source = "/elsewhere/steps.c"
	e = b.launch(args{"sourceMap": args{b.Dir: "/elsewhere"}}, func(e *editor) { e.breakAt(p, args{"line": p.line("base")}) })
	if top := e.frames()[0]; top.Source.Path != p.source || top.Line != p.line("base") {
		t.Errorf("stopped at %+v in %+v", top, top.Source)
	}
}

func TestMalformedRequestsLeaveTheSessionGoing(t *testing.T) {
	b := newBox(t)
	p := b.build("steps.c", "-O0")
	e := b.startEditor()
	for _, junk := range []string{"Content-Length: 5\r\n\r\n{oops", "Content-Length: 2\r\n\r\n[]", "Content-Size: 2\r\n\r\n{}",
		"Content-Length: 99999999999999999999\r\n\r\n", "Content-Length: 16\r\n\r\n{\"type\":\"event\"}"} {
		_, err := io.WriteString(e.input, junk)
		check(t, err)
		if m := e.response(0); m.Success || m.Message == "" {
			t.Errorf("%q gets %+v", junk, m)
		}
		e.must("threads", nil, nil)
	}
	e.refuse("stackTrace", args{"threadId": 1}, "send launch first")
	e.refuse("launch", args{}, "there is no latest trace")
	e.refuse("launch", args{"program": "./absent"}, "cannot record ./absent")
	e.refuse("launch", args{"program": p.path, "cwd": "/absent"}, "not a folder")
	e.refuse("launch", args{"program": p.path, "args": "one"}, "cannot be a JSON string")
	e.refuse("launch", args{"startAt": "middle"}, "must be end, main")
	e.must("launch", args{"program": p.path}, nil)
	e.move("configurationDone")

	e.refuse("launch", args{}, "open already")
	e.refuse("setVariable", args{}, "does not support")
	e.refuse("stackTrace", args{"threadId": 1}, "no thread 1")
	e.refuse("stepBack", args{"threadId": 1}, "no thread 1")
	e.refuse("stepBack", args{"motion": "sideways"}, "no way to move")
	e.refuse("variables", args{"variablesReference": -7}, "refers to nothing")
	e.refuse("variables", args{"variablesReference": e.frames()[0].Id}, "refers to nothing")
	e.refuse("evaluate", args{"expression": "*(int *)8"}, "cannot read")
	e.refuse("evaluate", args{"expression": ".goto 99999999", "context": "repl"}, "has no event")
	e.refuse("evaluate", args{"expression": ".", "context": "repl"}, "the commands are")
	e.refuse("source", args{"source": args{"path": p.source}}, "has no source")
	e.refuse("readMemory", args{"memoryReference": "here"}, "not an address")
	e.refuse("disassemble", args{"memoryReference": "0", "instructionCount": 1 << 40}, "at most")
	e.refuse("setBreakpoints", args{}, "no path")
	e.must("disassemble", args{"memoryReference": "1", "instructionOffset": -5, "instructionCount": 9}, nil)
	e.must("stackTrace", args{"threadId": e.stop.ThreadId, "startFrame": 1 << 62, "levels": 1 << 62}, nil)
	e.walk(p, "next", "timer")
	e.must("disconnect", nil, nil)
	if r := e.process.Wait(); r.Status != 0 {
		t.Error(r)
	}
}

// The log point makes the run forwards all but endless.
func TestPauseAndCancel(t *testing.T) {
	b := newBox(t)
	p := b.build("service.c", "-O0")
	e := b.startEditor()
	launching := e.send("launch", args{"program": p.path, "args": []string{"600000"}, "startAt": "main"})
	var progress dap.ProgressStartEventBody
	e.await("progressStart", &progress)
	e.must("cancel", args{"requestId": launching}, nil)
	if m := e.response(launching); m.Message != "cancelled" {
		t.Errorf("launch ends with %+v", m)
	}

	e.must("launch", args{"program": p.path, "args": []string{"100"}, "startAt": "main"}, nil)
	e.move("configurationDone")
	endless := args{"line": 1 + slices.Index(p.lines, "\th ^= value;"), "logMessage": "h is {h}"}
	e.breakAt(p, endless)
	for _, interrupt := range []func(){
		func() { e.must("pause", args{"threadId": e.stop.ThreadId}, nil) },
		func() {
			e.await("progressStart", &progress)
			e.must("cancel", args{"progressId": progress.ProgressId}, nil)
		},
	} {
		e.events = nil
		e.console.Reset()
		e.must("continue", args{}, nil)
		for !strings.Contains(e.console.String(), "h is ") {
			e.receive()
		}
		e.refuse("stackTrace", args{"threadId": e.stop.ThreadId}, "notStopped")
		interrupt()
		if e.stopped(); e.stop.Reason != "pause" || !slices.ContainsFunc(e.frames(), func(f dap.StackFrame) bool { return f.Name == "worker" }) {
			t.Errorf("stopped for %+v in %+v", e.stop, e.frames())
		}
	}
	e.must("continue", args{}, nil)
	e.breakAt(p, args{"line": endless["line"]}) // That takes effect in mid-run.
	if e.stopped(); e.stop.Reason != "breakpoint" {
		t.Errorf("stopped for %+v", e.stop)
	}

	e.breakAt(p, endless)
	e.must("continue", args{}, nil)
	if e.move("restart"); e.frames()[0].Name != "main" {
		t.Errorf("restart leads to %+v", e.frames())
	}

	// The sandbox checks that no replayed process outlives a client that goes in mid-run.
	e.must("continue", args{}, nil)
}

func TestHistoryBeforeADivergenceStaysUsable(t *testing.T) {
	b := newBox(t)
	if info, err := os.ReadFile("/proc/cpuinfo"); err != nil || !strings.Contains(string(info), " rdrand") {
		t.Skip("the processor has no rdrand")
	}
	b.Must("reprise", "record", testkit.Compile(t, "../debugger/testdata/diverge.c", "-O0"))
	e := b.launch(args{})
	e.move("continue")
	contains(t, e.stop.Text, "diverged", "Earlier history")
	e.must("setFunctionBreakpoints", args{"breakpoints": []args{{"name": "before"}}}, nil)
	if e.move("reverseContinue"); e.frames()[0].Name != "before" {
		t.Errorf("stopped for %+v in %+v", e.stop, e.frames())
	}

	a := b.startAgent()
	contains(t, a.call("print", args{}).at("stopped").String(), "diverged")
	passes := a.call("log", args{"location": "before"})
	contains(t, passes.at("notes").String(), "ended early", "diverged")
	contains(t, a.call("print", args{"position": passes.at("results", 0, "position").value}).at("stack").String(), "#0 before")
}

// Each configuration that the extension offers must open a recording, and each attribute must be in the manual.
func TestTheExtensionsConfigurations(t *testing.T) {
	b := newBox(t)
	var manifest struct {
		Contributes struct {
			Debuggers []struct {
				InitialConfigurations   []args
				ConfigurationAttributes struct{ Launch struct{ Properties args } }
			}
		}
	}
	text, err := os.ReadFile("../../editors/vscode/extension/package.json")
	check(t, err)
	check(t, json.Unmarshal([]byte(strings.ReplaceAll(string(text), "${workspaceFolder}", b.Dir)), &manifest))
	manual, err := os.ReadFile("../../docs/editors.md")
	check(t, err)
	contributed := manifest.Contributes.Debuggers[0]
	for name := range contributed.ConfigurationAttributes.Launch.Properties {
		contains(t, string(manual), "`"+name+"`")
	}
	p := b.build("steps.c", "-O0")
	check(t, os.Symlink(p.path, filepath.Join(b.Dir, "a.out")))
	for _, configuration := range contributed.InitialConfigurations {
		if top := b.launch(configuration).frames()[0]; top.Line != p.line("first") {
			t.Errorf("%v opens at %+v", configuration, top)
		}
	}
}
