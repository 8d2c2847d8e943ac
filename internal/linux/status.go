package linux

import (
	"fmt"
	"syscall"
)

// A Wording is a pair of phrases for a wait status. There are three because scripts match each command's output.
type Wording struct{ exited, signaled string }

// The wordings, named for what they say of a signal.
var (
	KilledBy    = Wording{"exited with", "killed by"}
	DiedOf      = Wording{"exited with", "died of"}
	WasKilledBy = Wording{"exited with status", "was killed by"}
)

// FormatStatus puts the wait status of a process that has ended in words, such as "exited with 1".
func FormatStatus(status int32, w Wording) string {
	s := syscall.WaitStatus(status)
	if s.Signaled() {
		return w.signaled + " " + SignalName(int(s.Signal()))
	}
	return fmt.Sprintf("%s %d", w.exited, s.ExitStatus())
}

// ShellStatus is what a shell's $? shows for a wait status.
func ShellStatus(s syscall.WaitStatus) int {
	if s.Signaled() {
		return 128 + int(s.Signal())
	}
	return s.ExitStatus()
}
