package scene

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/pattern"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Site is a thread at one point of the run.
type Site struct {
	Tid       trace.Tid         `json:"tid"`
	Position  timeline.Position `json:"position"`
	Backtrace Backtrace         `json:"backtrace"`
}

// Backtrace lists frames, innermost first. A very deep one lacks its middle, as Depth shows.
type Backtrace []Frame

// Frame is a line of a backtrace.
type Frame struct {
	Depth    int    `json:"depth"`
	PC       string `json:"pc"`
	Function string `json:"function,omitempty"`
	File     string `json:"file,omitempty"`
	Line     int    `json:"line,omitempty"`
	// Text is the source line, if the file is still as it was.
	Text   string `json:"text,omitempty"`
	Module string `json:"module,omitempty"`
	// Offset is the address within the module's file, as addr2line takes it.
	Offset  string `json:"offset,omitempty"`
	Inlined bool   `json:"inlined,omitempty"`
	// Language is "python" for interpreted code, whose PC and Module are the interpreter's.
	Language string `json:"language,omitempty"`
	// Library is set for the system's libraries, and for the language's runtime and standard library.
	Library bool `json:"library,omitempty"`
	// Lost, on the last frame, says why its caller is unknown.
	Lost string `json:"lost,omitempty"`
}

// Place gives as much as is known of where the frame is, with the file's last name only.
func (f Frame) Place() string {
	switch {
	case f.Line != 0:
		return fmt.Sprintf("%s at %s:%d", cmp.Or(Brief(f.Function), f.PC), path.Base(f.File), f.Line)
	case f.Module == "":
		return f.PC
	case f.Function != "":
		return fmt.Sprintf("%s (%s+%s)", Brief(f.Function), path.Base(f.Module), f.Offset)
	}
	return path.Base(f.Module) + "+" + f.Offset
}

// Own returns the innermost frame of the program's own code, or else the innermost.
func (b Backtrace) Own() Frame {
	for _, f := range b {
		if !f.Library && f.Module != "" {
			return f
		}
	}
	if len(b) == 0 {
		return Frame{}
	}
	return b[0]
}

// Name is the function's, or else says where its code is.
func (f Frame) Name() string { return cmp.Or(f.Function, f.Place()) }

// Callee names the library function that the program's own code has called, if it has.
func (b Backtrace) Callee() string {
	i := slices.Index(b, b.Own())
	if i <= 0 {
		return ""
	}
	return Brief(b[i-1].Name())
}

var templateArguments = pattern.Lazy(`(\w|::)<(->|[^<>])*>`)

// Brief takes the template arguments and ABI tags out of a name.
func Brief(name string) string {
	name = strings.NewReplacer("[abi:cxx11]", "", "__cxx11::", "").Replace(name)
	for strings.Contains(name, "<") && templateArguments().MatchString(name) {
		name = templateArguments().ReplaceAllString(name, "$1")
	}
	return strings.TrimSuffix(name, "::")
}

// wrapper matches the names of functions that get or give up memory on their callers' behalf.
var wrapper = pattern.Lazy(`(?i)(alloc|free|delete|release|destroy|unref|resize|grow|dup|new|~|drop_in_place)[^:.]*$`)

// Chain is the place of the program's own innermost frame. If that only wraps the allocator, its callers follow.
func (b Backtrace) Chain() string {
	const longest = 5
	places := []string{b.Own().Place()}
	for i := slices.Index(b, b.Own()); i >= 0 && i < len(b) && len(places) < longest && wrapper().MatchString(Brief(b[i].Function)); {
		n := slices.IndexFunc(b[i+1:], func(f Frame) bool { return !f.Library })
		if n < 0 {
			break
		}
		i += 1 + n
		places = append(places, b[i].Place())
	}
	return strings.Join(places, ", called from ")
}

// Has reports whether any frame is in a function whose name ends with one of the given ones.
func (b Backtrace) Has(functions ...string) bool {
	return slices.ContainsFunc(b, func(f Frame) bool {
		return slices.ContainsFunc(functions, func(name string) bool { return strings.HasSuffix(f.Function, name) })
	})
}
