package store

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/blob"
)

// A Recording is a trace that is being written, with its place among the others.
type Recording struct {
	*trace.Writer
	argv []string
	name string // saved windows are numbered after it
	// isLatest is set if CreateIn moved the latest-trace link, which pointed to previous.
	isLatest bool
	previous string
}

// Create makes a trace in dir, which must not exist.
func Create(dir string, h trace.Header) (*Recording, error) {
	w, err := trace.Create(dir, h)
	if err != nil {
		return nil, err
	}
	w.Cache = cacheFor(w.Dir())
	return &Recording{Writer: w, argv: h.Argv, name: filepath.Base(w.Dir())}, nil
}

// CreateIn makes a trace in Root, named for the program, and makes it the latest.
func CreateIn(program string, h trace.Header) (r *Recording, err error) {
	root := Root()
	if err := os.MkdirAll(root, 0o700); err != nil {
		return nil, trace.CreateError(err)
	}
	if root == fallbackRoot() && !isPrivate(root) {
		return nil, trace.CreateError(fmt.Errorf("%s is open to other users", root))
	}
	dir, err := firstFree(root, program, func(dir string) (err error) {
		r, err = Create(dir, h)
		return err
	})
	if err != nil {
		return nil, err
	}
	r.name, r.previous = baseName(program), latest(root)
	r.isLatest = setLatest(root, filepath.Base(dir)) == nil // the trace is worth having without the link
	return r, nil
}

// Discard removes the trace, and puts the latest-trace link back.
func (r *Recording) Discard() {
	if root, name := filepath.Split(r.Dir()); r.isLatest && latest(root) == name {
		_ = setLatest(root, r.previous)
	}
	r.Writer.Discard()
}

func cachePaths() []string {
	return []string{filepath.Join(Root(), ".store"), inTempDir("reprise-store")}
}

// cacheFor finds or makes a cache that the trace in dir can share files with.
func cacheFor(dir string) blob.Cache {
	for _, path := range cachePaths() {
		if os.MkdirAll(path, 0o700) != nil || !isPrivate(path) {
			continue
		}
		// Only trying tells: links cannot cross bind mounts of one file system.
		probe := blob.TempName(path)
		if os.Link(filepath.Join(dir, trace.EventsName), probe) == nil {
			_ = os.Remove(probe)
			return blob.Cache(path)
		}
	}
	return ""
}

func existingCaches() (caches []blob.Cache) {
	for _, path := range cachePaths() {
		if isPrivate(path) {
			caches = append(caches, blob.Cache(path))
		}
	}
	return caches
}
