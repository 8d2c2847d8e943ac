package explain

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/pattern"
)

// saying ends a sentence, with a message if there is one.
func saying(message string) string {
	const longest = 300
	if message = strings.TrimSpace(message); message == "" {
		return "."
	}
	return `: "` + shorten(message, longest) + `".`
}

func shorten(text string, longest int) string {
	if short := fmt.Sprintf("%.*s", longest, text); short != text {
		return short + "..."
	}
	return text
}

// find returns the submatches in the last line that matches, or nil.
func (t *tail) find(pattern *regexp.Regexp) []string {
	if i := t.lastIndex(pattern); i >= 0 {
		return pattern.FindStringSubmatch(t.lines[i].Text)
	}
	return nil
}

func (t *tail) lastIndex(pattern *regexp.Regexp) int {
	for i, line := range slices.Backward(t.lines) {
		if pattern.MatchString(line.Text) {
			return i
		}
	}
	return -1
}

var alarming = pattern.Lazy(`(?i)error|fatal|fail|cannot|can't|could not|unable|denied|invalid|no such|not found|unknown|unrecogni|usage:`)

// detail matches the lines of a backtrace or a listing that follows a message, and their heading.
var detail = pattern.Lazy(`^\s|:$`)

// complaint picks the line of the last output that best says what went wrong, or gives "".
func (t *tail) complaint() string {
	for _, suits := range []func(Line) bool{
		func(l Line) bool { return l.FD == 2 && alarming().MatchString(l.Text) && !detail().MatchString(l.Text) },
		func(l Line) bool {
			return l.FD == 2 && strings.ContainsFunc(l.Text, unicode.IsLetter) && !detail().MatchString(l.Text)
		},
		func(l Line) bool { return l.FD == 2 && strings.ContainsFunc(l.Text, unicode.IsLetter) },
		func(l Line) bool { return alarming().MatchString(l.Text) },
	} {
		for _, line := range slices.Backward(last(t.lines, lastLines)) {
			if suits(line) {
				return line.Text
			}
		}
	}
	return ""
}

// rustPanic is what Rust prints for a panic.
type rustPanic struct {
	message, file string
	line          int
}

// Since Rust 1.73, the message has a line of its own.
var rustPanicked = pattern.Lazy(`^thread .* panicked at (?:'(.*)', )?(.*):(\d+):\d+:?$`)

func (t *tail) rustPanics() (list []rustPanic) {
	for i, line := range t.lines {
		if !strings.Contains(line.Text, " panicked at ") {
			continue
		}
		var p rustPanic
		if m := rustPanicked().FindStringSubmatch(line.Text); m != nil {
			p.line, _ = strconv.Atoi(m[3]) // One that does not fit matches no frame.
			p.message, p.file = m[1], m[2]
			if m[1] == "" && i+1 < len(t.lines) {
				p.message = t.lines[i+1].Text
			}
		}
		list = append(list, p)
	}
	return list
}

// messageOf returns the first message from a line in the site's backtrace. Threads need not print in the order that they panicked.
func messageOf(panics []rustPanic, site *scene.Site) string {
	for _, f := range site.Backtrace {
		if i := slices.IndexFunc(panics, func(p rustPanic) bool { return p.line == f.Line && p.line != 0 && strings.HasSuffix(f.File, p.file) }); i >= 0 {
			return panics[i].message
		}
	}
	if len(panics) > 0 && site.Backtrace.Own().Line == 0 {
		return panics[0].message
	}
	return ""
}

var (
	// Go indents each panic that follows from the first.
	goPanicked, goFatalError = pattern.Lazy(`^panic: (.*?)( \[recovered.*\])?$`), pattern.Lazy(`^fatal error: (.*)`)

	// Node ends its report of an uncaught exception with its version. The report begins with a place, that line of source and a caret.
	nodeVersion, nodeCaret = pattern.Lazy(`^Node\.js v\d`), pattern.Lazy(`^\s*\^+$`)
	javaUncaught           = pattern.Lazy(`^Exception in thread "main" (.*)`)
	stackLine              = pattern.Lazy(`^\s+at (.*?)( \{)?$`)
)

// message gives the first submatch in the last line that matches, or "".
func (t *tail) message(pattern *regexp.Regexp) string {
	if m := t.find(pattern); m != nil {
		return m[1]
	}
	return ""
}

// nodeException returns an uncaught exception's first line, and a clause that says where it was thrown.
func (t *tail) nodeException() (what, where string) {
	caret := t.lastIndex(nodeCaret())
	if caret < 0 || t.lastIndex(nodeVersion()) < caret {
		return "", ""
	}
	report := t.lines[caret+1:]
	if i := slices.IndexFunc(report, func(l Line) bool { return l.Text != "" }); i >= 0 {
		what = report[i].Text
	}
	where = thrownIn(report, func(frame string) bool {
		return strings.Contains(frame, "node:") || strings.Contains(frame, "<anonymous>)")
	})
	if where == "" && caret >= 2 {
		where = ", at " + t.lines[caret-2].Text
	}
	return what, where
}

// javaException is nodeException for Java's main thread.
func (t *tail) javaException() (what, where string) {
	i := t.lastIndex(javaUncaught())
	if i < 0 {
		return "", ""
	}
	return t.message(javaUncaught()), thrownIn(t.lines[i+1:], func(frame string) bool { return scene.HasPrefix(frame, "java.", "jdk.") })
}

// thrownIn names the first frame of a printed stack that is not the runtime's own.
func thrownIn(lines []Line, isRuntime func(frame string) bool) string {
	for _, line := range lines {
		if m := stackLine().FindStringSubmatch(line.Text); m != nil && !isRuntime(m[1]) {
			return ", at " + m[1]
		}
	}
	return ""
}
