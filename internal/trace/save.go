package trace

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/reprise-dev/reprise/internal/trace/blob"
)

// savedName is an empty file, which tells a window that was saved from one whose recorder was killed.
const savedName = "saved"

// Save makes a trace of what a window holds now, beside it, and returns its folder. It starts
// at once and finishes when the result is called, on any goroutine; no snapshot may begin in between.
// requested says that the user asked for it, and not a crash.
func (w *Writer) Save(requested bool) func() (string, error) {
	w.Commit()
	written := w.sink.barrier()
	return func() (string, error) {
		size := <-written
		if err := w.Err(); err != nil {
			return "", fmt.Errorf("nothing is being recorded: %w", err)
		}
		temp := blob.TempName(filepath.Dir(w.dir))
		if err := os.Mkdir(temp, 0o700); err != nil {
			return "", err
		}
		defer os.RemoveAll(temp) //nolint:errcheck // it is gone unless something failed
		if err := w.copyWindow(temp, size); err != nil {
			return "", err
		}
		return w.window.rename(temp, requested)
	}
}

// Leave is Close for a window whose program runs on. The window is then like one that was saved.
func (w *Writer) Leave() error {
	if err := w.Abort(); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(w.dir, savedName), nil, 0o600)
}

// copyWindow links the files that will not change, and copies the first size bytes of the last segment.
func (w *Writer) copyWindow(to string, size int64) error {
	last, err := w.linkWindow(to)
	if err == nil {
		err = copyPrefix(filepath.Join(to, last), filepath.Join(w.dir, last), size)
	}
	if err == nil { // a link would share the recorder's lock
		err = copyPrefix(filepath.Join(to, EventsName), filepath.Join(w.dir, EventsName), 1<<62)
	}
	if err == nil {
		err = os.WriteFile(filepath.Join(to, savedName), nil, 0o600)
	}
	return err
}

func (w *Writer) linkWindow(to string) (last string, err error) {
	w.refs.Lock()
	defer w.refs.Unlock()
	last, start := w.window.last().own, w.window.start()
	if start < 0 {
		return "", errors.New("there is no whole snapshot to start from")
	}
	done := map[string]bool{last: true, blob.TempPrefix: true}
	for _, s := range w.window.segments[start:] {
		for _, h := range []*holder{s.holder, s.snapshot} {
			if h == nil {
				continue
			}
			for name := range h.needs {
				from := filepath.Join(w.dir, name)
				if !done[name] && os.Link(from, filepath.Join(to, name)) != nil {
					if err := copyPrefix(filepath.Join(to, name), from, 1<<62); err != nil {
						return "", err
					}
				}
				done[name] = true
			}
		}
	}
	return last, nil
}

func copyPrefix(to, from string, size int64) error {
	src, err := os.Open(from)
	if err != nil {
		return err
	}
	defer src.Close() //nolint:errcheck // read-only
	info, err := src.Stat()
	if err != nil {
		return err
	}
	dst, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode().Perm())
	if err != nil {
		return err
	}
	_, err = io.Copy(dst, io.LimitReader(src, size))
	return errors.Join(err, dst.Close())
}
