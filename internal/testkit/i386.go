package testkit

import (
	"errors"
	"os/exec"
	"sync"
	"syscall"
	"testing"
)

// Compile32 is Compile for a 32-bit C or C++ program. It skips the test on a kernel that cannot run one.
func Compile32(t testing.TB, source string, flags ...string) string {
	t.Helper()
	Needs32(t)
	return Compile(t, source, append([]string{"-m32", "-msse2", "-D_FILE_OFFSET_BITS=64"}, flags...)...)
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
