package trace

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
)

type fataler interface {
	Helper()
	Fatal(...any)
}

func must(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newWriter(t testing.TB) *Writer {
	t.Helper()
	w, err := Create(filepath.Join(t.TempDir(), "trace"), Header{})
	must(t, err)
	t.Cleanup(func() { _ = w.Close() })
	return w
}

func finish(t testing.TB, w *Writer) *Trace {
	t.Helper()
	must(t, w.Close())
	tr, err := Open(w.Dir())
	must(t, err)
	t.Cleanup(tr.Close)
	return tr
}

// readAll reads a whole trace, which comes back closed.
func readAll(dir string) (*Trace, []*Event, error) {
	tr, err := Open(dir)
	if err != nil {
		return nil, nil, err
	}
	defer tr.Close()
	var events []*Event
	for e, err := range tr.All() {
		if err != nil {
			return nil, nil, err
		}
		events = append(events, e)
	}
	return tr, events, nil
}

func writeEvents(t fataler, dir string, data []byte) {
	t.Helper()
	path := filepath.Join(dir, EventsName)
	// Truncating a file in place makes ext4 wait for the disk.
	_ = os.Remove(path)
	must(t, os.WriteFile(path, data, 0o600))
}

func isTraceError(err error) bool {
	_, ok := errors.AsType[*Error](err)
	return ok
}

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(b)
	return b
}
