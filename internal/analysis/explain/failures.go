package explain

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/analysis/heap"
	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/analysis/trail"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/pattern"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/symbols/expr"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/x86/bytecode"
	"github.com/reprise-dev/reprise/internal/x86/insn"
)

// explainException names an exception that nothing caught, and whose throw is still on the stack.
func (s *explainer) explainException() error {
	at := s.report.Site.Backtrace.Own().Place()
	s.conclude(Exception, "Nothing caught an exception thrown in %s.", at)
	calls := s.Stack().Calls
	i := s.callOf(calls, "__cxa_throw")
	if i < 0 {
		return nil
	}
	entry := scene.BreakIf(s.Program().Entry(calls[i].At), insn.RSP, uint64(s.ReturnSlot(calls[i])))
	if _, ok, err := s.ReverseContinue(timeline.Stops{Breakpoints: []timeline.Breakpoint{entry}}); !ok || err != nil {
		return err
	}
	if e := thrownAt(s.Scene); e.typ != "" {
		s.conclude(Exception, "Nothing caught the %s thrown in %s%s", e.typ, at, saying(e.what))
	}
	return nil
}

// findException finds the throw that std::terminate has reported, whose frames are gone.
// Others may have been thrown and caught since, so it goes by the exception's address.
func (s *explainer) findException() error {
	reported := s.output.find(terminated())
	if reported == nil && !s.report.Site.Backtrace.Has("__cxa_rethrow", "__gxx_personality_v0", "std::rethrow_exception") {
		return nil
	}
	object, err := s.lastHandled()
	if object == 0 {
		return err
	}
	site, err := s.reverseToThrow(object)
	if site == nil {
		if reported != nil {
			s.conclude(Exception, "The %s that led to std::terminate has no throw that reprise can find%s", scene.Brief(reported[1]), saying(s.output.message(printedWhat())))
		}
		return err
	}
	e := thrownAt(s.Scene)
	if reported != nil && e.typ != "" && e.typ != scene.Brief(reported[1]) { // A handler of the program's own has caught another.
		return nil
	}
	name := cmp.Or(e.typ, "exception")
	s.conclude(Exception, "The %s thrown in %s led to std::terminate%s", name, site.Backtrace.Own().Place(), saying(e.what))
	s.report.Earlier = append(s.report.Earlier, trail.Step{Kind: trail.Thrown, Site: site, Summary: fmt.Sprintf("Thread %d threw the %s.", site.Tid, name)})
	return nil
}

// lastHandled goes back to the current thread's last raise or catch, and returns its exception or 0. The runtime does one or the other before it terminates.
func (s *explainer) lastHandled() (linux.Addr, error) {
	const most = 64
	tid, stops := s.Stop.Tid, s.BreakAt(func(symbol string) bool {
		return symbol == "__cxa_begin_catch" || symbol == "_Unwind_RaiseException" || symbol == "_Unwind_Resume_or_Rethrow"
	})
	for range most {
		if stop, ok, err := s.ReverseContinue(stops); !ok || err != nil {
			return 0, err
		} else if stop.Tid == tid {
			return objectOf(s.Space(), s.Argument(0)), nil
		}
	}
	return 0, nil
}

// reverseToThrow goes back to the first throw of an exception. It returns nil if there was none, as for std::make_exception_ptr.
func (s *explainer) reverseToThrow(object linux.Addr) (*scene.Site, error) {
	throws := s.BreakAt(func(symbol string) bool { return symbol == "__cxa_throw" }).Breakpoints
	// This keeps the search from going on to an earlier exception at the same address.
	makes := s.BreakAt(func(symbol string) bool { return symbol == "__cxa_init_primary_exception" }).Breakpoints
	var stops timeline.Stops
	for _, b := range slices.Concat(throws, makes) {
		stops.Breakpoints = append(stops.Breakpoints, scene.BreakWhen(b.Addr, bytecode.Argument(s.Arch(), 0).Is(uint64(object))))
	}
	for {
		site, err := s.ReverseToSite(stops)
		if site == nil || !site.Backtrace[:min(len(site.Backtrace), 2)].Has("__cxa_throw") {
			return nil, err
		}
		if slices.ContainsFunc(throws, func(b timeline.Breakpoint) bool { return b.Addr == s.Regs().PC() }) {
			return site, nil
		}
	}
}

