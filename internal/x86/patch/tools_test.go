package patch

import (
	"bufio"
	"encoding/hex"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/reprise-dev/reprise/internal/linux"
)

// missing skips a test that lacks something, except in CI, which must have it all.
func missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("%s is not installed", what)
	}
	t.Skipf("%s is not installed", what)
}

func tool(t testing.TB, name string, args ...string) *exec.Cmd {
	t.Helper()
	if _, err := exec.LookPath(name); err != nil {
		missing(t, name)
	}
	return exec.Command(name, args...)
}

func run(t testing.TB, cmd *exec.Cmd) {
	t.Helper()
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, out)
	}
}

func library(t testing.TB, name string) string {
	t.Helper()
	for _, dir := range []string{"/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib"} {
		if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
			return filepath.Join(dir, name)
		}
	}
	missing(t, name)
	return ""
}

func read(t testing.TB, path string) []byte {
	t.Helper()
	b, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func write(t testing.TB, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func unhex(t testing.TB, s string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// A line is an instruction as objdump sees it.
type line struct {
	addr   linux.Addr
	code   []byte
	text   string
	symbol string
}

func disassemble(t testing.TB, path string, visit func(line)) {
	t.Helper()
	cmd := tool(t, "objdump", "-d", "-z", "--insn-width=16", path)
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	var symbol string
	for lines := bufio.NewScanner(out); lines.Scan(); {
		fields := strings.SplitN(lines.Text(), "\t", 3)
		if _, name, ok := strings.Cut(fields[0], "<"); ok {
			symbol, _, _ = strings.Cut(strings.TrimSuffix(name, ">:"), "@")
		}
		if addr, err := strconv.ParseUint(strings.Trim(fields[0], " :"), 16, 64); err == nil && len(fields) == 3 {
			visit(line{linux.Addr(addr), unhex(t, fields[1]), strings.TrimSpace(fields[2]), symbol})
		}
	}
	if err := cmd.Wait(); err != nil {
		t.Fatal(err)
	}
}
