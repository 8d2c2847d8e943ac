package gdb

import (
	"io"
	"os"
	"os/exec"
	"syscall"

	"github.com/reprise-dev/reprise/internal/session"
)

// tempDir is a private folder that goes when we do, even if we are killed.
type tempDir struct {
	path string
	// The janitor removes the folder when its input closes.
	input io.Closer
	ended <-chan error // nil if there is no janitor
}

func newTempDir() (*tempDir, error) {
	path, err := os.MkdirTemp("", "reprise-")
	if err != nil {
		return nil, err
	}
	d, janitor := &tempDir{path: path}, exec.Command("/bin/sh", "-c", `read -r _; exec rm -rf -- "$0"`, path)
	janitor.Env = []string{"PATH=/usr/bin:/bin:" + os.Getenv("PATH")}
	janitor.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of reach of a kill of our process group
	d.input, err = janitor.StdinPipe()
	if err == nil {
		d.ended, _ = session.Start(janitor) // Where there is no shell, only Close removes the folder.
	}
	return d, nil
}

func (d *tempDir) Close() {
	_ = os.RemoveAll(d.path) // it is a temporary folder
	if d.ended != nil {
		_ = d.input.Close()
		<-d.ended
	}
}
