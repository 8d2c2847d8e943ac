package view_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/reprise-dev/reprise/internal/testkit"
)

// A browser is one tab of headless Chromium, driven by the DevTools protocol over a pipe.
type browser struct {
	t        testing.TB
	commands *os.File
	replies  *bufio.Reader
	deadline time.Duration
	session  string
	lastID   int
	events   []message
}

type message struct {
	ID     int
	Method string
	Params json.RawMessage
	Result json.RawMessage
	Error  *struct{ Message string }
}

type params map[string]any

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startBrowser(t testing.TB, box *testkit.Sandbox) *browser {
	theirCommands, commands, err := os.Pipe()
	check(t, err)
	replies, theirReplies, err := os.Pipe()
	check(t, err)
	cmd := box.Command("chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--remote-debugging-pipe", "--user-data-dir="+filepath.Join(box.Dir, "profile"))
	cmd.ExtraFiles = []*os.File{theirCommands, theirReplies}
	process := box.Start(cmd) // whose deadline also ends a wait for a reply
	check(t, theirCommands.Close())
	check(t, theirReplies.Close())
	b := &browser{t: t, commands: commands, replies: bufio.NewReader(replies), deadline: box.Deadline / 5}
	t.Cleanup(func() {
		_ = commands.Close() // Chromium exits at the end of its commands
		if result := process.Wait(); t.Failed() {
			t.Logf("Chromium: %v", result)
		}
		_ = replies.Close()
	})

	var tab struct{ TargetID, SessionID string }
	b.call("Target.createTarget", params{"url": "about:blank"}, &tab)
	b.call("Target.attachToTarget", params{"targetId": tab.TargetID, "flatten": true}, &tab)
	b.call("Browser.grantPermissions", params{"permissions": []string{"clipboardReadWrite", "clipboardSanitizedWrite"}}, nil)
	b.session = tab.SessionID
	for _, domain := range []string{"Page", "Runtime", "Log", "Network"} {
		b.call(domain+".enable", nil, nil)
	}
	b.call("Emulation.setFocusEmulationEnabled", params{"enabled": true}, nil)
	b.resize(1440, 900, 1)
	return b
}

func (b *browser) receive() (m message) {
	b.t.Helper()
	text, err := b.replies.ReadBytes(0)
	check(b.t, err)
	check(b.t, json.Unmarshal(text[:len(text)-1], &m))
	switch m.Method {
	case "Runtime.exceptionThrown", "Log.entryAdded", "Page.javascriptDialogOpening":
		b.t.Errorf("%s: %s", m.Method, m.Params)
	case "Network.requestWillBeSent", "Page.loadEventFired":
		b.events = append(b.events, m)
	}
	return m
}

func (b *browser) call(method string, p params, result any) {
	b.t.Helper()
	b.lastID++
	request := params{"id": b.lastID, "method": method, "params": p}
	if b.session != "" {
		request["sessionId"] = b.session
	}
	text, err := json.Marshal(request)
	check(b.t, err)
	_, err = b.commands.Write(append(text, 0))
	check(b.t, err)
	m := b.receive()
	for m.ID != b.lastID {
		m = b.receive()
	}
	if m.Error != nil {
		b.t.Fatalf("%s: %s", method, m.Error.Message)
	} else if result != nil {
		check(b.t, json.Unmarshal(m.Result, result))
	}
}

// eval gives the value of an expression once the page has drawn what is pending.
func eval[T any](b *browser, format string, args ...any) T {
	b.t.Helper()
	var reply struct {
		Result           struct{ Value T }
		ExceptionDetails json.RawMessage
	}
	code := fmt.Sprintf(format, args...)
	b.call("Runtime.evaluate", params{"awaitPromise": true, "returnByValue": true,
		"expression": "new Promise(requestAnimationFrame).then(() => " + code + ")"}, &reply)
	if reply.ExceptionDetails != nil {
		b.t.Fatalf("%s: %s", code, reply.ExceptionDetails)
	}
	return reply.Result.Value
}

