// Package delve runs Delve with reprise as its rr backend. It changes nothing
// that another process can see, apart from a temporary folder.
package delve

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/reprise-dev/reprise/internal/signals"
)

// Is judges a debugger by its file name.
func Is(debugger string) bool { return strings.HasPrefix(filepath.Base(debugger), "dlv") }

// Find looks for Delve in PATH, and then where "go install" puts programs.
func Find(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err == nil {
		return path, nil
	}
	if !strings.Contains(name, "/") {
		for _, dir := range installDirs() {
			if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil && filepath.IsAbs(path) {
				return path, nil
			}
		}
	}
	return "", fmt.Errorf(`cannot find Delve (%q); install it with "go install github.com/go-delve/delve/cmd/dlv@latest"`, name)
}

func installDirs() []string {
	dirs := []string{os.Getenv("GOBIN")}
	for _, dir := range append(filepath.SplitList(os.Getenv("GOPATH")), filepath.Join(os.Getenv("HOME"), "go")) {
		dirs = append(dirs, filepath.Join(dir, "bin"))
	}
	return dirs
}

// Run runs Delve on our own standard streams, sending it the signals that arrive.
// An *exec.ExitError tells how it ended.
func Run(argv, env []string) error {
	caught := signals.Catch()
	defer signal.Stop(caught)
	self, err := os.Executable()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "reprise-dlv-")
	if err != nil {
		return fmt.Errorf("cannot prepare for Delve: %w; check TMPDIR", err)
	}
	defer os.RemoveAll(dir) //nolint:errcheck // a temporary folder
	// Delve changes directory before it looks for rr.
	if dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	if err := os.Symlink(self, filepath.Join(dir, "rr")); err != nil {
		return err
	}
	if argv, err = withSources(argv, dir); err != nil {
		return err
	}
	env = append(env, "PATH="+dir+string(filepath.ListSeparator)+os.Getenv("PATH"))

	// The parent-death signal follows the thread that started the child.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cmd := command(argv, env)
	if needsMask(argv[1:]) {
		cmd, err = startMasked(self, dir, argv, env)
	} else if err = cmd.Start(); err != nil {
		err = fmt.Errorf("cannot start Delve: %w", err)
	}
	if err != nil {
		return err
	}
	go signals.Forward(caught, cmd.Process.Signal)
	return cmd.Wait()
}

func command(argv, env []string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.Env = os.Stdin, os.Stdout, os.Stderr, env
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	return cmd
}
