package explain

import (
	"errors"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/symbols/source"
)

// A deep backtrace keeps this many calls at each end. Unwinding stops at maxDepth, which a Go stack of 1 GB can exceed.
const (
	innerCalls = 48
	outerCalls = 12
	maxDepth   = 1 << 20
)

// pageCache reads memory that does not change meanwhile, a page at a time.
type pageCache struct {
	linux.Memory
	read map[linux.Addr][]byte
}

func (p pageCache) Peek(a linux.Addr, n int) []byte {
	start := a.PageDown()
	if int(a-start)+n > linux.PageSize {
		return p.Memory.Peek(a, n)
	}
	page, ok := p.read[start]
	if !ok {
		page = p.Memory.Peek(start, linux.PageSize)
		p.read[start] = page
	}
	if len(page) < linux.PageSize {
		return nil
	}
	return page[a-start:][:n]
}

// stack is a thread's calls, innermost first.
type stack struct {
	calls   []source.Activation
	omitted int // counts the calls left out after the first innerCalls
}

func (s *explainer) stackOf(regs source.Registers) stack { return s.stackIn(s.Space(), regs) }

func (s *explainer) stackIn(mem linux.Memory, regs source.Registers) (st stack) {
	var outer []source.Activation
	for a := range s.Program().Activations(pageCache{mem, map[linux.Addr][]byte{}}, regs) {
		if len(st.calls) < innerCalls {
			st.calls = append(st.calls, a)
			continue
		}
		outer = append(outer, a)
		if len(outer) > outerCalls {
			outer, st.omitted = outer[1:], st.omitted+1
		}
		if st.omitted == maxDepth {
			outer[outerCalls-1].Lost = "the stack is too deep to follow"
			break
		}
	}
	st.calls = append(st.calls, outer...)
	return st
}

// stack unwinds the current thread.
func (s *explainer) stack() stack { return s.stackOf(source.RegistersOf(s.Regs())) }

// innermost is the current thread's innermost call.
func (s *explainer) innermost() (first source.Activation) {
	for first = range s.Program().Activations(s.Space(), source.RegistersOf(s.Regs())) {
		break
	}
	return first
}

// site gives the current thread's position and backtrace.
func (s *explainer) site() (*Site, error) {
	position, err := s.Position()
	return &Site{s.Stop.Tid, position, s.backtrace(s.stack())}, err
}

func (s *explainer) backtrace(st stack) (b Backtrace) {
	// The outermost frames only start the thread, so they are named from symbols: libc's DWARF is slow to read.
	own := len(st.calls)
	for own > 0 && (s.isSystemLibrary(s.Program().ModuleAt(st.calls[own-1].At)) || s.isStart(st.calls[own-1])) {
		own--
	}
	depth := 0
	for i, a := range st.calls {
		frames := s.Program().Frames
		if own > 0 && i >= own {
			frames = s.Program().BareFrames
		}
		if i == innerCalls {
			depth += st.omitted
		}
		for _, f := range frames(a) {
			b, depth = append(b, s.frame(f, depth)), depth+1
		}
		b[len(b)-1].Lost = a.Lost
	}
	return b
}

func (s *explainer) frame(f source.Frame, depth int) Frame {
	frame := Frame{Depth: depth, PC: hex(f.PC), Function: f.Function, File: f.File, Line: f.Line, Inlined: f.Inlined}
	if f.Module == nil {
		return frame
	}
	frame.Module, frame.Offset, frame.Library = f.Module.Name, hex(uint64(f.PC)-f.Module.Bias), s.isLibraryFrame(f)
	// The C library's debug information has inner names, such as __GI___libc_free.
	if symbol, ok := s.Program().SymbolAt(f.At); ok && s.isSystemLibrary(f.Module) && !f.Inlined && !f.Signal && !strings.Contains(symbol.Name, ".") {
		frame.Function = source.Demangle(symbol.Name)
	}
	if !frame.Library {
		frame.Text = s.sourceLine(f.File, f.Line)
	}
	if !slices.Contains(s.modules, f.Module.File) && (!frame.Library || f.Module.Err() != nil) {
		s.modules = append(s.modules, f.Module.File)
	}
	return frame
}

