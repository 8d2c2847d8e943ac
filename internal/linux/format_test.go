package linux

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestFormat(t *testing.T) {
	const cwd = 0xffffff9c
	for _, test := range [][2]string{
		{FormatCall(unix.SYS_OPENAT, Args{cwd, 0x1000, 0x80000}, []string{"/etc/passwd"}), `openat(AT_FDCWD, "/etc/passwd", 0x80000, 0)`},
		{FormatCall(unix.SYS_MKDIR, Args{0x1000, 0o755}, []string{"a\n\x1b\xff"}), `mkdir("a\n\x1b\xff", 0755)`},
		{FormatCall(unix.SYS_RENAME, Args{0x1000, 0x2000}, []string{"a"}), `rename("a", 0x2000)`},
		{FormatCall(unix.SYS_RENAME, Args{0, 0x2000}, []string{"", "b"}), `rename(NULL, "b")`},
		{FormatCall(unix.SYS_MMAP, Args{0, 4096, 3, 0x22, 0xffffffff}, nil), "mmap(NULL, 4096, 0x3, 0x22, -1, 0)"},
		{FormatCall(unix.SYS_GETPID, Args{1}, nil), "getpid()"},
		{FormatCall(999, Args{1}, nil), "syscall_999(0x1, 0, 0, 0, 0, 0)"},
		{FormatResult(unix.SYS_OPEN, 3), "3"},
		{FormatResult(unix.SYS_MMAP, 0x7f0000), "0x7f0000"},
		{FormatResult(unix.SYS_MMAP, -2), "-1 ENOENT (no such file or directory)"},
		{FormatResult(unix.SYS_READ, -999), "-1 (errno 999)"},
		{FormatResult(unix.SYS_READ, RestartSys), "? ERESTARTSYS"},
		{SignalName(11), "SIGSEGV"},
		{SignalName(34), "SIG34"},
		{SignalName(0), "signal 0"},
	} {
		if got, want := test[0], test[1]; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
