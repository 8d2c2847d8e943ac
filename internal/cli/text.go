package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"syscall"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/pattern"
	"github.com/reprise-dev/reprise/internal/safetext"
)

func printable(s string) string { return safetext.Text(s) }

func commandLine(argv []string) string { return printable(strings.Join(argv, " ")) }

// writeJSON writes v on one line. It also escapes DEL, C1 controls and the
// like, which JSON allows as they are.
func writeJSON(w io.Writer, v any) error {
	var raw bytes.Buffer
	enc := json.NewEncoder(&raw)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(v); err != nil {
		return err
	}
	safe := make([]byte, 0, raw.Len())
	for _, r := range raw.String() {
		if r < 0x7f || strconv.IsPrint(r) {
			safe = utf8.AppendRune(safe, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			safe = fmt.Appendf(safe, `\u%04x`, unit)
		}
	}
	_, err := w.Write(safe)
	return err
}

// ending is a wait status as JSON shows it. Both fields are absent for a process that has not ended.
type ending struct {
	ExitCode *int   `json:"exit_code,omitempty"`
	Signal   string `json:"signal,omitempty"`
}

func endingOf(status int32) ending {
	ws := syscall.WaitStatus(status)
	if ws.Signaled() {
		return ending{Signal: linux.SignalName(int(ws.Signal()))}
	}
	return ending{ExitCode: new(ws.ExitStatus())}
}

var plainWord = pattern.Lazy(`^[\w./@%+=:,-]+$`)

// shellWord quotes s for a shell, if it needs that.
func shellWord(s string) string {
	if plainWord().MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
