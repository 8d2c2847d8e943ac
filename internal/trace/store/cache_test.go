package store

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/blob"
)

func userFile(t *testing.T, data []byte) *os.File {
	f, err := os.CreateTemp("", "user")
	must(t, err)
	t.Cleanup(func() { _ = f.Close() })
	_, err = f.WriteAt(data, 0)
	must(t, err)
	return f
}

func addFile(t *testing.T, w *Recording, f *os.File) trace.FileID {
	t.Helper()
	id, err := w.AddFile(f)
	must(t, err)
	return id
}

func stat(t *testing.T, path string) (st unix.Stat_t) {
	t.Helper()
	must(t, unix.Stat(path, &st))
	return st
}

func TestCopiesAreSharedBetweenTracesButNotWithTheUser(t *testing.T) {
	sandbox(t)
	data := append(append(noise(200000), make([]byte, 3*blob.BlockSize)...), 1)
	f, a, b := userFile(t, data), newWriter(t), newWriter(t)
	id := addFile(t, a, f)
	if addFile(t, b, f) != id || stat(t, a.Path(id)).Ino != stat(t, b.Path(id)).Ino {
		t.Error("the traces do not share one copy")
	}
	if st := stat(t, a.Path(id)); st.Mode&0o777 != 0o500 || stat(t, f.Name()).Nlink != 1 {
		t.Errorf("mode %o, or linked to the user's file", st.Mode)
	}
	if offset, _ := f.Seek(0, io.SeekCurrent); offset != 0 {
		t.Errorf("the offset moved to %d", offset)
	}
	_, err := f.WriteAt([]byte("changed"), 0)
	must(t, err)
	if addFile(t, a, f) == id {
		t.Error("a change in place went unnoticed")
	}
	if got, _ := os.ReadFile(a.Path(id)); !bytes.Equal(got, data) {
		t.Error("the copy differs")
	}
}

func TestUnchangedFileIsNotReadAgain(t *testing.T) {
	sandbox(t)
	f, err := os.Open("/bin/sh")
	must(t, err)
	defer func() { _ = f.Close() }()
	id := addFile(t, newWriter(t), f)
	if key, _ := blob.KeyOf(f); newWriter(t).Cache.Lookup(key) != id {
		t.Error("the store does not know the file's key")
	}
	w := newWriter(t)
	addFile(t, w, f)
	copied, key, err := blob.OpenRegular(w.Path(id))
	must(t, err)
	must(t, copied.Close())
	if !key.Sealed(id) && stat(t, w.Path(id)).Mtim.Nsec != 0 {
		t.Error("linking broke the seal")
	}
}

func TestSparseFilesStaySparse(t *testing.T) {
	sandbox(t)
	w, f := newWriter(t), userFile(t, nil)
	must(t, f.Truncate(64<<30))
	_, err := f.WriteAt([]byte("island"), 32<<30)
	must(t, err)
	for _, add := range []func(*os.File) (trace.FileID, error){w.AddSnapshot, w.AddFile} {
		id, err := add(f)
		must(t, err)
		if st := stat(t, w.Path(id)); st.Size != 64<<30 || st.Blocks > 2048 {
			t.Errorf("size %d in %d blocks", st.Size, st.Blocks)
		}
	}
	holey := userFile(t, nil)
	must(t, holey.Truncate(100000))
	if addFile(t, w, holey) != addFile(t, w, userFile(t, make([]byte, 100000))) {
		t.Error("holes and zeroes hash differently")
	}
}

func TestDamagedCopyIsNoticedAndNotSharedAgain(t *testing.T) {
	sandbox(t)
	f, w := userFile(t, noise(5000)), newWriter(t)
	id := addFile(t, w, f)
	tr := finish(t, w)
	must(t, tr.Verify(id))
	must(t, os.Chmod(w.Path(id), 0o700))
	must(t, os.WriteFile(w.Path(id), noise(5001)[:5000], 0))
	if err := tr.Verify(id); !isTraceError(err) {
		t.Errorf("Verify: %v", err)
	}
	w = newWriter(t)
	addFile(t, w, f)
	must(t, finish(t, w).Verify(id))
}

func TestPathStaysInTheFolder(t *testing.T) {
	sandbox(t)
	const link, missing = "00000000000000000000000000000000", "11111111111111111111111111111111"
	tr := finish(t, newWriter(t))
	must(t, os.Symlink(userFile(t, nil).Name(), filepath.Join(tr.Dir, link)))
	for _, id := range []trace.FileID{"", trace.EventsName, "0/../../../../../../../../etc/a0", link, missing} {
		if _, err := tr.Path(id); !isTraceError(err) {
			t.Errorf("Path(%q): %v", id, err)
		}
	}
}

func TestStoreFallsBack(t *testing.T) {
	dir := sandbox(t)
	f := userFile(t, noise(100))
	t.Setenv("REPRISE_TRACE_DIR", filepath.Join(f.Name(), "impossible"))
	links := func(name string) uint64 {
		w, err := Create(filepath.Join(dir, name), trace.Header{})
		must(t, err)
		defer w.Discard()
		return stat(t, w.Path(addFile(t, w, f))).Nlink
	}
	if n := links("a"); n != 2 {
		t.Errorf("%d links with a store in the temporary folder", n)
	}
	must(t, os.Chmod(cachePaths()[1], 0o777))
	if n := links("b"); n != 1 {
		t.Errorf("%d links with a store that others can write", n)
	}
}

func TestDerivedDataLastsAsLongAsItsFile(t *testing.T) {
	sandbox(t)
	f, computed := userFile(t, noise(100)), 0
	record := func() *Recording {
		w := newWriter(t)
		if got := w.Derived(addFile(t, w, f), "a/b", func() []byte { computed++; return []byte("x") }); string(got) != "x" {
			t.Errorf("got %q", got)
		}
		return w
	}
	a := record()
	Prune()
	b := record()
	a.Discard()
	b.Discard()
	Prune()
	if left, _ := os.ReadDir(string(a.Cache)); computed != 1 || len(left) != 0 {
		t.Errorf("computed %d times; left %v", computed, left)
	}
}

func TestConcurrentRecordersAndPruning(t *testing.T) {
	sandbox(t)
	f := userFile(t, noise(300000))
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for range 10 {
				w, err := CreateIn("same", trace.Header{})
				if err != nil {
					t.Error(err)
					return
				}
				id, err := w.AddFile(f)
				if Prune(); err == nil {
					err = blob.Check(w.Path(id), id, "")
				}
				if w.Discard(); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
}
