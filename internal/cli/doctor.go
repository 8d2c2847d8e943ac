package cli

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/moment"
	"github.com/reprise-dev/reprise/internal/trace/store"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

func init() { commands = append(commands, newDoctorCommand) }

// checkup is the doctor's report.
type checkup struct {
	CanRecord bool      `json:"can_record"`
	Checks    []finding `json:"checks"`
}

type finding struct {
	Name     string `json:"name"`
	Status   string `json:"status"` // yes, no, or unknown if an earlier failure hides it
	Required bool   `json:"required"`
	Detail   string `json:"detail"`
}

func newDoctorCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Say what this machine offers, and which fallbacks are in use",
		Args:  atMostArgs(0),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			c := examine()
			if asJSON {
				err = writeJSON(cmd.OutOrStdout(), c)
			} else {
				w := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
				for _, f := range c.Checks {
					fmt.Fprintf(w, "%s\t%s\t%s\n", f.Name, f.Status, printable(f.Detail))
				}
				err = w.Flush()
			}
			if err == nil && !c.CanRecord {
				err = errors.New("recording cannot work on this machine as it is")
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}

func (c *checkup) require(name, use string, err error) {
	f := finding{name, "yes", true, use}
	if err != nil {
		c.CanRecord, f.Status, f.Detail = false, "no", err.Error()
	}
	c.Checks = append(c.Checks, f)
}

func (c *checkup) prefer(name string, present bool, use, fallback string) {
	f := finding{name, "yes", false, use}
	if !present {
		f.Status, f.Detail = "no", fallback
	}
	c.Checks = append(c.Checks, f)
}

func examine() *checkup {
	c := &checkup{CanRecord: true}
	c.examineTracing()
	c.prefer("CPUID faulting", cpu.CanFault(), "every cpuid is answered by reprise",
		"cpuid is patched in mapped files; a process that generates code is pinned to one core, and replays only on that core of this CPU model")
	c.prefer("userfaultfd", moment.CanTrackWrites(), "preempting a thread hashes only the pages that were written",
		"preempting a thread hashes resident pages, up to 32 MB: slower, and a weaker check in large programs (needs Linux 6.7, and Docker denies it)")
	c.prefer("PAGEMAP_SCAN", tracee.CanScanPages(), "resident pages are listed in one call",
		"/proc/PID/pagemap is read instead, which is slower for large mappings (needs Linux 6.7)")
	reflinks, err := tryReflink(store.Root())
	c.require("trace folder", store.Root(), err)
	c.prefer("reflinks", reflinks, "mapped files on the same file system take no room in a trace",
		"each mapped file is copied once, and shared between traces")
	for _, debugger := range []string{"gdb", "lldb", "dlv"} {
		path, err := exec.LookPath(debugger)
		c.prefer(debugger, err == nil, path, "not in PATH; recording and replay -a do not need it")
	}
	return c
}

// examineTracing starts a process as record would. The features are listed in the order that it meets them.
func (c *checkup) examineTracing() {
	failure := tracee.CheckSupport()
	features := []struct {
		name, use string
		lack      error
	}{
		{"ptrace", "threads can be stopped and inspected", tracee.ErrForbidden},
		{"rdtsc trap", "reads of the time-stamp counter are recorded", tracee.ErrNoCounterTrap},
		{"seccomp", "common system calls are recorded with no stop", tracee.ErrNoFilters},
		{"debug registers", "threads can be preempted anywhere, and memory watched", tracee.ErrNoDebugRegs},
	}
	culprit := 0 // of a failure with no name
	for i, f := range features {
		if errors.Is(failure, f.lack) {
			culprit = i
		}
	}
	for i, f := range features {
		switch {
		case failure == nil || i < culprit:
			c.require(f.name, f.use, nil)
		case i == culprit:
			c.require(f.name, f.use, failure)
		default:
			c.Checks = append(c.Checks, finding{f.name, "unknown", true, "cannot be tested without " + features[culprit].name})
		}
	}
}

// tryReflink clones a file in dir, or in the nearest folder above it that exists.
func tryReflink(dir string) (bool, error) {
	var files [2]*os.File
	for i := range files {
		f, err := os.CreateTemp(dir, ".doctor-")
		if errors.Is(err, os.ErrNotExist) && filepath.Dir(dir) != dir {
			return tryReflink(filepath.Dir(dir))
		}
		if err != nil {
			return false, fmt.Errorf("cannot write in %s (%w); set REPRISE_TRACE_DIR, or use record -o", dir, errors.Unwrap(err))
		}
		defer f.Close() //nolint:errcheck // a probe
		_ = os.Remove(f.Name())
		files[i] = f
	}
	_, err := files[0].WriteString("data")
	return err == nil && unix.IoctlFileClone(int(files[1].Fd()), int(files[0].Fd())) == nil, err
}
