package view_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

// serve returns the address that view --serve prints. The end of the test ends the server, which must leave nothing behind.
func (b box) serve(args ...string) string {
	b.t.Helper()
	output, theirs, err := os.Pipe()
	check(b.t, err)
	cmd := b.Command("reprise", append([]string{"view", "--serve"}, args...)...)
	cmd.Stdout = theirs
	b.Deadline *= 3
	server := b.Start(cmd)
	check(b.t, theirs.Close())
	address, err := bufio.NewReader(output).ReadString('\n')
	if err != nil {
		b.t.Fatal(server.Wait())
	}
	b.t.Cleanup(func() {
		check(b.t, cmd.Process.Signal(syscall.SIGINT))
		if r := server.Wait(); r.Status != 0 {
			b.t.Error(r)
		}
		_ = output.Close()
	})
	return strings.TrimSpace(address)
}

// await waits until the replay has caught up, and the elements of a selector hold a text.
func (b *browser) await(selector, want string) {
	b.t.Helper()
	done := func() bool {
		return eval[bool](b, `!document.querySelector('[aria-busy="true"]') && !!document.querySelector(%q)`, selector) && strings.Contains(b.text(selector), want)
	}
	if !testkit.Eventually(b.deadline, done) {
		b.picture("failure")
		b.t.Fatalf("%s never has %q, but %q; the status is %q", selector, want, b.text(selector), b.text("#status"))
	}
}

func (b *browser) awaitLine(text string) { b.t.Helper(); b.await(`.line[aria-current="true"]`, text) }

// clickOn clicks the first element of a selector whose text starts with the given one.
func (b *browser) clickOn(selector, text string) {
	b.t.Helper()
	b.await(selector, text)
	b.click(eval[point](b, `{
		const found = [...document.querySelectorAll(%q)].find(e => e.textContent.trim().startsWith(%q));
		found.scrollIntoView({block: "nearest"});
		const r = found.getBoundingClientRect();
		return {X: r.x + Math.min(r.width / 2, 100), Y: r.y + r.height / 2};
	}`, selector, text))
}

// liveByPointer follows the manual's example, whose quotations must all have been on the page.
func liveByPointer(t *testing.T, b box, page *browser) {
	b.recordProgram("jobs")
	page.load(b.serve())
	seen := ""
	look := func() { seen += page.text("body > :not(script)") }
	page.awaitLine("s->user->credit -= cost;")
	crash := eval[string](page, "location.hash")
	page.clickOn(".variable .name", "s")
	page.await("#variables ul", "user0x0")
	look()
	page.clickOn("#variables ul .value", "0x0")
	page.awaitLine("s->user = NULL;")
	page.await("#stack", "reaper")
	page.expect("#origin", "s.user is 0x0", "jobs.c:49")
	look()
	page.clickOn("#code .bar button", "← Back")
	page.awaitLine("expire(&sessions[9]);")

	page.clickOn(".line", "charge(s, cost);")
	page.await("#visits", "jobs.c:40 ran ")
	look()
	manual, err := os.ReadFile("../../docs/live-page.md")
	check(t, err)
	_, example, _ := strings.Cut(string(manual), "## An example")
	example, _, _ = strings.Cut(example[strings.LastIndex(example, "```"):][3:], "\n## ")
	for _, quoted := range regexp.MustCompile("`([^`]+)`").FindAllStringSubmatch(example, -1) {
		contains(t, seen, quoted[1])
	}

	// The address has the position, through Back, Forward and a reload.
	eval[bool](page, "(history.back(), true)")
	page.awaitLine("s->user = NULL;")
	eval[bool](page, "(history.back(), true)")
	page.awaitLine("s->user->credit -= cost;")
	if got := eval[string](page, "location.hash"); got != crash {
		t.Errorf("Back leads to %s, and not to %s", got, crash)
	}
	page.click(page.at("#origin .icon", 0.5, 0.5))
	page.expectDrawn("live", "accent", "bad")
	eval[bool](page, "(history.forward(), true)")
	page.awaitLine("s->user = NULL;")
	store := eval[string](page, "location.href")
	page.call("Page.navigate", params{"url": "about:blank"}, nil)
	page.load(store)
	page.awaitLine("s->user = NULL;")
	page.expect("#command", store[strings.Index(store, "#")+1:])

	page.clickOn(".row .text", "reaper: session 9")
	page.awaitLine("fprintf(stderr, ")
	page.clickOn("#stack button", "write")
	page.await("#source", "no source lines")
	eval[string](page, `(location.hash = "#99999999")`)
	page.await("#status", "has no event 99999999")
}

