package store

import (
	"errors"
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/reprise-dev/reprise/internal/trace"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sandbox points Root and the fallback cache at a new folder, which it returns.
func sandbox(t testing.TB) string {
	dir := t.TempDir()
	t.Setenv("REPRISE_TRACE_DIR", filepath.Join(dir, "root"))
	t.Setenv("TMPDIR", dir)
	return dir
}

func newWriter(t testing.TB) *Recording {
	t.Helper()
	w, err := CreateIn("/bin/test", trace.Header{})
	must(t, err)
	t.Cleanup(func() { _ = w.Close() })
	return w
}

func finish(t testing.TB, w *Recording) *trace.Trace {
	t.Helper()
	must(t, w.Close())
	tr, err := Open(w.Dir(), nil)
	must(t, err)
	t.Cleanup(tr.Close)
	return tr
}

func isTraceError(err error) bool {
	_, ok := errors.AsType[*trace.Error](err)
	return ok
}

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(b)
	return b
}