var terminated, printedWhat = pattern.Lazy(`^terminate called after throwing an instance of '(.*)'`), pattern.Lazy(`^  what\(\):  (.*)`)

// callOf returns the index of the outermost call of one of some functions, or -1.
func (s *explainer) callOf(calls []source.Activation, functions ...string) int {
	for i := range slices.Backward(calls) {
		if s.Backtrace(scene.Stack{Calls: calls[i : i+1]}).Has(functions...) {
			return i
		}
	}
	return -1
}

// assertionFailers holds the functions that report a failed assertion. The first two take its text first.
var assertionFailers = []string{"__assert_fail", "__assert", "__assert_perror_fail", "__glibcxx_assert_fail"}

// explainAssertion goes back to the test that failed, and gives its operands and their history.
func (s *explainer) explainAssertion() error {
	r := s.report
	at, calls := r.Site.Backtrace.Own().Place(), s.Stack().Calls
	s.conclude(Assertion, "An assertion failed in %s.", at)
	i := s.callOf(calls, assertionFailers...)
	if i < 0 {
		return nil
	}
	text, hasText := "", s.callOf(calls, assertionFailers[:2]...) == i
	// GCC may move the call into a function of its own, and leave the test in the caller.
	for _, caller := range calls[i+1 : min(i+3, len(calls))] {
		if here, err := s.ReverseToCall(s.FocusOn(source.Frame{Activation: caller})); here == nil {
			return err
		}
		if text == "" && hasText {
			first, _ := s.Inst().Read(s.Inst().Passed(0))
			text = scene.String(s.Space(), linux.Addr(first), longestLine)
			s.conclude(Assertion, "The assertion `%s` failed in %s.", text, at)
		}
		tests := s.Code().GraphAt(s.Regs().PC()).LastBranches(s.Regs().PC())
		if len(tests) == 0 {
			continue
		}
		if _, ok, err := s.ReverseContinue(timeline.Stops{Breakpoints: s.BreakAll(tests, caller.CFA)}); !ok || err != nil {
			return err
		}
		s.addOperands(text)
		return s.addTrail(heap.Follow(s.Scene, trail.Options{Any: true}, func(o trail.Options) (trail.Trail, error) { return trail.FollowComparison(s.Scene, o) }))
	}
	return nil
}

var (
	// comparers matches the operators of conditions, and those that only look like them.
	comparers = pattern.Lazy(`->|<<|>>|&&|\|\||[=!<>]=|[<>]`)
	literal   = pattern.Lazy(`^(-?\d|["']|(NULL|nullptr|true|false)$)`)
)

// addOperands evaluates what an assertion compares, as far as that can be done.
func (s *explainer) addOperands(assertion string) {
	const longest = 60
	marked := comparers().ReplaceAllStringFunc(assertion, func(op string) string {
		if op == "->" || op == "<<" || op == ">>" {
			return op
		}
		return "\x00"
	})
	var shown []string
	for operand := range strings.SplitSeq(marked, "\x00") {
		operand = strings.TrimLeft(strings.TrimSpace(operand), "!")
		for strings.HasPrefix(operand, "(") && strings.Count(operand, "(") > strings.Count(operand, ")") {
			operand = operand[1:]
		}
		for strings.HasSuffix(operand, ")") && strings.Count(operand, "(") < strings.Count(operand, ")") {
			operand = operand[:len(operand)-1]
		}
		e, err := expr.Parse(operand)
		if err != nil || literal().MatchString(operand) || slices.ContainsFunc(s.report.Operands, func(v session.Value) bool { return v.Expr == e.Text }) {
			continue
		}
		// The test may belong to a function that is inlined in the one with the assertion.
		for _, frame := range s.Program().Frames(s.Innermost()) {
			if v := s.FocusOn(frame).Value(e); v.Error == "" {
				s.report.Operands, shown = append(s.report.Operands, v), append(shown, v.Expr+" is "+shorten(v.Text, longest))
				break
			}
		}
	}
	if len(shown) > 0 {
		s.report.Summary = strings.TrimSuffix(s.report.Summary, ".") + ", where " + scene.List(shown) + "."
	}
}

