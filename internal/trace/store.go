package trace

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"
)

const (
	keyPrefix  = "key-"
	tempPrefix = "tmp-"
)

// A store is the path of a folder of copies that traces share by hard links,
// or "" for none. It is only a cache: no trace needs it, and every failure
// here means a copy. It takes no locks, as each entry appears atomically, and
// a copy is linked into a trace before it appears here.
type store string

func storeCandidates() []string {
	return []string{
		filepath.Join(Root(), ".store"),
		filepath.Join(os.TempDir(), fmt.Sprintf("reprise-store-%d", os.Geteuid())),
	}
}

// private reports whether dir is a real folder that no other user can have written in.
func private(dir string) bool {
	var st unix.Stat_t
	return unix.Lstat(dir, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFDIR &&
		int(st.Uid) == os.Geteuid() && st.Mode&0o077 == 0
}

// storeFor finds or makes a store that the trace in dir can share files with.
func storeFor(dir string) store {
	for _, path := range storeCandidates() {
		if os.MkdirAll(path, 0o700) != nil || !private(path) {
			continue
		}
		// Only trying tells: links cannot cross bind mounts of one file system.
		probe := tempName(path)
		if os.Link(filepath.Join(dir, eventsName), probe) == nil {
			_ = os.Remove(probe)
			return store(path)
		}
	}
	return ""
}

func existingStores() []store {
	var stores []store
	for _, path := range storeCandidates() {
		if private(path) {
			stores = append(stores, store(path))
		}
	}
	return stores
}

func tempName(dir string) string { return filepath.Join(dir, tempPrefix+rand.Text()) }

func (s store) path(name string) string { return filepath.Join(string(s), name) }

// lookup returns the ID of the file that had this key, or "".
func (s store) lookup(key statKey) FileID {
	if s == "" {
		return ""
	}
	if target, err := os.Readlink(s.path(key.name())); err == nil && FileID(target).valid() {
		return FileID(target)
	}
	return ""
}

func (s store) remember(key statKey, id FileID) {
	if s != "" {
		_ = os.Symlink(string(id), s.path(key.name()))
	}
}

// linkTo reports whether dst is now a sound copy of id.
func (s store) linkTo(dst string, id FileID) bool {
	if _, err := os.Lstat(dst); err == nil {
		return true
	}
	if s == "" {
		return false
	}
	src := s.path(string(id))
	err := os.Link(src, dst)
	if errors.Is(err, fs.ErrNotExist) {
		return false
	}
	if err == nil && checkCopy(dst, id, "") == nil {
		return true
	}
	// It was changed through another trace, or can take no more links: make way for a new copy.
	_ = os.Remove(dst)
	_ = os.Remove(src)
	return false
}

func (s store) publish(path string, id FileID) {
	if s != "" {
		_ = os.Link(path, s.path(string(id)))
	}
}

func (s store) derived(id FileID, name string, compute func() []byte) []byte {
	if s == "" || !id.valid() {
		return compute()
	}
	path := s.path(string(id) + "." + url.PathEscape(name))
	if b, err := os.ReadFile(path); err == nil && len(b) >= 8 && le.Uint64(b) == xxh3.Hash(b[8:]) {
		return b[8:]
	}
	data := compute()
	temp := tempName(string(s))
	summed := append(le.AppendUint64(nil, xxh3.Hash(data)), data...)
	if os.WriteFile(temp, summed, 0o600) != nil || os.Rename(temp, path) != nil {
		_ = os.Remove(temp)
	}
	return data
}

// Prune frees the stored files that no trace links to, and what was cached about them.
// It returns how many bytes that was.
func Prune() (freed int64) {
	for _, s := range existingStores() {
		entries, _ := os.ReadDir(string(s))
		// Sorted by name, a copy comes before its derived data and its keys.
		for _, e := range entries {
			if s.unused(e.Name()) {
				freed += removeFile(s.path(e.Name()))
			}
		}
	}
	return freed
}

func (s store) unused(name string) bool {
	var st unix.Stat_t
	id, _, isDerived := strings.Cut(name, ".")
	switch {
	case FileID(name).valid():
		return unix.Lstat(s.path(name), &st) == nil && st.Nlink == 1
	case isDerived && FileID(id).valid():
		return unix.Lstat(s.path(id), &st) != nil
	case strings.HasPrefix(name, keyPrefix):
		return unix.Stat(s.path(name), &st) != nil
	case strings.HasPrefix(name, tempPrefix):
		return unix.Lstat(s.path(name), &st) == nil && time.Since(time.Unix(st.Ctim.Unix())) > time.Hour
	}
	return false
}
