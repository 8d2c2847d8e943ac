package source

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"time"
)

// ErrChanged says that a source file is newer than the recording, so that its lines may be others.
var ErrChanged = errors.New("it has changed since the recording")

// findDebugFile looks in the pack, and then on this machine. It returns nil if f needs no separate file, or has none.
func (f *File) findDebugFile() (*elf.File, error) {
	t := f.library.trace
	if f.id == "" || hasSection(f.ELF, "info") {
		return nil, nil
	}
	path := t.DebugFile(f.id)
	if ours, err := t.Path(f.id); path == "" && err == nil {
		path = ReadDebugLinks(ours).FindDebugFile(f.Name)
	}
	if path == "" {
		return nil, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	f.library.open = append(f.library.open, file)
	return elf.NewFile(file)
}

// Source returns the text of a source file: the pack's copy, or else this machine's.
func (l *Library) Source(name string) ([]byte, error) {
	const largest = 64 << 20
	packed := l.trace.Source(name)
	path := cmp.Or(packed, name)
	switch info, err := os.Stat(path); {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular() || info.Size() == 0 || info.Size() > largest: // the name may lead to a pipe, or into /proc
		return nil, fmt.Errorf("%s is not a source file", name)
	case packed == "" && info.ModTime().After(time.Unix(0, l.trace.Header.Started)):
		return nil, ErrChanged
	}
	return os.ReadFile(path)
}
