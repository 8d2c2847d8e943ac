package blob

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"
)

const keyPrefix = "key-"

// TempPrefix begins the name of every file that is not yet whole.
const TempPrefix = "tmp-"

// A Cache is the path of a folder of copies that traces share by hard links,
// or "" for none. No trace needs it, and any failure
// here only costs a new copy. It takes no locks, as each entry appears atomically, and
// a copy is linked into a trace before it appears here.
type Cache string

// TempName returns a new path in dir.
func TempName(dir string) string { return filepath.Join(dir, TempPrefix+rand.Text()) }

func (c Cache) path(name string) string { return filepath.Join(string(c), name) }

// Lookup returns the ID of the file that had this key, or "".
func (c Cache) Lookup(key Key) ID {
	if c == "" {
		return ""
	}
	if target, err := os.Readlink(c.path(key.Name())); err == nil && ID(target).Valid() {
		return ID(target)
	}
	return ""
}

// Remember notes that the file with this key has the contents id.
func (c Cache) Remember(key Key, id ID) {
	if c != "" {
		_ = os.Symlink(string(id), c.path(key.Name()))
	}
}

// LinkTo reports whether dst is now a sound copy of id.
func (c Cache) LinkTo(dst string, id ID) bool {
	if _, err := os.Lstat(dst); err == nil {
		return true
	}
	if c == "" {
		return false
	}
	src := c.path(string(id))
	err := os.Link(src, dst)
	if errors.Is(err, fs.ErrNotExist) {
		return false
	}
	if err == nil && Check(dst, id, "") == nil {
		return true
	}
	// It was changed through another trace, or can take no more links: make way for a new copy.
	_ = os.Remove(dst)
	_ = os.Remove(src)
	return false
}

// Publish offers a trace's copy to later traces.
func (c Cache) Publish(path string, id ID) {
	if c != "" {
		_ = os.Link(path, c.path(string(id)))
	}
}

// Derived returns compute's result, which is cached under id and name.
func (c Cache) Derived(id ID, name string, compute func() []byte) []byte {
	if c == "" || !id.Valid() {
		return compute()
	}
	path := c.path(string(id) + "." + url.PathEscape(name))
	if b, err := os.ReadFile(path); err == nil && len(b) >= 8 && le.Uint64(b) == xxh3.Hash(b[8:]) {
		return b[8:]
	}
	data := compute()
	temp := TempName(string(c))
	summed := append(le.AppendUint64(nil, xxh3.Hash(data)), data...)
	if os.WriteFile(temp, summed, 0o600) != nil || os.Rename(temp, path) != nil {
		_ = os.Remove(temp)
	}
	return data
}

// Unused yields the paths of the copies that no trace links to, and of what was cached about them.
// A copy comes before its derived data and its keys, so remove each path before taking the next.
func (c Cache) Unused(yield func(path string) bool) {
	entries, _ := os.ReadDir(string(c))
	for _, e := range entries {
		if c.unused(e.Name()) && !yield(c.path(e.Name())) {
			return
		}
	}
}

func (c Cache) unused(name string) bool {
	var st unix.Stat_t
	id, _, isDerived := strings.Cut(name, ".")
	switch {
	case ID(name).Valid():
		return unix.Lstat(c.path(name), &st) == nil && st.Nlink == 1
	case isDerived && ID(id).Valid():
		return unix.Lstat(c.path(id), &st) != nil
	case strings.HasPrefix(name, keyPrefix):
		return unix.Stat(c.path(name), &st) != nil
	case strings.HasPrefix(name, TempPrefix):
		return unix.Lstat(c.path(name), &st) == nil && time.Since(time.Unix(st.Ctim.Unix())) > time.Hour
	}
	return false
}
