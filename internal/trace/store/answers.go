package store

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/blob"
)

const (
	// MaxAnswer bounds one answer, and maxAnswers all of a trace's.
	MaxAnswer, maxAnswers = 128 << 20, 256 << 20
	mostAnswers           = 1000
	// answeredName is a folder in Root, with a link to each trace elsewhere that has answers.
	answeredName = ".answered"
)

// Answers is a trace's cache of what replay has found out. It lies in a folder of the trace's, and is only ever a
// shortcut: an entry counts only if its checksum agrees, and that covers the trace's files and reprise's own.
// A nil *Answers holds nothing.
type Answers struct {
	dir      string
	identity []byte
}

// AnswersOf returns nil for a trace that is still being recorded, or is someone else's.
// Call it before the question is asked, so that a change meanwhile makes the answer stale.
func AnswersOf(t *trace.Trace) *Answers {
	var st unix.Stat_t
	if trace.Recording(t.Dir) || unix.Stat(t.Dir, &st) != nil || int(st.Uid) != os.Geteuid() {
		return nil
	}
	self := Stamp("/proc/self/exe")
	entries, err := os.ReadDir(t.Dir)
	if err != nil || self == "" {
		return nil
	}
	identity := fmt.Appendf(nil, "%s %d %d", self, t.Header.Started, t.Last)
	for _, e := range entries {
		if !e.IsDir() {
			identity = fmt.Appendf(identity, " %q %s", e.Name(), Stamp(filepath.Join(t.Dir, e.Name())))
		}
	}
	return &Answers{filepath.Join(t.Dir, trace.AnswersName), identity}
}

// Stamp changes when a file is written or replaced, and is "" if there is none. It leaves out
// the time of the last change of status, since each new trace links to the files that it shares.
func Stamp(path string) string {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil {
		return ""
	}
	return fmt.Sprint(st.Ino, st.Size, st.Mtim.Nano())
}

func (a *Answers) path(question string) string {
	return filepath.Join(a.dir, fmt.Sprintf("%x", xxh3.HashString128(question).Bytes()))
}

func (a *Answers) checksum(question string, answer []byte) []byte {
	sum := xxh3.Hash128(fmt.Appendf(nil, "%q %q %x", a.identity, question, xxh3.Hash128(answer).Bytes())).Bytes()
	return sum[:]
}

// Get returns what Put was last given for a question, or nil.
func (a *Answers) Get(question string) []byte {
	const checksumSize = 16
	if a == nil || !isPrivate(a.dir) {
		return nil
	}
	f, key, err := blob.OpenRegular(a.path(question))
	if err != nil {
		return nil
	}
	defer f.Close() //nolint:errcheck // read-only
	data := make([]byte, min(max(key.Size, checksumSize), checksumSize+MaxAnswer))
	if _, err := io.ReadFull(f, data); err != nil || !bytes.Equal(data[:checksumSize], a.checksum(question, data[checksumSize:])) {
		return nil
	}
	a.register() // The trace may have moved.
	return data[checksumSize:]
}

// Put keeps an answer if it can, and drops the oldest ones to stay within bounds.
func (a *Answers) Put(question string, answer []byte) {
	if a == nil || len(answer) > MaxAnswer {
		return
	}
	if _ = os.Mkdir(a.dir, 0o700); !isPrivate(a.dir) {
		return
	}
	f, err := os.CreateTemp(a.dir, blob.TempPrefix)
	if err != nil {
		return
	}
	if _, err = f.Write(a.checksum(question, answer)); err == nil {
		_, err = f.Write(answer)
	}
	if cmp.Or(err, f.Close()) != nil || os.Rename(f.Name(), a.path(question)) != nil {
		_ = os.Remove(f.Name())
		return
	}
	a.register()
	a.trim()
}

func (a *Answers) trim() {
	entries, _ := os.ReadDir(a.dir)
	var infos []fs.FileInfo
	for _, e := range entries {
		if info, err := e.Info(); err == nil {
			infos = append(infos, info)
		}
	}
	slices.SortFunc(infos, func(x, y fs.FileInfo) int { return y.ModTime().Compare(x.ModTime()) })
	var size int64
	for i, info := range infos {
		if size += info.Size(); size > maxAnswers || i >= mostAnswers {
			_ = os.Remove(filepath.Join(a.dir, info.Name()))
		}
	}
}

// register lets Collect find the answers of a trace that is outside Root.
func (a *Answers) register() {
	dir, links := filepath.Dir(a.dir), filepath.Join(Root(), answeredName)
	if root, _ := filepath.EvalSymlinks(Root()); filepath.Dir(dir) != root && !isUnpacked(dir) && os.MkdirAll(links, 0o700) == nil {
		_ = os.Symlink(dir, filepath.Join(links, fmt.Sprintf("%x", xxh3.HashString(dir)))) // It is usually there already.
	}
}

// sweepAnswers removes the answers of every trace that it knows of, and returns the bytes that this freed.
func sweepAnswers() (freed int64) {
	dirs, _ := List(Root())
	if links := filepath.Join(Root(), answeredName); isPrivate(links) {
		entries, _ := os.ReadDir(links)
		for _, e := range entries {
			if dir, err := os.Readlink(filepath.Join(links, e.Name())); err == nil && os.Remove(filepath.Join(links, e.Name())) == nil && trace.IsTrace(dir) {
				dirs = append(dirs, dir)
			}
		}
		_ = os.Remove(links) // It stays if another process has added to it.
	}
	for _, dir := range dirs {
		if answers := filepath.Join(dir, trace.AnswersName); isPrivate(answers) {
			freed += sweep(answers)
		}
	}
	return freed
}
