package agent

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// builtWith is the version of gcc that made agent.bin.
const builtWith = "12.2.0"

func TestCodeIsCurrent(t *testing.T) {
	version, _ := exec.Command("gcc", "-dumpfullversion").Output()
	if strings.TrimSpace(string(version)) != builtWith && os.Getenv("CI") == "" {
		t.Skipf("agent.bin was built with gcc %s, which is not the one here", builtWith)
	}
	path := filepath.Join(t.TempDir(), "agent.bin")
	if out, err := exec.Command("sh", "c/build", path).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	if built, err := os.ReadFile(path); err != nil || !bytes.Equal(built, builds) {
		t.Errorf("agent.bin differs from a rebuild (%v); run go generate ./internal/agent", err)
	}
}