// findRustPanics goes back to before the stack was unwound. One panic often causes others, as by join().unwrap().
func (s *explainer) findRustPanics() error {
	const mostShown, mostSearched = 3, 200
	var stops timeline.Stops
	// The first of these runs once for each message. The second also runs when a panic is passed on.
	for _, name := range []string{"panic_with_hook", "rust_panic"} {
		if len(stops.Breakpoints) == 0 {
			stops = s.BreakAt(func(symbol string) bool {
				return strings.Contains(symbol, name) && strings.HasSuffix(source.Demangle(symbol), name)
			})
		}
	}
	r, messages := s.report, s.output.rustPanics()
	if len(stops.Breakpoints) == 0 {
		return nil
	}
	var sites []*scene.Site
	found, wanted := 0, min(max(len(messages), 1), mostSearched)
	err := s.LookAround(func() error {
		for ; found < wanted; found++ {
			if _, ok, err := s.ReverseContinue(stops); !ok || err != nil {
				s.NoteWindow()
				return err
			}
			if found < mostShown-1 || found == wanted-1 {
				site, err := s.Site()
				if err != nil {
					return err
				}
				sites = append(sites, site)
			}
		}
		return nil
	})
	if len(sites) == 0 {
		return err
	}
	first, earlier := sites[len(sites)-1], sites
	if r.ExitCode != nil || r.Site.Backtrace.Has("rust_panic", "panic_with_hook") {
		r.Site, earlier = sites[0], sites[1:]
		s.conclude(Panic, "It panicked in %s%s", first.Backtrace.Own().Place(), saying(messageOf(messages, first)))
	}
	if r.Cause == Panic && found > 1 { // The first may have been caught and harmless, so the last has its say too.
		latest := slices.Clone(messages)
		slices.Reverse(latest)
		r.Summary += fmt.Sprintf(" %s followed, the last in %s%s", scene.Count(found-1, "more panic"), r.Site.Backtrace.Own().Place(), saying(messageOf(latest, r.Site)))
	}
	if found < len(messages) {
		s.Note("Of the %d panics in its output, only the last %d were found.", len(messages), found)
	}
	for _, site := range earlier {
		r.Earlier = append(r.Earlier, trail.Step{Kind: trail.Panicked, Site: site, Summary: fmt.Sprintf("Thread %d panicked%s", site.Tid, saying(messageOf(messages, site)))})
	}
	return err
}

// explainExit says what a process that chose to exit had to say about that.
func (s *explainer) explainExit() {
	b := s.report.Site.Backtrace
	loaded := func(name *regexp.Regexp) bool {
		return slices.ContainsFunc(s.Program().Modules, func(m *source.Module) bool { return name.MatchString(m.Name) })
	}
	// System.exit ends the process from within the virtual machine, and an uncaught exception by the launcher's return.
	launcherExits := *s.report.ExitCode == 1 && !slices.ContainsFunc(b, func(f scene.Frame) bool { return javaFile().MatchString(f.Module) })
	if what, where := s.output.nodeException(); what != "" && loaded(nodeFile()) {
		s.conclude(Exception, "An uncaught JavaScript exception ended it%s%s", where, saying(what))
		return
	}
	if what, where := s.output.javaException(); what != "" && launcherExits && loaded(javaFile()) {
		s.conclude(Exception, "An uncaught Java exception ended its main thread%s%s", where, saying(what))
		return
	}
	s.conclude(ExitStatus, "It chose to exit, in %s.", b.Own().Place())
	if b.Own().Library {
		s.conclude(ExitStatus, "It chose to exit, with none of its own code left on the stack, as when main returns.")
	}
	if complaint := s.output.complaint(); complaint != "" {
		s.report.Summary = "It reported" + saying(complaint) + " " + s.report.Summary
	}
}

var nodeFile, javaFile = pattern.Lazy(`/(node|nodejs|libnode\.so[.\d]*)$`), pattern.Lazy(`/libjvm\.so$`)
