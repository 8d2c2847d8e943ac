package scene

import (
	"encoding/binary"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/pattern"
	"github.com/reprise-dev/reprise/internal/symbols/source"
)

// A deep backtrace keeps this many calls at each end. Unwinding stops at maxDepth, which a Go stack of 1 GB can exceed.
const (
	innerCalls = 48
	outerCalls = 12
	maxDepth   = 1 << 20
)

// LongestLine bounds a line of source or of output.
const LongestLine = 1000

// Stack is a thread's calls, innermost first.
type Stack struct {
	Calls   []source.Activation
	omitted int // counts the calls left out after the first innerCalls
}

// Key is the same for stacks whose calls are at the same instructions.
func (st Stack) Key() string {
	key := binary.AppendUvarint(nil, uint64(st.omitted))
	for _, call := range st.Calls {
		key = binary.AppendUvarint(key, uint64(call.At))
		for _, f := range call.Python() {
			key = fmt.Appendf(key, "%s:%d", f.File, f.Line)
		}
	}
	return string(key)
}

// StackOf unwinds from some registers.
func (s *Scene) StackOf(regs source.Registers) Stack { return s.StackIn(s.Space(), regs) }

// StackIn is StackOf in a copy of the present.
func (s *Scene) StackIn(mem linux.Memory, regs source.Registers) (st Stack) {
	var outer []source.Activation
	for a := range s.Program().Activations(linux.Cached(mem), regs) {
		if len(st.Calls) < innerCalls {
			st.Calls = append(st.Calls, a)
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
	st.Calls = append(st.Calls, outer...)
	return st
}

// Stack unwinds the current thread.
func (s *Scene) Stack() Stack { return s.StackOf(source.RegistersOf(s.Regs())) }

// Innermost is the current thread's innermost call.
func (s *Scene) Innermost() (first source.Activation) {
	for first = range s.Program().Activations(s.Space(), source.RegistersOf(s.Regs())) {
		break
	}
	return first
}

// Site gives the current thread's position and backtrace.
func (s *Scene) Site() (*Site, error) {
	position, err := s.Position()
	return &Site{s.Stop.Tid, position, s.Backtrace(s.Stack())}, err
}

// Backtrace names a stack's frames.
func (s *Scene) Backtrace(st Stack) (b Backtrace) {
	// The outermost frames only start the thread, so they are named from symbols: libc's DWARF is slow to read.
	own := len(st.Calls)
	for own > 0 && (s.IsSystemLibrary(s.Program().ModuleAt(st.Calls[own-1].At)) || s.isStart(st.Calls[own-1])) {
		own--
	}
	depth := 0
	for i, a := range st.Calls {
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

func (s *Scene) frame(f source.Frame, depth int) Frame {
	frame := Frame{Depth: depth, PC: Hex(f.PC), Function: f.Function, File: f.File, Line: f.Line, Inlined: f.Inlined, Language: f.Language}
	if f.Module == nil {
		return frame
	}
	frame.Module, frame.Offset, frame.Library = f.Module.Name, Hex(uint64(f.PC)-f.Module.Bias), s.IsLibraryFrame(f)
	// The C library's debug information has inner names, such as __GI___libc_free.
	if symbol, ok := s.Program().SymbolAt(f.At); ok && s.IsSystemLibrary(f.Module) && !f.Inlined && f.Language == "" && !f.Signal && !strings.Contains(symbol.Name, ".") {
		frame.Function = source.Demangle(symbol.Name)
	}
	if !frame.Library {
		frame.Text = s.sourceLine(f.File, f.Line)
	}
	if !slices.Contains(s.modules, f.Module.File) && (!frame.Library || f.Module.Err() != nil || f.Module.IsGo()) {
		s.modules = append(s.modules, f.Module.File)
	}
	return frame
}

// HasPrefix reports whether s begins with any of the prefixes.
func HasPrefix(s string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(s, prefix) })
}

// IsSystemLibrary reports whether m is installed with the system, and is not the executable.
func (s *Scene) IsSystemLibrary(m *source.Module) bool {
	return m != nil && HasPrefix(m.Name, "/usr/lib", "/lib", "[vdso]") && m.File != s.executable()
}

// isStart reports whether a call is a program's entry point.
func (s *Scene) isStart(a source.Activation) bool {
	m := s.Program().ModuleAt(a.At)
	return m != nil && m.ELF != nil && uint64(s.Program().Entry(a.At)) == m.ELF.Entry+m.Bias
}

// IsLibraryFrame tells the system's and the language's code from the program's own.
func (s *Scene) IsLibraryFrame(f source.Frame) bool {
	switch {
	case f.Module == nil:
		return false
	case f.Language != "":
		return pythonLibrary().MatchString(f.File)
	case f.Signal, s.IsSystemLibrary(f.Module), f.Module.Python() != nil, strings.Contains(f.Module.Name, "/lib-dynload/"):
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
	file := path.Clean(f.File) // Clang finds the headers by way of its own folder.
	return HasPrefix(file, "/usr/include/", "/usr/lib", "/rustc/", "/rust/deps/") || strings.Contains(file, "/lib/rustlib/") || strings.Contains(file, "/include/c++/")
}

// pythonLibrary matches the files of Python's own library, and of installed packages.
var pythonLibrary = pattern.Lazy(`^<frozen |/lib(64)?/python3[.\d]*/`)

// goSources returns the folder of Go's standard library, as a program's debug information has it.
func (s *Scene) goSources(m *source.Module) string {
	entry := s.Program().Places(linux.Addr(m.ELF.Entry + m.Bias))[0].File
	if start, ok := s.Function(m, "runtime.main"); ok {
		entry = s.Program().Places(start)[0].File
	}
	root, _, _ := strings.Cut(entry, "runtime/"+path.Base(entry))
	return root
}

// Function finds a function by its name in the symbol table.
func (s *Scene) Function(m *source.Module, name string) (linux.Addr, bool) {
	symbol, ok := m.Lookup(name)
	return linux.Addr(symbol.Addr + m.Bias), ok && symbol.Func
}

func (s *Scene) sourceLine(file string, line int) string {
	lines, ok := s.texts[file]
	if !ok && line > 0 {
		text, err := s.Library.Source(file)
		if errors.Is(err, source.ErrChanged) {
			s.Note("%s has changed since the recording, so its lines are not shown.", file)
		}
		lines = strings.Split(string(text), "\n")
		s.texts[file] = lines
	}
	if line < 1 || line > len(lines) {
		return ""
	}
	text := strings.TrimSpace(lines[line-1])
	return text[:min(len(text), LongestLine)]
}

// virtualMachine matches the files of Node, Java and Python.
var virtualMachine = pattern.Lazy(`/(node|nodejs|libnode\.so[.\d]*|bin/java|python[.\d]*)$|/(jvm|jdk|jre)[^/]*/|/libj(vm|li|ava)\.so$`)

// noteModules says how to get more from the files that backtraces have shown.
func (s *Scene) noteModules() {
	for _, f := range s.modules {
		_, err := f.DWARF()
		switch {
		case f.Err() != nil:
			s.Note("%v.", f.Err())
		case err != nil && (virtualMachine().MatchString(f.Name) || f.Python() != nil): // Its user has not built it, and its lines are not the program's.
		case f.Missing() != "":
			s.Note("%s.", f.Missing())
		case err != nil && f.IsGo():
			s.Note("%s has no debug information. For more, %s.", f.Name, source.GoRemedy)
		case err != nil:
			s.Note("%s has no debug information. For lines and variables, build it with -g and record again, or install its debug package.", f.Name)
		}
	}
}
