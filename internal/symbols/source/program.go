package source

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"slices"
	"sort"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/symbols/debuginfod"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Word reads a pointer.
func Word(mem linux.Memory, a linux.Addr) (uint64, bool) { return linux.ArchOf(mem).Load(mem, a) }

// Library holds a trace's files, so that each is parsed once.
type Library struct {
	// Servers has the debug files that this machine lacks.
	Servers debuginfod.Client

	trace *trace.Trace
	files map[trace.FileID]*File
	vdso  *File
	open  []*os.File
	// downloaded lists the build IDs of the debug files that came from servers, which have their sources too.
	downloaded []string
	// sources lists the source files that have been asked for.
	sources []string
}

// NewLibrary prepares to read t's files.
func NewLibrary(t *trace.Trace) *Library {
	return &Library{trace: t, files: map[trace.FileID]*File{}}
}

// Close ends the use of every File.
func (l *Library) Close() {
	for _, file := range l.open {
		_ = file.Close() // read-only
	}
}

// File returns the file that was recorded under a name. Its Err says if it cannot be read.
func (l *Library) File(id trace.FileID, name string) *File {
	if l.files[id] == nil {
		path, err := l.trace.Path(id)
		var file *os.File
		if err == nil {
			file, err = os.Open(path)
		}
		if err != nil {
			l.files[id] = &File{Name: name, damage: err}
		} else {
			l.open = append(l.open, file)
			l.files[id] = l.parse(name, file)
			l.files[id].id = id
		}
	}
	return l.files[id]
}

// Module is a file that is loaded in a process.
type Module struct {
	*File
	linux.Range        // from its first segment to the end of its last
	Bias        uint64 // added to the file's addresses
}

// Program is the code in an address space. It holds while no code is mapped or unmapped.
type Program struct {
	Modules  []*Module // by address
	Mappings []replay.Mapping
	Arch     linux.Arch
}

// Program describes a space with the given mappings. It is cheap.
func (l *Library) Program(mappings []replay.Mapping, mem linux.Memory) *Program {
	p := &Program{Mappings: mappings, Arch: linux.ArchOf(mem)}
	for _, m := range mappings {
		switch {
		case m.Prot&unix.PROT_EXEC == 0 || p.ModuleAt(m.Start) != nil:
		case m.File != "":
			p.Modules = append(p.Modules, load(l.File(m.File, m.Name), m.Range, m.Offset))
		case m.Name == "[vdso]":
			if l.vdso == nil {
				l.vdso = l.parse(m.Name, bytes.NewReader(mem.Peek(m.Start, int(m.Len()))))
			}
			p.Modules = append(p.Modules, load(l.vdso, m.Range, 0))
		}
	}
	return p
}

// load places f, given that the code at an offset in it is mapped at r.
func load(f *File, r linux.Range, offset uint64) *Module {
	m := &Module{File: f, Range: r, Bias: uint64(r.Start) - offset}
	if f.ELF == nil {
		return m
	}
	i := slices.IndexFunc(f.ELF.Progs, func(s *elf.Prog) bool {
		return s.Type == elf.PT_LOAD && s.Flags&elf.PF_X != 0 && s.Off < offset+r.Len() && offset < s.Off+s.Filesz
	})
	if i < 0 {
		return m
	}
	m.Bias += f.ELF.Progs[i].Off - f.ELF.Progs[i].Vaddr
	for _, s := range f.ELF.Progs {
		if s.Type == elf.PT_LOAD {
			m.Start, m.End = min(m.Start, linux.Addr(m.Bias+s.Vaddr)), max(m.End, linux.Addr(m.Bias+s.Vaddr+s.Memsz))
		}
	}
	return m
}

// ModuleAt returns the module whose code or data is at a, or nil.
func (p *Program) ModuleAt(a linux.Addr) *Module {
	for _, m := range p.Modules {
		if m.Contains(a) {
			return m
		}
	}
	return nil
}

