package tracee

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
)

// Path names a file in the thread's /proc folder.
func (tid Tid) Path(name string) string { return "/proc/" + strconv.Itoa(int(tid)) + "/" + name }

// FdPath names the thread's descriptor fd.
func (tid Tid) FdPath(fd int32) string { return tid.Path("fd/" + strconv.Itoa(int(fd))) }

// StatFd describes the file behind the thread's descriptor fd. It allocates nothing.
func (tid Tid) StatFd(fd int32, st *unix.Stat_t) error {
	var b [40]byte
	path := strconv.AppendInt(append(b[:0], "/proc/"...), int64(tid), 10)
	strconv.AppendInt(append(path, "/fd/"...), int64(fd), 10)
	switch _, _, e := unix.Syscall(unix.SYS_STAT, uintptr(unsafe.Pointer(&b)), uintptr(unsafe.Pointer(st)), 0); e {
	case 0:
		return nil
	case unix.EACCES:
		return tid.Check(Stat(tid.FdPath(fd), st))
	default:
		return tid.Check(e)
	}
}

// FdInfo returns the offset and the flags of the thread's descriptor fd, or zeros.
func (tid Tid) FdInfo(fd int32) (offset, flags uint64) {
	info, _ := tid.Read("fdinfo/" + strconv.Itoa(int(fd)))
	offset, _ = strconv.ParseUint(Field(info, "pos"), 10, 64)
	flags, _ = strconv.ParseUint(Field(info, "flags"), 8, 64)
	return offset, flags
}

// Read returns a file from the thread's /proc folder.
func (tid Tid) Read(name string) (text []byte, err error) {
	err = tid.AsOwner(func() error {
		text, err = readFile(tid.Path(name))
		return err
	})
	return text, tid.Check(err)
}

// readFile is os.ReadFile without the system calls that Go's poller adds.
func readFile(path string) ([]byte, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	defer unix.Close(fd) //nolint:errcheck // read-only
	b := make([]byte, 0, 4096)
	for {
		b = slices.Grow(b, 1)
		n, err := unix.Read(fd, b[len(b):cap(b)])
		switch {
		case err == unix.EINTR:
		case err != nil:
			return nil, fmt.Errorf("%s: %w", path, err)
		case n == 0:
			return b, nil
		default:
			b = b[:len(b)+n]
		}
	}
}

// Field returns the value on the line "name: value" of a /proc file's text.
func Field(text []byte, name string) string {
	for line := range bytes.Lines(text) {
		if value, ok := bytes.CutPrefix(line, []byte(name+":")); ok {
			return string(bytes.TrimSpace(value))
		}
	}
	return ""
}

// Stat returns the fields of /proc/tid/stat, numbered as in proc(5).
func (tid Tid) Stat() ([]string, error) {
	text, err := tid.Read("stat")
	if err != nil {
		return nil, err
	}
	if fields := statFields(text); fields != nil {
		return fields, nil
	}
	return nil, tid.Check(fmt.Errorf("%s is cut short", tid.Path("stat")))
}

// HeapStart is where the program break began.
func (tid Tid) HeapStart() (linux.Addr, error) {
	var start uint64
	err := tid.AsOwner(func() error {
		fields, err := tid.Stat()
		if err != nil {
			return err
		}
		if fields[26] == "1" { // the kernel blanks the addresses for a reader who may not see them
			return unix.EACCES
		}
		start, err = strconv.ParseUint(fields[47], 10, 64)
		return err
	})
	return linux.Addr(start), err
}

func statFields(text []byte) []string {
	fields := append(make([]string, 3), strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:]))...)
	if len(fields) < 48 {
		return nil
	}
	return fields
}

// dead reports whether the thread has finished exiting, whether or not it can be reaped.
func (t *Thread) dead() bool {
	fields, err := t.Tid.Stat()
	if err != nil {
		return Gone(err)
	}
	return fields[3] == "Z" || fields[3] == "X"
}

// HasMemory reports whether the thread has yet to let go of its address space.
func (t *Thread) HasMemory() bool {
	fields, err := t.Tid.Stat()
	return err == nil && fields[23] != "0"
}

// CPUTime is the time for which a process has run. The kernel has no answer for the id of any thread but the first.
func (tid Tid) CPUTime() time.Duration {
	var ts unix.Timespec
	const schedClock = 2 // CPUCLOCK_SCHED
	_ = unix.ClockGettime(int32(^tid<<3|schedClock), &ts)
	return time.Duration(ts.Nano())
}

// Status returns the thread's /proc/tid/status, or nothing if it is gone.
func (t *Thread) Status() []byte {
	text, _ := t.Tid.Read("status")
	return text
}

// Can reports whether the thread has a capability, in its own user namespace.
func (t *Thread) Can(capability int) bool {
	effective, _ := strconv.ParseUint(Field(t.Status(), "CapEff"), 16, 64)
	return effective>>capability&1 != 0
}

// Handlers returns the signals that the thread's process catches, and those that it ignores.
func (t *Thread) Handlers() (caught, ignored Sigset, err error) {
	text, err := t.Tid.Read("status")
	c, _ := strconv.ParseUint(Field(text, "SigCgt"), 16, 64)
	i, _ := strconv.ParseUint(Field(text, "SigIgn"), 16, 64)
	return Sigset(c), Sigset(i), err
}

