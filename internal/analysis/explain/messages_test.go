package explain

import (
	"slices"
	"testing"

	"github.com/reprise-dev/reprise/internal/timeline"
)

func printed(text string) *tail {
	t := &tail{}
	t.add(timeline.Position{}, 2, []byte(text))
	return t
}

func TestJavaException(t *testing.T) {
	what, where := printed(`Exception in thread "worker" java.lang.Error: not fatal
Exception in thread "main" java.lang.NumberFormatException: For input string: "x"
	at java.base/java.lang.Integer.parseInt(Integer.java:668)
	at Main.main(Main.java:3)
`).javaException()
	if what != `java.lang.NumberFormatException: For input string: "x"` || where != ", at Main.main(Main.java:3)" {
		t.Errorf("got %q and %q", what, where)
	}
}

func TestAnErrorThatNodeOnlyPrintedIsNoException(t *testing.T) {
	if what, _ := printed("Error: caught\n    at main (/app.js:1:7)\n").nodeException(); what != "" {
		t.Errorf("got %q", what)
	}
}

func TestRustPanicsInBothFormats(t *testing.T) {
	got := printed("thread 'a' panicked at 'old', src/a.rs:3:5\nthread 'b' (7) panicked at src/b.rs:4:1:\nnew\n").rustPanics()
	if want := []rustPanic{{"old", "src/a.rs", 3}, {"new", "src/b.rs", 4}}; !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}
