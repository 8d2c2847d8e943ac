package view_test

import (
	"bytes"
	"fmt"
	"image/color"
	"image/png"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

// TestPage shares one browser among its parts, since that is slow to start.
func TestPage(t *testing.T) {
	t.Parallel()
	home := testkit.New(t)
	home.Deadline *= 5
	shared := startBrowser(t, home)
	for name, test := range map[string]func(*testing.T, box, *browser){
		"ThreadedCrash": threadedCrash, "ParallelBuild": parallelBuild, "HostileText": hostileText,
		"FailedReplay": failedReplay, "MillionEvents": millionEvents, "CrowdedPanel": crowdedPanel, "FailedBuild": failedBuild,
		"LiveByPointer": liveByPointer, "LiveByKeyboard": liveByKeyboard, "LiveHostileText": liveHostileText,
	} {
		t.Run(name, func(part *testing.T) {
			shared.t = part
			defer func() { shared.t = t }()
			test(part, box{testkit.New(part), part}, shared)
		})
	}
}

// pixels counts those of a picture that have the colour of a variable in the style sheet.
func (b *browser) pixels(picture []byte, variable string) (n int) {
	b.t.Helper()
	var want color.RGBA
	_, err := fmt.Sscanf(eval[string](b, "styled(%q)", variable), "#%2x%2x%2x", &want.R, &want.G, &want.B)
	check(b.t, err)
	image, err := png.Decode(bytes.NewReader(picture))
	check(b.t, err)
	top, bottom := b.at("#lanes", 0.25, 0), b.at("#lanes", 1, 1)
	for y := int(top.Y); y < int(bottom.Y); y++ {
		for x := int(top.X); x < int(bottom.X); x++ {
			if c := color.RGBAModel.Convert(image.At(x, y)).(color.RGBA); c.R == want.R && c.G == want.G && c.B == want.B {
				n++
			}
		}
	}
	return n
}

// expectDrawn checks that the lanes show some colours in both themes.
func (b *browser) expectDrawn(name string, variables ...string) {
	b.t.Helper()
	for _, theme := range []string{"dark", "light"} {
		b.prefer(theme)
		picture := b.picture(name + "-" + theme)
		if got := eval[string](b, "getComputedStyle(document.body).colorScheme"); got != theme {
			b.t.Errorf("the theme is %s, and not %s", got, theme)
		}
		for _, variable := range variables {
			if b.pixels(picture, variable) == 0 {
				b.t.Errorf("the %s lanes have nothing in the colour %s", theme, variable)
			}
		}
	}
}

func (b *browser) lanesPicture() string {
	return eval[string](b, `document.getElementById("chart").toDataURL()`)
}

func threadedCrash(t *testing.T, b box, page *browser) {
	b.recordProgram("jobs")
	page.open(b.page())
	page.expect("header", "./jobs", "died of SIGSEGV", "6 threads")
	page.expectDrawn("crash", "hue0", "output", "bad")
	page.expect(".verdict", "died of SIGSEGV", "null pointer")
	page.expect(".bad .source", "s->user->credit -= cost;", "s->user = NULL;")
	contains(t, b.debug(page.text("#command"), "frame"), "charge (")
	page.press("2")
	page.expect(`[aria-current="true"]`, "expire")
	contains(t, b.debug(page.text("#command"), "frame"), "expire (")

	// From here on, by keyboard alone.
	line := b.objects("grep", "timed out")[0]
	page.press("/")
	page.write("TIMED out")
	page.expect("#count", "1 of ")
	page.expect(".row mark", "timed out")
	page.press("Enter", "Escape", "Escape", "c")
	if got := eval[string](page, "navigator.clipboard.readText()"); got != line.Command {
		t.Errorf("copied %q, want %q", got, line.Command)
	}
	page.press("End")
	page.expect("#what", "killed by SIGSEGV")
	page.press("p")
	page.expect("#what", "write(2, ")
	page.expect(`.row[aria-selected="true"]`, line.Text)
	before := only(b.objects("view", "--no-explain"), func(o object) bool { return o.Type == "event" && o.Tid == line.Tid && o.Event < line.Event })
	page.press("ArrowLeft")
	page.expect("#selection", before[len(before)-1].Text, before[len(before)-1].Command)
	page.press("ArrowRight")
	page.expect("#command", line.Command)
	for range 5 {
		page.press("ArrowUp")
	}
	page.press("Home")
	page.expect("#selection", "Event 1 ", "exec ")

	page.press("0")
	whole := page.lanesPicture()
	page.press("+", "+")
	zoomed := page.lanesPicture()
	page.press("d")
	if panned := page.lanesPicture(); zoomed == whole || panned == zoomed || panned == whole {
		t.Error("zooming or panning changes nothing")
	}
	if page.press("0"); page.lanesPicture() != whole {
		t.Error("0 does not show all again")
	}
	page.press("t", "?")
	page.expect(".dark dialog[open]", "Zoom")
	page.press("Escape")
	reached := map[string]bool{}
	for range 30 {
		page.press("Tab")
		reached[eval[string](page, "document.activeElement.id")] = true
	}
	for _, id := range []string{"theme", "zoom-in", "lanes", "copy", "show-events", "search", "list"} {
		if !reached[id] {
			t.Errorf("Tab never reaches #%s", id)
		}
	}
}

func parallelBuild(t *testing.T, b box, page *browser) {
	b.recordBuild()
	page.open(b.page())
	page.expect("header", "make -j3", "exited with 0", fmt.Sprintf("%d processes", len(b.objects("ps"))))
	page.expectDrawn("build", "hue1", "hue2", "hue3", "output")

	// The name of the second lane is that of make's first child.
	name := page.at("#chart", 0.05, 0)
	name.Y += 36
	page.mouse("mouseMoved", name, params{})
	page.expect("#tip:not([hidden])", "gcc -O2 -Wall -c -o eval.o")
	page.click(name)
	contains(t, b.debug(page.text("#command"), "thread"), fmt.Sprintf("(Thread %d.", b.objects("ps")[1].Pid))

	page.click(page.at("#search", 0.5, 0.5))
	page.write("unused variable")
	page.click(page.at(".row", 0.5, 0.5))
	warning := b.objects("grep", "unused variable")[0]
	page.expect("#selection", warning.Command, warning.Text, "cc1 "+strconv.Itoa(warning.Pid))

	spot := page.at("#chart", 0.5, 0)
	spot.Y += 12
	for _, gesture := range []func(){
		func() { page.mouse("mouseWheel", spot, params{"deltaX": 0, "deltaY": -100, "modifiers": 2}) },
		func() { page.drag(spot, point{spot.X - 100, spot.Y}) },
		func() { page.click(page.at("#zoom-fit", 0.5, 0.5)) },
		func() { page.drag(page.at("#ruler", 0.3, 0.3), page.at("#ruler", 0.4, 0.3)) },
	} {
		before := page.lanesPicture()
		if gesture(); !testkit.Eventually(b.Deadline, func() bool { return page.lanesPicture() != before }) {
			t.Fatal("a gesture changes nothing")
		}
	}

	page.open(b.page("-p", "cc1", "--from", strconv.Itoa(warning.Event), "--to", strconv.Itoa(warning.Event), "--no-explain"))
	page.expect("#rows", warning.Text)
	if got := page.text("#rows"); strings.Contains(got, "make") {
		t.Errorf("-p and the range leave %q", got)
	}
}

func hostileText(t *testing.T, b box, page *browser) {
	program := b.Write("<img src=x onerror=alert(1)>", "#!/bin/sh\nprintf '%s\\n' \"$1\"; cd \"$1\"; kill -SEGV $$\n")
	name := strings.ReplaceAll(hostile, "/", "")
	b.record("-o", name, program, hostile)
	file := b.Write("page.html", strings.Repeat("old ", 1<<20))
	b.Must("reprise", "view", name, "-o", file)
	content, err := os.ReadFile(file)
	check(t, err)
	if info, err := os.Stat(file); err != nil || info.Mode() != 0o600 || !bytes.HasSuffix(content, []byte("</html>\n")) || bytes.Contains(content, []byte("onerror")) {
		t.Errorf("the page has mode %v (%v), or holds what it should not", info.Mode(), err)
	}
	page.open(file)
	const shown = "</script><img src=x onerror=alert(1)><!--{{script}}'\"$(touch owned)`touch owned`" + `\x1b]0;title\a\u009b2J\u202e\xff`
	page.expect("h1", shown)
	page.expect("#explanation", "<img src=x")
	page.expect("#rows", shown)
	page.click(page.at(".row", 0.5, 0.5))
	page.expect("#what", shown)
	contains(t, b.debug(page.text("#command"), "backtrace"), "write")
	page.click(page.at("#show-events", 0.5, 0.5))
	page.press("/")
	page.write("chdir(")
	page.expect("#rows", "<img src=x")
	if n := eval[int](page, `document.querySelectorAll("img, [onerror]").length`); n > 0 {
		t.Errorf("the program's text made %d elements", n)
	}
}

func failedReplay(t *testing.T, b box, page *browser) {
	b.Must("reprise", "record", "-o", "trace", "echo", "hello")
	b.Must("sh", "-c", `find trace -mindepth 1 -type f ! -name events -delete; rm -rf "$REPRISE_TRACE_DIR"/.store`)
	r := b.Must("reprise", "view", "trace")
	contains(t, r.Stderr, "output is missing")
	page.open(filepath.Join(b.Dir, "trace.html"))
	page.expect("#notes", "Output is missing", "cannot read")
	page.expect("#rows", "exec ")
	page.press("End", "p")
	page.expect("#what", "write(1, ")
	if r := b.Run("reprise", "grep", "trace", "hello"); r.Status != 65 {
		t.Errorf("grep: %v", r)
	}
}

// recordMillion records a million calls, most of which differ.
func (b box) recordMillion() { b.recordProgram("busy", "1000000") }

func millionEvents(t *testing.T, b box, page *browser) {
	b.recordMillion()
	t.Log("opened in", page.open(b.page("--no-explain")))
	page.expect("#facts", "5 threads · 1,0")
	page.click(page.at("#show-events", 0.5, 0.5))
	page.click(page.at(".row", 0.5, 0.5))
	page.press("End")
	page.expect(`.row[aria-selected="true"]`, "exited with 0")
	page.press("/")
	page.write(", 987654, ")
	page.press("Enter")
	page.expect("#count", "1 of ")
	page.expect("#what", "lseek(3, 987654, 0)")
}

// BenchmarkOpenMillionEvents measures from the start of loading until the lanes are drawn.
func BenchmarkOpenMillionEvents(bench *testing.B) {
	b := box{testkit.New(bench), bench}
	b.recordMillion()
	file, page := b.page(), startBrowser(bench, b.Sandbox)
	for bench.Loop() {
		page.open(file)
	}
	info, err := os.Stat(file)
	check(bench, err)
	bench.ReportMetric(float64(info.Size())/1e6, "MB")
}