// Inode identifies a file.
type Inode struct{ Dev, Ino uint64 }

// Mapping is one line of /proc/pid/maps.
type Mapping struct {
	linux.Range
	Prot   uint32
	Shared bool
	Offset uint64
	Inode  Inode
	Name   string
	flags  string // the VmFlags of smaps
}

// Has reports whether a mapping that Smaps has listed has a flag, such as "wf"; see proc_pid_smaps(5).
func (m *Mapping) Has(flag string) bool { return strings.Contains(m.flags, " "+flag) }

// CopyFlags gives it those of another.
func (m *Mapping) CopyFlags(from *Mapping) { m.flags = from.flags }

// Smaps is Mappings, with their flags. The kernel walks the page tables for it.
func (tid Tid) Smaps() (maps []Mapping, err error) {
	text, err := tid.Read("smaps")
	for line := range strings.Lines(string(text)) {
		if name, _, _ := strings.Cut(line, " "); !strings.HasSuffix(name, ":") {
			maps = append(maps, ParseMapping(line))
		} else if name == "VmFlags:" {
			maps[len(maps)-1].flags = line[len(name):]
		}
	}
	if err == nil && len(maps) == 0 {
		err = ErrGone
	}
	return maps, err
}

// Mappings lists the thread's address space.
func (tid Tid) Mappings() ([]Mapping, error) {
	text, err := tid.Read("maps")
	if err != nil {
		return nil, err
	}
	lines := string(text)
	maps := make([]Mapping, 0, strings.Count(lines, "\n"))
	for line := range strings.Lines(lines) {
		maps = append(maps, ParseMapping(line))
	}
	if len(maps) == 0 {
		return nil, ErrGone
	}
	return maps, nil
}

// ParseMapping decodes one line of /proc/pid/maps.
func ParseMapping(line string) (m Mapping) {
	next := func(sep string) (field string) {
		field, line, _ = strings.Cut(line, sep)
		return field
	}
	number := func(sep string, base int) uint64 {
		n, _ := strconv.ParseUint(next(sep), base, 64)
		return n
	}
	m.Start = linux.Addr(number("-", 16))
	m.End = linux.Addr(number(" ", 16))
	perms := next(" ")
	for i, letter := range "rwx" {
		if strings.ContainsRune(perms, letter) {
			m.Prot |= 1 << i
		}
	}
	m.Shared = strings.HasSuffix(perms, "s")
	m.Offset = number(" ", 16)
	major := number(":", 16)
	m.Inode.Dev = unix.Mkdev(uint32(major), uint32(number(" ", 16)))
	m.Inode.Ino = number(" ", 10)
	m.Name = strings.TrimSpace(line)
	return m
}

// ThreadTime is the processor time that a stopped thread has used, or 0 if the kernel does not say.
func (tid Tid) ThreadTime() time.Duration {
	text, _ := tid.Read("schedstat")
	first, _, _ := strings.Cut(string(text), " ")
	nanos, _ := strconv.ParseInt(first, 10, 64)
	return time.Duration(nanos)
}

// VDSO finds the vDSO among a process's mappings.
func VDSO(maps []Mapping) linux.Range {
	if i := slices.IndexFunc(maps, func(m Mapping) bool { return m.Name == "[vdso]" }); i >= 0 {
		return maps[i].Range
	}
	return linux.Range{}
}

// List returns the numbers in one of the thread's folders in /proc, such as "task" or "fd", in order.
func (tid Tid) List(folder string) (numbers []int, err error) {
	err = tid.AsOwner(func() error {
		numbers, err = numbersIn(tid.Path(folder))
		return err
	})
	return numbers, tid.Check(err)
}

func numbersIn(folder string) (numbers []int, err error) {
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		if n, err := strconv.Atoi(entry.Name()); err == nil {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers, err
}

// Processes lists all that /proc shows.
func Processes() (pids []Tid) {
	numbers, _ := numbersIn("/proc") // without it, nothing has got this far
	for _, n := range numbers {
		pids = append(pids, Tid(n))
	}
	return pids
}

// Children lists the living children of some processes.
func Children(parents ...Tid) (children []Tid) {
	for _, pid := range Processes() {
		text, _ := readFile(pid.Path("stat"))
		if fields := statFields(text); fields != nil && fields[3] != "Z" {
			if parent, _ := strconv.Atoi(fields[4]); slices.Contains(parents, Tid(parent)) {
				children = append(children, pid)
			}
		}
	}
	return children
}

// Parent is 0 for a process that has none, or is gone.
func (tid Tid) Parent() Tid {
	fields, err := tid.Stat()
	if err != nil {
		return 0
	}
	parent, _ := strconv.Atoi(fields[4])
	return Tid(parent)
}

// DescendsFrom reports whether a process is below another one.
func (tid Tid) DescendsFrom(ancestor Tid) bool {
	parent := tid.Parent()
	return parent != 0 && (parent == ancestor || parent.DescendsFrom(ancestor))
}

// YamaScope reads kernel.yama.ptrace_scope. It is empty on a kernel without Yama.
func YamaScope() string {
	text, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	return strings.TrimSpace(string(text))
}
