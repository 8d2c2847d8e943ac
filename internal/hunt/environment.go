package hunt

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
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
