package explain

import (
	"regexp"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/symbols/python"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
)

// explainPython is explainEnding for a process that may run CPython.
func (s *explainer) explainPython(stop timeline.Stop) error {
	r, m := s.report, source.Interpreter(s.Program().Modules)
	if m == nil {
		return s.explainEnding(stop)
	}
	if err := m.Python().Err; err != nil {
		s.Note("The backtraces have no Python frames: %v.", err)
	} else if r.ExitCode != nil && *r.ExitCode != 0 || r.Signal == "SIGINT" { // KeyboardInterrupt ends with the signal.
		if err := s.LookAround(func() error { return s.findUncaught(m) }); err != nil || r.Cause == Exception {
			return err
		}
	}
	err := s.explainEnding(stop)
	if r.Site != nil && r.Threads == nil && r.Cause != Success {
		b := r.Site.Backtrace
		if calls := slices.DeleteFunc(slices.Clone(b), func(f scene.Frame) bool { return f.Language == "" }); len(calls) > 0 && !strings.Contains(r.Summary, calls.Own().Place()) {
			r.Summary += " Python called that from " + calls.Own().Place() + "."
		}
	}
	return err
}

// findUncaught looks at the interpreter as it prints a traceback, since by the end it has freed the exception. It then goes back to the raise.
func (s *explainer) findUncaught(m *source.Module) error {
	const mostTries = 4
	tries := 0
	for i, line := range slices.Backward(s.output.lines) {
		if i < len(s.output.lines)-1 && !strings.HasSuffix(line.Text, "Traceback (most recent call last):") {
			continue
		}
		if tries++; tries > mostTries {
			break
		}
		if _, err := s.SeekPosition(line.Position); err != nil {
			return err
		}
		var e python.Exception
		var found bool
		var name, message string
		_ = python.Try(func() { // What cannot be read is no uncaught exception.
			if e, found = m.Python().In(s.Space(), m.Bias).Uncaught(); found {
				name, message = e.TypeName(), e.Message()
			}
		})
		if name != "" {
			return s.explainUncaught(e, name, message)
		}
	}
	return nil
}

func (s *explainer) explainUncaught(e python.Exception, name, message string) (err error) {
	// An exception may compute its message, and then only the output has it.
	if printed := s.output.find(regexp.MustCompile(`^(?:\S*\.)?` + regexp.QuoteMeta(name) + `: (.*)`)); printed != nil {
		message = printed[1]
	}
	r := s.report
	r.Site, err = s.Site()
	if err != nil {
		return err
	}
	s.conclude(Exception, "Nothing caught a %s%s", name, saying(message))
	if len(e.Traceback) == 0 {
		return nil // The program did not compile.
	}
	place := source.PythonPlace(e.Traceback[0]).String()
	site, err := s.ReverseToSite(timeline.Stops{Watchpoints: []timeline.Watchpoint{{Range: e.Raised, Writes: true}}})
	if site != nil {
		r.Site, place = site, site.Backtrace.Own().Place()
	}
	s.conclude(Exception, "Nothing caught the %s raised in %s%s", name, place, saying(message))
	return err
}
