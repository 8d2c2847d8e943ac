package source

import (
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/symbols/python"
)

// Python returns nil unless the file holds CPython.
func (f *File) Python() *python.Build {
	return f.python.get(f, func() (*python.Build, error) { return python.Recognise(f.ELF), nil })
}

// Interpreter returns the module that holds CPython, or nil.
func Interpreter(modules []*Module) *Module {
	if i := slices.IndexFunc(modules, func(m *Module) bool { return m.Python() != nil }); i >= 0 {
		return modules[i]
	}
	return nil
}

// interpreted is the Python frames of one thread, which a walk of its stack reads when it first meets the interpreter.
type interpreted struct {
	frames []python.Frame
	read   bool
}

// attach gives an activation the Python calls that it is running.
func (in *interpreted) attach(m *Module, mem linux.Memory, a *Activation) {
	if m == nil || m.Python() == nil || m.Python().Err != nil {
		return
	}
	if !in.read {
		in.read = true
		_ = python.Try(func() { // The C frames are still right.
			in.frames = m.Python().In(mem, m.Bias).FramesAbove(a.Regs.SP())
			if len(in.frames) > 0 && a.At == a.Regs.PC() {
				in.frames[0].Advance(a.At, func(n int) uint64 { return a.Regs.values[DWARFNumbers[n]] })
			}
		})
	}
	for _, f := range in.frames {
		if a.Regs.SP() <= f.Anchor && f.Anchor < a.CFA {
			if a.python == nil {
				a.python = new([]python.Frame)
			}
			*a.python = append(*a.python, f)
		}
	}
}

// pythonFrames lists the Python calls that an activation of the interpreter is running, innermost first.
func (p *Program) pythonFrames(a Activation) (frames []Frame) {
	for _, f := range a.Python() {
		place := PythonPlace(f)
		place.PC, place.Module = a.Regs.PC(), p.ModuleAt(a.At)
		frames = append(frames, Frame{place, a})
	}
	return frames
}

// Python lists the Python calls that the activation is running.
func (a Activation) Python() []python.Frame {
	if a.python == nil {
		return nil
	}
	return *a.python
}

// PythonPlace says where a Python frame is.
func PythonPlace(f python.Frame) Place {
	return Place{Function: f.Name, File: f.File, Line: f.Line, Language: "python", Variables: &f}
}
