// Package doctor tests which of the kernel's and the processor's features reprise can use here.
package doctor

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/moment"
	"github.com/reprise-dev/reprise/internal/trace/store"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

// Report is the result of all checks.
type Report struct {
	CanRecord bool    `json:"can_record"`
	Checks    []Check `json:"checks"`
}

// A Check is the result for one feature.
type Check struct {
	Name     string `json:"name"`
	Status   string `json:"status"` // yes, no, or unknown if an earlier failure hides it
	Required bool   `json:"required"`
	Detail   string `json:"detail"`
}

func (r *Report) require(name, use string, err error) {
	f := Check{name, "yes", true, use}
	if err != nil {
		r.CanRecord, f.Status, f.Detail = false, "no", err.Error()
	}
	r.Checks = append(r.Checks, f)
}

func (r *Report) prefer(name string, present bool, use, fallback string) {
	f := Check{name, "yes", false, use}
	if !present {
		f.Status, f.Detail = "no", fallback
	}
	r.Checks = append(r.Checks, f)
}

// Run makes all checks.
func Run() *Report {
	r := &Report{CanRecord: true}
	var host unix.Utsname
	_ = unix.Uname(&host) // cannot fail
	r.prefer("kernel", true, "Linux "+unix.ByteSliceToString(host.Release[:])+"; reprise needs "+tracee.OldestKernel+" or later", "")
	r.checkTracing()
	r.prefer("CPUID faulting", cpu.CanFault(), "every cpuid is answered by reprise",
		"cpuid is patched in mapped files; a process that generates code is pinned to one core, and replays only on that core of this CPU model")
	r.prefer("userfaultfd", moment.CanTrackWrites(), "preempting a thread hashes only the pages that were written",
		"preempting a thread hashes all resident pages, which is slower in large programs (needs Linux 6.7, and Docker denies it)")
	r.prefer("PAGEMAP_SCAN", tracee.CanScanPages(), "resident pages are listed in one call",
		"/proc/PID/pagemap is read instead, which is slower for large mappings (needs Linux 6.7)")
	r.prefer("detaching", tracee.CanDispatch(), "attach works, and a flight recorder's program outlives reprise",
		"attach is refused, and a flight recorder's program ends if reprise does (needs Linux "+tracee.OldestDispatch+")")
	_, hasKeys := cpu.KeysOffset()
	r.prefer("protection keys", hasKeys, "threads that work on their own data can be recorded in parallel",
		"the threads of a process are recorded one at a time")
	dir := nearestExisting(store.Root())
	reflinks, err := tryReflink(dir)
	r.require("trace folder", store.Root(), err)
	r.prefer("reflinks", reflinks, "mapped files on the same file system take no room in a trace",
		"each mapped file is copied once, and shared between traces")
	if r.CanRecord {
		r.require("round trip", "a program with threads, signals and a child was recorded, and replayed the same", roundTrip(dir))
	} else {
		r.Checks = append(r.Checks, Check{"round trip", "unknown", true, "cannot be tried while something that it needs is missing"})
	}
	for _, debugger := range []string{"gdb", "lldb", "dlv"} {
		path, err := exec.LookPath(debugger)
		r.prefer(debugger, err == nil, path, "not in PATH; recording and replay -a do not need it")
	}
	return r
}

// checkTracing starts a process as record would. The features are listed in the order that it needs them.
func (r *Report) checkTracing() {
	failure := tracee.CheckSupport()
	features := []struct {
		name, use string
		missing   error
	}{
		{"ptrace", "threads can be stopped and inspected", tracee.ErrForbidden},
		{"rdtsc trap", "reads of the time-stamp counter are recorded", tracee.ErrNoCounterTrap},
		{"seccomp", "common system calls are recorded with no stop", tracee.ErrNoFilters},
		{"debug registers", "threads can be preempted anywhere, and memory watched", tracee.ErrNoDebugRegs},
	}
	failed := 0 // an unknown failure counts against ptrace
	for i, f := range features {
		if errors.Is(failure, f.missing) {
			failed = i
		}
	}
	for i, f := range features {
		switch {
		case failure == nil || i < failed:
			r.require(f.name, f.use, nil)
		case i == failed:
			r.require(f.name, f.use, failure)
		default:
			r.Checks = append(r.Checks, Check{f.name, "unknown", true, "cannot be tested without " + features[failed].name})
		}
	}
}

// nearestExisting returns dir, or else the nearest folder above it that exists.
func nearestExisting(dir string) string {
	if _, err := os.Stat(dir); errors.Is(err, os.ErrNotExist) && filepath.Dir(dir) != dir {
		return nearestExisting(filepath.Dir(dir))
	}
	return dir
}

// tryReflink clones a file in dir.
func tryReflink(dir string) (bool, error) {
	var files [2]*os.File
	for i := range files {
		f, err := os.CreateTemp(dir, ".doctor-")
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
