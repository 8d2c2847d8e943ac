package trace

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestFileMappedOnAFullDiskIsCopiedOnceThereIsRoom(t *testing.T) {
	data, mapped := noise(5000), filepath.Join(t.TempDir(), "library")
	must(t, os.WriteFile(mapped, data, 0o600))
	f, err := os.Open(mapped)
	must(t, err)
	defer func() { _ = f.Close() }()
	w := newWriter(t)
	w.KeepOnly(Limits{}, nil)
	w.Append(&Event{Seq: 1, Space: 1})
	w.sink.fail(unix.ENOSPC)
	id, err := w.AddFile(f)
	must(t, err)

	snapshot := w.BeginSnapshot()
	if !snapshot.Keep(id) {
		t.Fatal("the snapshot cannot keep the file")
	}
	snapshot.Kept()
	if got, err := os.ReadFile(filepath.Join(w.Dir(), string(id))); !bytes.Equal(got, data) {
		t.Errorf("the trace has no true copy: %v", err)
	}
}
