// Package safetext makes a recorded program's strings safe to show.
package safetext

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// Text escapes whatever a terminal would act on rather than show.
func Text(s string) string {
	if !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' }) {
		return s
	}
	var b strings.Builder
	for len(s) > 0 {
		r, n := utf8.DecodeRuneInString(s)
		if r != utf8.RuneError && strconv.IsPrint(r) {
			b.WriteString(s[:n])
		} else {
			quoted := strconv.Quote(s[:n])
			b.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[n:]
	}
	return b.String()
}

// Line is Text for a program's output, in which a tab is harmless and means something.
func Line(s string) string {
	cells := strings.Split(s, "\t")
	for i := range cells {
		cells[i] = Text(cells[i])
	}
	return strings.Join(cells, "\t")
}
