package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/reprise-dev/reprise/internal/trace"
)

func TestRootPrecedence(t *testing.T) {
	settings := [][3]string{
		{"HOME", "/h", "/h/.local/share/reprise"},
		{"XDG_DATA_HOME", "/x", "/x/reprise"},
		{"_RR_TRACE_DIR", "/rr", "/rr"},
		{"REPRISE_TRACE_DIR", "/r", "/r"},
	}
	for _, s := range settings {
		t.Setenv(s[0], "")
	}
	for _, s := range settings {
		if t.Setenv(s[0], s[1]); Root() != s[2] {
			t.Errorf("with %s: %s", s[0], Root())
		}
	}
}

func TestCreateNeverOverwrites(t *testing.T) {
	sandbox(t)
	tr := finish(t, newWriter(t))
	if _, err := Create(tr.Dir, trace.Header{}); !errors.Is(err, fs.ErrExist) {
		t.Errorf("got %v", err)
	}
	if mode := stat(t, tr.Dir).Mode & 0o777; mode != 0o700 {
		t.Errorf("mode %o", mode)
	}
	again, err := trace.Open(tr.Dir)
	must(t, err)
	defer again.Close()
	for _, err := range again.All() {
		must(t, err)
	}
}

func TestFindFollowsCreateAndDiscard(t *testing.T) {
	t.Chdir(sandbox(t))
	expect := func(name, want string) {
		t.Helper()
		if got, err := Find(name); got != want || (want == "") != isTraceError(err) {
			t.Errorf("Find(%q) = %q, %v; want %q", name, got, err, want)
		}
	}
	expect("", "")
	first, second := newWriter(t), newWriter(t)
	expect("", filepath.Join(Root(), "test-1"))
	second.Discard()
	expect("", first.Dir())
	expect("test-1", "")
	must(t, os.Mkdir("test-0", 0o700))
	expect("test-0", first.Dir())
	must(t, os.Remove("test-0"))
	local, err := Create("test-0", trace.Header{})
	must(t, err)
	must(t, local.Close())
	expect("test-0", local.Dir())
	expect("", first.Dir())
	first.Discard()
	expect("", "")
}
