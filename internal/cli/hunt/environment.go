package hunt

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// uncachedGoFlags returns a value of GOFLAGS under which go test, however it
// is started, runs the tests again. The user's own flags come later, and win.
func uncachedGoFlags() string {
	flags := os.Getenv("GOFLAGS")
	if flags == "" { // the variable would hide what "go env -w" has saved
		config, _ := os.UserConfigDir()
		saved, _ := os.ReadFile(cmp.Or(os.Getenv("GOENV"), filepath.Join(config, "go", "env")))
		for line := range strings.Lines(string(saved)) {
			if value, ok := strings.CutPrefix(line, "GOFLAGS="); ok {
				flags = value
			}
		}
	}
	return strings.TrimSpace("-count=1 " + flags)
}

// leaveTerminal keeps runs from opening our terminal, and reports whether each needs a session of its own for that.
// A session is the last resort: with the kernel's autogroup scheduling, a new session escapes nice.
func leaveTerminal() (needsSession bool) {
	tty, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(tty) //nolint:errcheck // read-only
	// After TIOCNOTTY, Ctrl-C still reaches our process group. A session leader cannot use it, since the session would get SIGHUP.
	session, _ := unix.Getsid(0)
	return session == os.Getpid() || unix.IoctlSetInt(tty, unix.TIOCNOTTY, 0) != nil
}
