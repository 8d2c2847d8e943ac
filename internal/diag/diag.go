// Package diag writes the diagnostics that REPRISE_LOG asks for.
//
// The variable holds comma-separated words: events, stops, moments, lanes, packets, all,
// steps=FIRST-LAST, and file=PATH. "all" is the five words before it.
package diag

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/reprise-dev/reprise/internal/linux"
)

// Topics that are switched on. Test one before building a message.
var (
	Events, Stops, Moments, Lanes, Packets bool
	firstStep, lastStep                    uint64
	out                                    io.Writer = os.Stderr
)

// Configure reads the value of REPRISE_LOG.
func Configure(value string) error {
	for word := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == ',' }) {
		switch name, arg, _ := strings.Cut(word, "="); name {
		case "all", "1":
			Events, Stops, Moments, Lanes, Packets = true, true, true, true, true
		case "events":
			Events = true
		case "stops":
			Stops = true
		case "moments":
			Moments = true
		case "lanes":
			Lanes = true
		case "packets":
			Packets = true
		case "steps":
			if n, _ := fmt.Sscanf(arg, "%d-%d", &firstStep, &lastStep); n == 0 {
				return fmt.Errorf("REPRISE_LOG: %q names no events; write steps=120 or steps=120-130", word)
			}
			lastStep = max(firstStep, lastStep)
		case "file":
			f, err := os.OpenFile(arg, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
			if err != nil {
				return fmt.Errorf("REPRISE_LOG: %w", err)
			}
			out = f
		default:
			return fmt.Errorf("REPRISE_LOG: unknown word %q; use events, stops, moments, lanes, packets, all, steps=FIRST-LAST or file=PATH", word)
		}
	}
	return nil
}

// Steps reports whether replay should log each instruction on the way to this event.
func Steps(event uint64) bool { return firstStep <= event && event <= lastStep }

// Printf writes one line.
func Printf(format string, args ...any) { _, _ = fmt.Fprintf(out, "[reprise] "+format+"\n", args...) }

// Regs formats the general registers on one line.
func Regs(r *linux.Regs) string {
	var b strings.Builder
	for i, v := range r.Words()[:21] {
		fmt.Fprintf(&b, " %s=%#x", linux.RegNames[i], v)
	}
	return b.String()[1:]
}