// load goes to an address, and returns the state that the page comes to.
func (b *browser) load(url string) (state string) {
	b.t.Helper()
	b.events = nil
	b.call("Page.navigate", params{"url": url}, nil)
	url, _, _ = strings.Cut(url, "#")
	for asked, loaded := false, false; !loaded; b.events = b.events[1:] {
		for len(b.events) == 0 {
			b.receive()
		}
		asked = asked || strings.Contains(string(b.events[0].Params), url)
		loaded = asked && b.events[0].Method == "Page.loadEventFired"
	}
	for state == "" {
		state = eval[string](b, `document.body.dataset.state ?? ""`)
	}
	return state
}

// open loads a page, which must ask for nothing else, and returns how long it took to be drawn.
func (b *browser) open(file string) time.Duration {
	b.t.Helper()
	began := time.Now()
	state := b.load("file://" + file)
	took := time.Since(began)
	if state != "ready" {
		b.t.Fatal(b.text("#notes"))
	}
	if loads := eval[[]string](b, `performance.getEntriesByType("resource").map(e => e.name)`); len(loads) > 0 {
		b.t.Errorf("the page loads %q", loads)
	}
	return took
}

func (b *browser) resize(width, height int, scale float64) {
	b.call("Emulation.setDeviceMetricsOverride", params{"width": width, "height": height, "deviceScaleFactor": scale, "mobile": false}, nil)
}

func (b *browser) prefer(theme string) {
	b.call("Emulation.setEmulatedMedia", params{"features": []params{{"name": "prefers-color-scheme", "value": theme}}}, nil)
}

func (b *browser) text(selector string) string {
	b.t.Helper()
	return eval[string](b, `[...document.querySelectorAll(%q)].map(e => e.textContent).join("\n")`, selector)
}

// expect checks that the elements of a selector hold each of the texts.
func (b *browser) expect(selector string, wants ...string) {
	b.t.Helper()
	got := b.text(selector)
	for _, want := range wants {
		if !strings.Contains(got, want) {
			b.t.Errorf("%s lacks %q:\n%s", selector, want, got)
		}
	}
}

// press presses keys, which have the names of KeyboardEvent.key.
func (b *browser) press(keys ...string) {
	b.t.Helper()
	codes := map[string]int{"Tab": 9, "Enter": 13, "Escape": 27} // for those that the browser itself acts on
	for _, key := range keys {
		down := params{"type": "keyDown", "key": key, "windowsVirtualKeyCode": codes[key]}
		if key == "Enter" {
			down["text"] = "\r"
		} else if len(key) == 1 {
			down["text"] = key
		}
		b.call("Input.dispatchKeyEvent", down, nil)
		b.call("Input.dispatchKeyEvent", params{"type": "keyUp", "key": key}, nil)
	}
}

func (b *browser) write(text string) { b.press(strings.Split(text, "")...) }

type point struct{ X, Y float64 }

// at finds a point by its shares of an element's width and height.
func (b *browser) at(selector string, x, y float64) point {
	b.t.Helper()
	r := eval[struct{ X, Y, Width, Height float64 }](b, `document.querySelector(%q).getBoundingClientRect().toJSON()`, selector)
	return point{r.X + x*r.Width, r.Y + y*r.Height}
}

func (b *browser) mouse(kind string, p point, more params) {
	b.t.Helper()
	more["type"], more["x"], more["y"] = kind, p.X, p.Y
	b.call("Input.dispatchMouseEvent", more, nil)
}

func (b *browser) drag(from, to point) {
	b.t.Helper()
	b.mouse("mousePressed", from, params{"button": "left", "buttons": 1, "clickCount": 1})
	b.mouse("mouseMoved", to, params{"button": "left", "buttons": 1})
	b.mouse("mouseReleased", to, params{"button": "left", "clickCount": 1})
}

func (b *browser) click(p point) { b.drag(p, p) }

// picture returns a screenshot, and saves it if $REPRISE_TEST_PICTURES names a folder.
func (b *browser) picture(name string) []byte {
	b.t.Helper()
	var shot struct{ Data []byte }
	eval[bool](b, "new Promise(requestAnimationFrame).then(() => true)")
	b.call("Page.captureScreenshot", nil, &shot)
	if dir := os.Getenv("REPRISE_TEST_PICTURES"); dir != "" {
		check(b.t, os.WriteFile(filepath.Join(dir, name+".png"), shot.Data, 0o644))
	}
	return shot.Data
}