// MappingAt returns the mapping that holds a, or nil.
func (p *Program) MappingAt(a linux.Addr) *replay.Mapping {
	if i := sort.Search(len(p.Mappings), func(i int) bool { return p.Mappings[i].End > a }); i < len(p.Mappings) && p.Mappings[i].Contains(a) {
		return &p.Mappings[i]
	}
	return nil
}

// Executable reports whether there can be code at a.
func (p *Program) Executable(a linux.Addr) bool {
	m := p.MappingAt(a)
	return m != nil && m.Prot&unix.PROT_EXEC != 0
}

// Accessible reports whether a value points to memory that the program can use.
func (p *Program) Accessible(pointer uint64) bool {
	m := p.MappingAt(linux.Addr(pointer))
	return m != nil && m.Prot != 0
}

// ReadOnly reports whether a is in a part of a file that even the loader does not write.
func (p *Program) ReadOnly(a linux.Addr) bool {
	m := p.ModuleAt(a)
	return m != nil && m.ELF != nil && slices.ContainsFunc(m.ELF.Progs, func(s *elf.Prog) bool {
		return s.Type == elf.PT_LOAD && s.Flags&elf.PF_W == 0 && uint64(a)-m.Bias-s.Vaddr < s.Memsz
	})
}

// Extent returns the function at pc, or that part of it which lies in one piece.
func (p *Program) Extent(pc linux.Addr) (linux.Range, bool) {
	if m := p.ModuleAt(pc); m != nil {
		if entry := m.frameEntry(uint64(pc) - m.Bias); entry != nil {
			return linux.Span(linux.Addr(entry.Begin()+m.Bias), entry.End()-entry.Begin()), true
		}
	}
	s, ok := p.SymbolAt(pc)
	return linux.Span(linux.Addr(s.Addr), s.Size), ok
}

// Entry returns the start of the function at pc, or pc if that is not known.
func (p *Program) Entry(pc linux.Addr) linux.Addr {
	if s, ok := p.SymbolAt(pc); ok {
		m := p.ModuleAt(pc)
		if name, _, cold := strings.Cut(s.Name, ".cold"); cold {
			if s, ok := m.Lookup(name); ok {
				return linux.Addr(s.Addr + m.Bias)
			}
		}
	}
	if r, ok := p.Extent(pc); ok {
		return r.Start
	}
	return pc
}

// OffsetTable returns the address from which 32-bit code at pc reaches its module's data, or 0.
func (p *Program) OffsetTable(pc linux.Addr) (table linux.Addr) {
	if m := p.ModuleAt(pc); m != nil && m.Arch() == linux.I386 {
		m.Try(func() {
			if values, _ := m.ELF.DynValue(elf.DT_PLTGOT); len(values) > 0 {
				table = linux.Addr(values[0] + m.Bias)
			} else if symbol, ok := m.Lookup("_GLOBAL_OFFSET_TABLE_"); ok {
				table = linux.Addr(symbol.Addr + m.Bias)
			}
		})
	}
	return table
}

// SymbolAt returns the symbol that covers a, with its address in the process.
func (p *Program) SymbolAt(a linux.Addr) (s Symbol, ok bool) {
	if m := p.ModuleAt(a); m != nil {
		s, ok = m.SymbolAt(uint64(a) - m.Bias)
		s.Addr += m.Bias
	}
	return s, ok
}

// ErrChanged says that a source file is newer than the recording, so that its lines may be others.
var ErrChanged = errors.New("it has changed since the recording")

// Source returns the text of a source file: the pack's copy, this machine's, or else a server's.
func (l *Library) Source(name string) ([]byte, error) {
	const largest = 64 << 20
	packed := l.trace.Source(name)
	for _, id := range l.downloaded {
		if _, err := os.Stat(cmp.Or(packed, name)); err != nil {
			packed = l.Servers.Source(id, name)
		}
	}
	path := cmp.Or(packed, name)
	l.sources = append(l.sources, path)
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
