package view_test

import (
	"os"
	"strconv"
	"strings"
	"testing"
)

func (b *browser) doubleClick(p point) {
	b.t.Helper()
	for count := 1; count <= 2; count++ {
		b.mouse("mousePressed", p, params{"button": "left", "buttons": 1, "clickCount": count})
		b.mouse("mouseReleased", p, params{"button": "left", "clickCount": count})
		eval[bool](b, "true") // The page gets to answer the first click.
	}
}

// inSight reports whether an element lies within the one that scrolls it.
func (b *browser) inSight(selector, scroller string) bool {
	return b.at(scroller, 0, 0).Y <= b.at(selector, 0, 0).Y && b.at(selector, 0, 1).Y <= b.at(scroller, 0, 1).Y
}

// crowdedPanel has more steps than fit, all at nearly one time, in functions with long generic names.
func crowdedPanel(t *testing.T, b box, page *browser) {
	b.Must("g++", "-g", "-O0", "-o", "relay", b.Copy("testdata/relay.cc"))
	b.record("./relay")
	page.resize(1440, 500, 1)
	defer page.resize(1440, 900, 1)
	page.open(b.page())
	page.expect(".frame", "pass<std::map<…>")
	if got := page.text("#explanation"); strings.Contains(got, "std::allocator") {
		t.Errorf("the panel has generic names in full:\n%s", got)
	}
	contains(t, eval[string](page, `document.querySelector(".frame [title*=pass]").title`), "std::allocator")

	last := strconv.Itoa(eval[int](page, `document.querySelectorAll(".pin").length`))
	page.press(last)
	page.expect("#where", "about ")
	if !page.inSight(`h3 [aria-current="true"]`, "#explanation") {
		t.Errorf("step %s is out of sight", last)
	}
	page.click(page.at(`h3 [aria-current="true"]`, 0.5, 0.5))
	page.press("ArrowLeft")
	page.expect("#where", "Event ")

	// Each pin can be clicked, and so can the match that lies under them.
	page.press("/")
	page.write("third")
	page.press("Enter")
	reached := map[string]bool{}
	for at, end := page.at("#chart", 0.8, 0.5), page.at("#chart", 1, 0.5); at.X < end.X; at.X += 9 {
		page.click(at)
		reached[page.text(`[aria-current="true"] .pin`)] = true
	}
	for pin := "1"; pin <= last; pin = string(pin[0] + 1) {
		if !reached[pin] {
			t.Errorf("no click reaches pin %s", pin)
		}
	}
	if page.pixels(page.picture("crowded"), "hit") == 0 {
		t.Error("the pins hide the match")
	}

	// One write made three lines.
	page.press("/", "Enter", "Escape")
	page.expect("#count", "3 lines")
	page.expect(`.row[aria-selected="true"]`, "third")
	page.press("Escape", "?")
	page.expect("dialog[open]", "Esc", "Tab")
}

func failedBuild(t *testing.T, b box, page *browser) {
	b.Write("broken.c", "int main(void) { return missing; }\n")
	b.record("sh", "-c", "for i in `seq 30`; do /bin/true $i; done; gcc -c broken.c")
	file := b.page()
	page.open(file)
	page.expect(".verdict h2", "(cc1 broken.c) exited with 1")
	page.expect("#explanation", "broken.c:1:25: error:")
	page.picture("failed-build")

	// The last lane is the compiler's, whose long command once made the selection's bar grow over it.
	page.press("ArrowUp")
	name := page.at("#lanes", 0.05, 1)
	name.Y -= 4
	height, whole := page.at("#selection", 0, 0).Y, page.lanesPicture()
	page.doubleClick(name)
	page.expect("#what", "broken.c")
	if zoomed := page.lanesPicture(); page.at("#selection", 0, 0).Y != height || zoomed == whole {
		t.Error("a double click on the last name moves the bar, or does not zoom")
	}
	page.mouse("mouseMoved", name, params{})
	page.expect("#tip:not([hidden])", "broken.c")
	eval[int](page, `(document.getElementById("lanes").scrollTop = 0)`)
	eval[bool](page, "true")
	page.expect("#tip:not([hidden])", "/bin/true")

	content, err := os.ReadFile(file)
	check(t, err)
	page.load("file://" + b.Write("cut.html", string(content[:len(content)-200])))
	page.expect("body", "Cannot be opened", "the file is cut short")

	page.open(b.page("-p", "true", "--from", "100", "--no-explain"))
	page.expect("#notes", "a part of the run: events 100 to ", `those that match "true"`)
}
