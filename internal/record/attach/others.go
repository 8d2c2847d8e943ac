package attach

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/tracee"
)

// This file looks at how the members are tied to other processes.

// checkOthers refuses a member that traces a process, or lives in the same memory as one.
func (target *Target) checkOthers() error {
	threads := map[string]tracee.Tid{} // the process of each
	for _, pid := range target.Members {
		tids, _ := pid.List("task") // it may have ended
		for _, tid := range tids {
			threads[strconv.Itoa(tid)] = pid
		}
	}
	deadline := tracee.Now() + patience
	for _, other := range tracee.Processes() {
		// A recording answers ptrace itself, and knows only of the tracing that began within it.
		status, _ := other.Read("status")
		if pid, ok := threads[tracee.Field(status, "TracerPid")]; ok {
			return target.about(pid, fmt.Errorf("it traces process %d; end that first", other))
		}
		for _, pid := range target.Members {
			for ; pid != other && sharesMemory(pid, other); time.Sleep(time.Millisecond) { // a vfork soon ends
				if tracee.Now() > deadline {
					return target.about(pid, fmt.Errorf("it shares its address space with process %d"+restart, other))
				}
			}
		}
	}
	return nil
}

func sharesMemory(pid, other tracee.Tid) bool {
	const kcmpVM = 1
	order, _, e := unix.RawSyscall6(unix.SYS_KCMP, uintptr(pid), uintptr(other), kcmpVM, 0, 0, 0)
	if e != 0 || order != 0 {
		return false
	}
	status, _ := pid.Read("status") // zombies and kernel threads are alike in having none
	return tracee.Field(status, "VmSize") != ""
}

// Outsiders lists the files that a member maps shared, and that some other process can write to through its own mapping.
func (target *Target) Outsiders() (names []string) {
	shared := map[tracee.Inode]bool{}
	for _, pid := range target.Members {
		maps, _ := pid.Mappings() // it may have ended
		for _, m := range maps {
			if m.Shared {
				shared[m.Inode] = true
			}
		}
	}
	for _, pid := range tracee.Processes() {
		if len(shared) == 0 || target.includes(pid) {
			continue
		}
		maps, _ := pid.Mappings() // most are not ours to read
		for _, m := range maps {
			if m.Shared && m.Prot&unix.PROT_WRITE != 0 && shared[m.Inode] {
				delete(shared, m.Inode)
				names = append(names, fmt.Sprintf("%s is shared with process %d", strings.TrimSuffix(m.Name, " (deleted)"), pid))
			}
		}
	}
	return names
}

// includes reports whether a process is a member, or a descendant that has been born since those were listed.
func (target *Target) includes(pid tracee.Tid) bool {
	for target.Tree && pid > 0 && !slices.Contains(target.Members, pid) {
		pid = pid.Parent()
	}
	return slices.Contains(target.Members, pid)
}
