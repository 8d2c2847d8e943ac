// Package source turns addresses in a replayed process into functions, lines
// and backtraces.
//
// A File speaks in the addresses of its ELF file, and a Module or a Program in
// those of a process: they differ by Module.Bias. Files may be damaged, and the
// libraries that parse them may panic, so every use of one goes through Guard.
// Nothing here may be used by two goroutines at once.
package source

import (
	"debug/elf"
	"debug/gosym"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/go-delve/delve/pkg/dwarf/frame"
	"github.com/go-delve/delve/pkg/dwarf/godwarf"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/symbols/joined"
	"github.com/reprise-dev/reprise/internal/symbols/python"
	"github.com/reprise-dev/reprise/internal/trace"
)

var le = binary.LittleEndian

// ErrNoDebugInfo says that a file is sound, but has no DWARF.
var ErrNoDebugInfo = errors.New("no debug information")

// GoRemedy says how to get debug information for a Go program. Its user has often given no flag that strips it.
const GoRemedy = `build it with -ldflags='-s=false -w=false', which also keeps "go test" and "go run" from stripping it, and record again`

// File is an executable or a shared library. Its parts are read when first needed.
type File struct {
	Name string    // its path when it was recorded
	ELF  *elf.File // nil if it cannot be parsed

	library *Library
	id      trace.FileID // empty for the vDSO
	damage  error
	// debugPath is where its separate debug file is, and missing names a supplement that was not found.
	debugPath, missing string

	debug   lazy[*elf.File]
	data    lazy[*joined.Data]
	units   lazy[unitIndex]
	symbols lazy[[]Symbol]
	byName  lazy[map[string]Symbol]
	rules   map[uint64]*frame.FrameContext
	python  lazy[*python.Build]
	goTable lazy[*gosym.Table]
	goData  lazy[[]byte]
	frames  [2]lazy[frame.FrameDescriptionEntries] // .eh_frame and .debug_frame
}

// lazy is a part of a file that is read once. It stays zero if reading fails.
type lazy[T any] struct {
	value T
	done  bool
}

func (l *lazy[T]) get(f *File, read func() (T, error)) T {
	if !l.done && f.ELF != nil {
		l.done = true
		_ = f.Guard(func() error { // Err reports it
			value, err := read()
			if err == nil {
				l.value = value
			}
			return err
		})
	}
	return l.value
}

// Guard runs code that parses the file. Its error or panic counts as damage.
func (f *File) Guard(parse func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
		if err != nil {
			err = fmt.Errorf("%s is damaged: %w; build it again, and record again", f.Name, err)
			if f.damage == nil {
				f.damage = err
			}
		}
	}()
	return parse()
}

// Try runs code that parses the file, and leaves a panic for Err to report.
func (f *File) Try(parse func()) {
	_ = f.Guard(func() error { parse(); return nil })
}

// Err returns the first damage that has been met in the file.
func (f *File) Err() error { return f.damage }

func (l *Library) parse(name string, contents io.ReaderAt) *File {
	f := &File{Name: name, library: l, rules: map[uint64]*frame.FrameContext{}}
	_ = f.Guard(func() (err error) { // Err reports it
		f.ELF, err = elf.NewFile(contents)
		return err
	})
	return f
}

// Debug returns the ELF file that has the debug information: a separate one, or else f.ELF.
func (f *File) Debug() *elf.File {
	if separate := f.debug.get(f, f.findDebugFile); separate != nil {
		return separate
	}
	return f.ELF
}

func hasSection(e *elf.File, name string) bool {
	s := e.Section(".debug_" + name)
	return s != nil && s.Type != elf.SHT_NOBITS || e.Section(".zdebug_"+name) != nil
}

// DWARF returns the debug information, or ErrNoDebugInfo, or the damage.
func (f *File) DWARF() (*joined.Data, error) {
	data := f.data.get(f, func() (*joined.Data, error) {
		if !hasSection(f.Debug(), "info") {
			return nil, nil
		}
		return joined.New(f.Debug(), f.parts()), nil
	})
	switch {
	case data != nil:
		return data, nil
	case f.damage != nil:
		return nil, f.damage
	}
	return nil, ErrNoDebugInfo
}

// DebugSection returns a section such as "loclists", decompressed. It is nil if there is none.
func (f *File) DebugSection(name string) (data []byte, err error) {
	if f.ELF == nil || !hasSection(f.Debug(), name) {
		return nil, nil
	}
	err = f.Guard(func() (err error) {
		data, err = godwarf.GetDebugSectionElf(f.Debug(), name)
		return err
	})
	return data, err
}

// Arch is the architecture of the file's code.
func (f *File) Arch() linux.Arch {
	if f.ELF != nil && f.ELF.Machine == elf.EM_386 {
		return linux.I386
	}
	return linux.AMD64
}

// HasSection reports whether the file has a section of some name.
func (f *File) HasSection(name string) bool { return f.ELF != nil && f.ELF.Section(name) != nil }

// HasTLS reports whether the file has thread-local variables.
func (f *File) HasTLS() bool {
	return f.ELF != nil && slices.ContainsFunc(f.ELF.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_TLS })
}

// IsGo reports whether the file holds the Go runtime.
func (f *File) IsGo() bool { return f.HasSection(".go.buildinfo") }

func sectionData(e *elf.File, name string) []byte {
	if s := e.Section(name); s != nil {
		data, _ := s.Data()
		return data
	}
	return nil
}
