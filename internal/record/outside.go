package record

import (
	"os"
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
	name, _ := os.Readlink(path)
	return slices.ContainsFunc(serviceMemory, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// isGPU reports whether path is a graphics device. Libraries render in software if its requests fail.
func isGPU(path string) bool {
	const drm, nvidia = 226, 195 // major numbers
	var st unix.Stat_t
	return unix.Stat(path, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFCHR &&
		(unix.Major(st.Rdev) == drm || unix.Major(st.Rdev) == nvidia)
}

// prepareShmget denies an X client the kind of segment that it would share with its server.
func (r *recorder) prepareShmget(t *task, _ *call) error {
	maps, err := t.Tid.Mappings()
	if slices.ContainsFunc(maps, func(m tracee.Mapping) bool { return strings.Contains(m.Name, "/libxcb.so") }) {
		return refusal(unix.ENOSYS)
	}
	return err
}

// checkSharers warns if a process outside the recording can write to a file that is being mapped.
func (r *recorder) checkSharers(f *opened, name string) {
	// Looking at every process is slow, so pass over new files, and those that nobody seems to write.
	var st unix.Statx_t
	if !f.shares && f.stat.Nlink > 0 && !strings.HasPrefix(name, "/dev/shm/") ||
		unix.Statx(unix.AT_FDCWD, f.path, 0, unix.STATX_BTIME, &st) == nil &&
			time.Since(time.Unix(st.Btime.Sec, int64(st.Btime.Nsec))) < tracee.Now()-r.began {
		return
	}
	folders, _ := filepath.Glob("/proc/[0-9]*")
	for _, folder := range folders {
		pid, _ := strconv.Atoi(filepath.Base(folder))
		if r.processes[tracee.Tid(pid)] != nil {
			continue
		}
		maps, _ := tracee.Tid(pid).Mappings()
		if slices.ContainsFunc(maps, func(m tracee.Mapping) bool {
			return m.Shared && m.Prot&unix.PROT_WRITE != 0 && m.Inode.Ino == f.stat.Ino && m.Name == name
		}) {
			r.warnShared(name)
		}
	}
}

// checkSegment warns if a System V segment that is new to the recording has other users.
func (r *recorder) checkSegment(id int) {
	var segment unix.SysvShmDesc
	if _, err := unix.SysvShmCtl(id, unix.IPC_STAT, &segment); err == nil && segment.Nattch > 1 {
		r.warnShared("System V segment " + strconv.Itoa(id))
	}
}

func (r *recorder) warnShared(name string) {
	r.warnOnce("%s is shared with a process that is not being recorded; replay may diverge if that writes to it", name)
}

// checkPrivileges warns of a program that has not been given the privileges that its file asks for.
func (r *recorder) checkPrivileges(t *task) {
	var st unix.Stat_t
	if unix.Stat(t.Tid.Path("exe"), &st) == nil && (st.Mode&unix.S_ISUID != 0 && int(st.Uid) != os.Geteuid() ||
		st.Mode&unix.S_ISGID != 0 && int(st.Gid) != os.Getegid()) {
		r.warnOnce("%s is setuid or setgid, which has no effect in a recording; it runs without those privileges", t.space.Exe)
	}
}
