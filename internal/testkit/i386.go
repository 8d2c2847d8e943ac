package testkit

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// Compile32 is Compile for a 32-bit C, C++ or Go program. It skips the test on a kernel that cannot run one.
func Compile32(t testing.TB, source string, flags ...string) string {
	t.Helper()
	Needs32(t)
	return Compile(t, source, append(flags32(strings.TrimPrefix(filepath.Ext(source), ".")), flags...)...)
}

// go386 stands among the flags for what Go takes only from the environment.
const go386 = "GOARCH=386"

func flags32(language string) []string {
	if language == "go" {
		return []string{go386}
	}
	return []string{"-m32", "-msse2", "-D_FILE_OFFSET_BITS=64"}
}

// loader32 comes with Debian's gcc-multilib.
const loader32 = "/lib/ld-linux.so.2"

var runs32 = sync.OnceValue(func() error { return exec.Command(loader32, "--version").Run() })

// Needs32 skips the test unless this machine can build and run 32-bit programs.
func Needs32(t testing.TB) {
	t.Helper()
	if errors.Is(runs32(), syscall.ENOEXEC) {
		t.Skip("this kernel runs no 32-bit programs")
	} else if runs32() != nil {
		missing(t, "gcc-multilib")
	}
}

// Width returns the flags that make a compiler build for i386, if $REPRISE_TEST_32 asks that of every test.
func Width(compiler string) []string {
	if os.Getenv("REPRISE_TEST_32") == "" || compiler == "rustc" || compiler == "musl-gcc" {
		return nil
	}
	return flags32(compiler)
}