func hasPrefix(s string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(s, prefix) })
}

func (s *explainer) isSystemLibrary(m *source.Module) bool {
	return m != nil && hasPrefix(m.Name, "/usr/lib", "/lib", "[vdso]") && m.File != s.Library.File(s.Space().File, s.Space().Exe)
}

// isStart reports whether a call is a program's entry point.
func (s *explainer) isStart(a source.Activation) bool {
	m := s.Program().ModuleAt(a.At)
	return m != nil && m.ELF != nil && uint64(s.Program().Entry(a.At)) == m.ELF.Entry+m.Bias
}

// isLibraryFrame tells the system's and the language's code from the program's own.
func (s *explainer) isLibraryFrame(f source.Frame) bool {
	switch {
	case f.Module == nil:
		return false
	case f.Signal, s.isSystemLibrary(f.Module):
		return true
	case f.Line == 0: // start-up code, or a library that is linked statically
		_, err := f.Module.DWARF()
		return err == nil || s.isStart(f.Activation)
	case f.Module.IsGo():
		root := s.goSources(f.Module)
		if root == "" { // built with -trimpath, where only the standard library has no dot in its first folder
			first, _, _ := strings.Cut(f.File, "/")
			return first != "" && !strings.Contains(first, ".") && !strings.HasPrefix(f.Function, "main.")
		}
		return strings.HasPrefix(f.File, root) || f.File == "<autogenerated>" || f.File == "_testmain.go"
	}
	return hasPrefix(f.File, "/usr/include/", "/usr/lib", "/rustc/", "/rust/deps/") || strings.Contains(f.File, "/lib/rustlib/")
}

// goSources returns the folder of Go's standard library, as a program's debug information has it.
func (s *explainer) goSources(m *source.Module) string {
	entry := s.Program().Places(linux.Addr(m.ELF.Entry + m.Bias))[0].File
	if start, ok := s.function(m, "runtime.main"); ok {
		entry = s.Program().Places(start)[0].File
	}
	root, _, _ := strings.Cut(entry, "runtime/"+path.Base(entry))
	return root
}

// function finds a function by its name in the symbol table.
func (s *explainer) function(m *source.Module, name string) (linux.Addr, bool) {
	symbol, ok := m.Lookup(name)
	return linux.Addr(symbol.Addr + m.Bias), ok && symbol.Func
}

func (s *explainer) sourceLine(file string, line int) string {
	lines, ok := s.texts[file]
	if !ok && line > 0 {
		text, err := s.Library.Source(file)
		if errors.Is(err, source.ErrChanged) {
			s.note("%s has changed since the recording, so its lines are not shown.", file)
		}
		lines = strings.Split(string(text), "\n")
		s.texts[file] = lines
	}
	if line < 1 || line > len(lines) {
		return ""
	}
	text := strings.TrimSpace(lines[line-1])
	return text[:min(len(text), longestLine)]
}

// noteModules says how to get more from the files that backtraces have shown.
func (s *explainer) noteModules() {
	for _, f := range s.modules {
		_, err := f.DWARF()
		switch {
		case f.Err() != nil:
			s.note("%v.", f.Err())
		case err != nil && f.IsGo():
			s.note("%s has no debug information. For more, build it without -ldflags=-w or -s, and record again.", f.Name)
		case err != nil:
			s.note("%s has no debug information. For lines and variables, build it with -g and record again, or install its debug package.", f.Name)
		}
	}
}

// callee names the library function that the program's own code has called, if it has.
func (b Backtrace) callee() string {
	i := slices.Index(b, b.Own())
	if i <= 0 {
		return ""
	}
	name := b[i-1].Name()
	for templateArguments.MatchString(name) {
		name = templateArguments.ReplaceAllString(name, "$1")
	}
	return name
}

var templateArguments = regexp.MustCompile(`(\w)<[^<>]*>`)

// has reports whether any frame is in a function whose name ends with one of the given ones.
func (b Backtrace) has(functions ...string) bool {
	return slices.ContainsFunc(b, func(f Frame) bool {
		return slices.ContainsFunc(functions, func(name string) bool { return strings.HasSuffix(f.Function, name) })
	})
}