func liveByKeyboard(t *testing.T, b box, page *browser) {
	b.recordProgram("jobs")
	page.load(b.serve("--no-explain"))
	page.awaitLine("s->user->credit -= cost;")
	page.press("v", "Enter")
	page.await("#variables ul", "user")
	page.press("ArrowDown", "ArrowDown", "Enter") // That passes the value of s.
	page.awaitLine("s->user = NULL;")
	page.press(".", ".", ".")
	page.awaitLine("pause();")
	page.press("<", "<")
	page.awaitLine("s->expired = 1;")
	page.press("[", ",")
	page.awaitLine("session 9 timed out")
	page.press(".", ">")
	page.awaitLine("s->user = NULL;")
	page.press("]", "Escape")
	page.await("#code", "")
	if eval[bool](page, `!document.getElementById("explanation").hidden`) {
		t.Error("Esc leaves the value's history open")
	}

	page.press("/")
	page.write("starting")
	page.press("Enter", "Escape", "Escape")
	page.awaitLine("starting 4 workers")
	page.press("l", "ArrowUp", "Enter")
	page.await("#visits", "ran 12 times")
	page.press("k", "k")
	page.await("#visits", "number 11")
	page.await("#variables", "i10")
	page.press("j")
	page.await("#variables", "i11")
}

func liveHostileText(t *testing.T, b box, page *browser) {
	const markup = "<img src=x onerror=alert(1)>"
	source := b.Write(markup+".c", fmt.Sprintf("int main(void) {\n\tconst char *text = %q;\n\treturn *(int *)8; // \x1b[2J%[1]s\n}\n", markup))
	b.Must("gcc", "-g", "-o", "hostile", source)
	b.record("./hostile")
	page.load(b.serve())
	page.awaitLine(`\x1b[2J` + markup)
	for _, selector := range []string{"#file", "#stack", "#variables"} {
		page.expect(selector, markup)
	}
	page.press("l", "Enter")
	page.await("#visits", markup+".c:3 ran 1 time")
	if n := eval[int](page, `document.querySelectorAll("img, [onerror]").length`); n > 0 {
		t.Errorf("the program's text made %d elements", n)
	}
}

func TestServerAnswersOnlyItsOwnPage(t *testing.T) {
	b := newBox(t)
	b.recordProgram("jobs")
	for why, args := range map[string][]string{"needs --serve": {"--port", "1"}, "makes no file": {"--serve", "-o", "x"}} {
		contains(t, b.Run("reprise", append([]string{"view"}, args...)...).Stderr, why)
	}
	address, err := url.Parse(b.serve("--no-explain"))
	check(t, err)
	if address.Hostname() != "127.0.0.1" || len(address.Path) < 26 {
		t.Errorf("the address is %v", address)
	}
	contains(t, b.Run("reprise", "view", "--serve", "--port", address.Port()).Stderr, "choose another port")
	line := fmt.Sprintf(`{"position": %q`, b.objects("grep", "timed out")[0].Position)
	for _, c := range []struct {
		path, header, value, body string
		status                    int
		want                      string
	}{
		{path: address.Path, status: 200, want: "<!doctype html>"},
		{path: address.Path, header: "Host", value: "localhost:8000", status: 200, want: "<!doctype html>"},
		{path: address.Path, header: "Host", value: "localhost", status: 200, want: "<!doctype html>"},
		{path: address.Path, header: "Host", value: "rebound.example:" + address.Port(), status: 403, want: "loopback"},
		{path: address.Path + "state", header: "Origin", value: "http://other.example", body: line + "}", status: 403, want: "its own page"},
		{path: "/", status: 403, want: "whole address"},
		{path: "/state", body: line + "}", status: 403, want: "whole address"},
		{path: address.Path[:9] + "/state", body: line + "}", status: 403, want: "whole address"},
		{path: address.Path + "jobs.c", status: 404},
		{path: address.Path + "source", body: `{"id": 1}`, status: 200, want: "no backtrace has named"},
		{path: address.Path + "source", body: `{"id": "jobs.c"}`, status: 400, want: "malformed"},
		{path: address.Path + "state", body: `{"position": "soon"}`, status: 400, want: "neither an event number"},
		{path: address.Path + "state", body: line + `, "motion": "sideways"}`, status: 200, want: "no way to move"},
		{path: address.Path + "variables", body: line + `, "depth": -1}`, status: 200, want: "no frame -1"},
		{path: address.Path + "origin", body: line + `, "path": [99, 0]}`, status: 200, want: "no such variable"},
		{path: address.Path + "state", header: "Origin", value: "http://" + address.Host, body: line + "}", status: 200, want: `"function":"reaper"`},
		{path: address.Path + "source", body: `{"id": 1, "line": -5}`, status: 200, want: "A pool of workers"},
	} {
		method := http.MethodGet
		if c.body != "" {
			method = http.MethodPost
		}
		request, err := http.NewRequestWithContext(t.Context(), method, "http://"+address.Host+c.path, strings.NewReader(c.body))
		check(t, err)
		if c.header == "Host" {
			request.Host = c.value
		} else if c.header != "" {
			request.Header.Set(c.header, c.value)
		}
		response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
		check(t, err)
		body, err := io.ReadAll(response.Body)
		check(t, err)
		check(t, response.Body.Close())
		if response.StatusCode != c.status || !strings.Contains(string(body), c.want) {
			t.Errorf("%+v gets %d: %.300s", c, response.StatusCode, body)
		}
	}
}
