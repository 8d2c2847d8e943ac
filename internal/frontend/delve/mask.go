package delve

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Delve declines to start rr if this file holds more than 1. reprise uses no
// perf events, so Delve gets a mount namespace in which the file reads 1.
// The kernel's setting stays as it is, and still applies there.
const paranoidPath = "/proc/sys/kernel/perf_event_paranoid"

// MaskCommand is the hidden command of reprise's that must call Mask with its arguments.
const MaskCommand = "mask-and-exec"

func needsMask(args []string) bool {
	// These never start rr, and attaching to a process outside a user namespace is forbidden.
	if len(args) == 0 || slices.Contains([]string{"attach", "connect", "core", "version", "help"}, args[0]) {
		return false
	}
	text, _ := os.ReadFile(paranoidPath) // Delve also goes on if it cannot read the file
	level, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return level > 1
}

// startMasked starts reprise again in new namespaces, since a process with threads cannot enter them.
func startMasked(self, dir string, argv, env []string) (*exec.Cmd, error) {
	mask := filepath.Join(dir, filepath.Base(paranoidPath))
	if err := os.WriteFile(mask, []byte("1\n"), 0o444); err != nil {
		return nil, err
	}
	cmd := command(append([]string{self, MaskCommand, mask}, argv...), env)
	cmd.Args[0] = "reprise" // whatever the file is called
	attr := cmd.SysProcAttr
	attr.Cloneflags = unix.CLONE_NEWNS
	// In a user namespace, root would lose its access to other users' files.
	if !mayMount() {
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}}
		attr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN}
	}
	if err := cmd.Start(); err != nil {
		return nil, forbidden(errors.Unwrap(err))
	}
	return cmd, nil
}

func mayMount() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[0].Effective&(1<<unix.CAP_SYS_ADMIN) != 0
}

// Mask runs in the new namespaces. It mounts a file over perf_event_paranoid, and becomes Delve.
func Mask(mask string, argv []string) error {
	// Anywhere but in a namespace of our own, the mount would show to others.
	ours, _ := os.Readlink("/proc/self/ns/mnt")
	if parents, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", os.Getppid())); ours == parents {
		return errors.New(`this command is reprise's own; use "reprise dlv"`)
	}
	runtime.LockOSThread() // capabilities belong to a thread
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return forbidden(err)
	}
	if err := unix.Mount(mask, paranoidPath, "", unix.MS_BIND, ""); err != nil {
		return forbidden(err)
	}
	if err := unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0); err != nil {
		return fmt.Errorf("cannot drop the right to mount: %w", err)
	}
	return fmt.Errorf("cannot start Delve: %w", unix.Exec(argv[0], argv, os.Environ()))
}

func forbidden(err error) error {
	return fmt.Errorf("the rr backend of Delve needs %s to read 1 or less, and a private namespace in which it does "+
		`cannot be made here (%w); run "sudo sysctl kernel.perf_event_paranoid=1", allow unprivileged user namespaces, `+
		`or debug with GDB ("reprise replay")`, paranoidPath, err)
}
