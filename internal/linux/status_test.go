package linux

import (
	"syscall"
	"testing"
)

func TestStatusInWords(t *testing.T) {
	const coreDumped = 0x80
	for _, c := range []struct {
		status  int32
		wording Wording
		text    string
		shell   int
	}{
		{0, KilledBy, "exited with 0", 0},
		{3 << 8, DiedOf, "exited with 3", 3},
		{3 << 8, WasKilledBy, "exited with status 3", 3},
		{9, KilledBy, "killed by SIGKILL", 137},
		{11 | coreDumped, DiedOf, "died of SIGSEGV", 139},
		{34, WasKilledBy, "was killed by SIG34", 162},
	} {
		if text, shell := FormatStatus(c.status, c.wording), ShellStatus(syscall.WaitStatus(c.status)); text != c.text || shell != c.shell {
			t.Errorf("status %#x is %q and %d, want %q and %d", c.status, text, shell, c.text, c.shell)
		}
	}
}
