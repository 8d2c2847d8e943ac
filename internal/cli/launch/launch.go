// Package launch finds the program to record and prepares what it inherits, as a shell would.
package launch

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/tracee"
)

// Find searches PATH for a program.
func Find(name string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	path, err := exec.LookPath(name)
	if err == nil || errors.Is(err, exec.ErrDot) {
		return path, nil
	}
	if _, err := os.Stat(name); err == nil {
		return "", fmt.Errorf("it is not in PATH; write ./%s for the file here", filepath.Base(name))
	}
	return "", errors.New("it is not in PATH; check the name, or give its path")
}

// Explain gives the cause and the remedy if err is the kernel's refusal to run a program, and otherwise returns err.
func Explain(name string, err error) error {
	refusal, _ := errors.AsType[tracee.ExecError](err)
	info, statErr := os.Stat(name)
	switch {
	case refusal.Errno == 0:
	case refusal.Errno == unix.ENOENT && (statErr == nil || !strings.Contains(name, "/")):
		return errors.New("its interpreter or loader is missing; check its #! line, and that it is built for x86")
	case refusal.Errno == unix.ENOENT:
		return errors.New("there is no such file; check the path")
	case statErr == nil && info.IsDir():
		return errors.New("it is a folder; name a program")
	case refusal.Errno == unix.EACCES:
		return errors.New("it may not be executed; check its permissions (chmod +x)")
	case refusal.Errno == unix.ENOEXEC:
		return errors.New("it is neither an x86 program that this kernel runs nor a script with a #! line")
	}
	return err
}

// Environment is our own, with each NAME=VALUE set in it.
func Environment(settings []string) ([]string, error) {
	env := os.Environ()
	for _, setting := range settings {
		name, _, ok := strings.Cut(setting, "=")
		if !ok || name == "" {
			return nil, fmt.Errorf("--env takes NAME=VALUE, not %q", setting)
		}
		env = append(slices.DeleteFunc(env, func(old string) bool { return strings.HasPrefix(old, name+"=") }), setting)
	}
	return env, nil
}

// TakeDescriptor reports whether our caller passed fd open for writing. Unless it is a standard
// stream, the program will not inherit it, since its reader waits for every copy to close.
func TakeDescriptor(fd int) bool {
	mode, modeErr := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	// The descriptors of Go's runtime all close on exec, and inherited ones do not.
	flags, flagsErr := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	if modeErr != nil || flagsErr != nil || mode&unix.O_ACCMODE == unix.O_RDONLY || flags&unix.FD_CLOEXEC != 0 {
		return false
	}
	if fd > unix.Stderr {
		unix.CloseOnExec(fd)
	}
	return true
}
