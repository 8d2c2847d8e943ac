package mappings

import (
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/tracee"
)

// serviceMemory lists the starts of the names of files that services share with their clients,
// which use a socket if they cannot map them.
var serviceMemory = []string{
	"/var/cache/nscd/", "/var/db/nscd/", "/var/lib/nscd/", "/run/nscd/", "/var/lib/sss/mc/",
	"/memfd:pulseaudio", "/dev/shm/pulse-shm-", "/memfd:xorg", "/memfd:xshmfence",
}

func isServiceMemory(path string) bool {
	name, _ := tracee.Readlink(path)
	return slices.ContainsFunc(serviceMemory, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// checkSharers warns if a process outside the recording can write to a file that is being mapped.
func (k *Tracker) checkSharers(f *opened, name string) {
	// Looking at every process is slow, so pass over new files, and those that nobody seems to write.
	if !f.shares && f.stat.Nlink > 0 && !strings.HasPrefix(name, "/dev/shm/") ||
		time.Since(birthTime(f.path)) < k.journal.Elapsed() {
		return
	}
	// Each process of a build may map the same file.
	if last, ok := k.sharersChecked[name]; ok && k.journal.Elapsed() < last+time.Second {
		return
	}
	if k.sharersChecked == nil || len(k.sharersChecked) > 1<<10 {
		k.sharersChecked = map[string]time.Duration{}
	}
	k.sharersChecked[name] = k.journal.Elapsed()
	folders, _ := filepath.Glob("/proc/[0-9]*")
	for _, folder := range folders {
		pid, _ := strconv.Atoi(filepath.Base(folder))
		if k.table.Processes[tracee.Tid(pid)] != nil {
			continue
		}
		maps, _ := tracee.Tid(pid).Mappings()
		if slices.ContainsFunc(maps, func(m tracee.Mapping) bool {
			return m.Shared && m.Prot&unix.PROT_WRITE != 0 && k.identities.number(m) == f.stat.Ino && m.Name == name
		}) {
			k.warnShared(name)
		}
	}
}

// checkSegment warns if a System V segment that is new to the recording has other users.
func (k *Tracker) checkSegment(id int) {
	var segment unix.SysvShmDesc
	if _, err := unix.SysvShmCtl(id, unix.IPC_STAT, &segment); err == nil && segment.Nattch > 1 {
		k.warnShared("System V segment " + strconv.Itoa(id))
	}
}

func (k *Tracker) warnShared(name string) {
	k.warn("%s is shared with a process that is not being recorded; replay may diverge if that writes to it", name)
}
