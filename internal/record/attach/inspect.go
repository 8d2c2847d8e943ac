// Package attach finds out whether running processes can be recorded, and stops them where a recording can begin.
// It changes nothing in them that the kernel does not undo when the tracer ends.
package attach

import (
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// Target is a process to attach to.
type Target struct {
	Pid  tracee.Tid
	Tree bool // with the descendants that it has now

	// Inspect fills in the rest.
	Members []tracee.Tid
	Argv    []string
	Dir     string
	// Base is a place for the agent that is free in all members.
	Base linux.Addr

	checked map[tracee.Inode]bool // files of code
}

// Inspect returns the reason, with its remedy, if the target cannot be recorded. It only reads /proc.
func (target *Target) Inspect() error {
	if err := checkProcess(target.Pid); err != nil {
		return err
	}
	if !tracee.CanDispatch() {
		return errors.New("reprise could not detach again here, which needs Linux " + tracee.OldestDispatch +
			` and leave to use ptrace; upgrade, or start the program with "reprise record"`)
	}
	target.Members, target.Argv = nil, Arguments(target.Pid)
	target.Dir, _ = tracee.Readlink(target.Pid.Path("cwd"))
	places := []linux.Addr{agent.UsualBase, agent.LowBase}
	for level := []tracee.Tid{target.Pid}; len(level) > 0; level = target.below(level) {
		for _, pid := range level {
			maps, err := target.inspect(pid)
			if err = target.about(pid, err); err != nil {
				return err
			}
			places = slices.DeleteFunc(places, func(base linux.Addr) bool {
				return slices.ContainsFunc(maps, func(m tracee.Mapping) bool { return m.Overlaps(linux.Span(base, agent.Region.Len())) })
			})
			target.Members = append(target.Members, pid)
		}
	}
	if err := target.checkOthers(); err != nil {
		return err
	}
	if len(places) == 0 {
		return errors.New(`it has memory at both places where reprise can put its own code; start it with "reprise record"`)
	}
	target.Base = places[0]
	return nil
}

// below lists the children of these members that are members too. reprise may be one of those children.
func (target *Target) below(parents []tracee.Tid) []tracee.Tid {
	if !target.Tree {
		return nil
	}
	return slices.DeleteFunc(tracee.Children(parents...), func(pid tracee.Tid) bool { return int(pid) == os.Getpid() })
}

// about says which member an error is about. A descendant that has ended is no loss.
func (target *Target) about(pid tracee.Tid, err error) error {
	switch {
	case tracee.Gone(err) && pid == target.Pid:
		return errors.New("it has just ended")
	case err == nil || tracee.Gone(err):
		return nil
	case pid != target.Pid:
		return fmt.Errorf("its descendant %d (%s) stands in the way: %w, or leave out --tree", pid, OneLine(Arguments(pid)), err)
	}
	return err
}

// Arguments reads a process's command line, which it may have overwritten.
func Arguments(pid tracee.Tid) []string {
	text, _ := pid.Read("cmdline")
	if len(text) == 0 {
		text, _ = pid.Read("comm")
	}
	return strings.Split(strings.TrimRight(string(text), "\x00 \n"), "\x00")
}

// OneLine is a command line for a message. An argument may be a whole script.
func OneLine(argv []string) string { return strings.Join(strings.Fields(strings.Join(argv, " ")), " ") }

func (target *Target) inspect(pid tracee.Tid) ([]tracee.Mapping, error) {
	if err := pid.Check(checkProcess(pid)); err != nil {
		return nil, err
	}
	maps, err := pid.Smaps()
	if err != nil {
		return nil, err
	}
	if err := checkMappings(maps); err != nil {
		return nil, err
	}
	if err := checkDescriptors(pid); err != nil {
		return nil, err
	}
	return maps, target.checkCode(pid, maps)
}

func checkProcess(pid tracee.Tid) error {
	status, err := pid.Read("status")
	number := func(name string) int {
		first, _, _ := strings.Cut(tracee.Field(status, name), "\t")
		n, _ := strconv.Atoi(first)
		return n
	}
	switch state := tracee.Field(status, "State"); {
	case err != nil:
		return errors.New("there is no such process; check the id with ps")
	case number("Tgid") != int(pid):
		return fmt.Errorf("that is a thread; name its process, %d", number("Tgid"))
	case int(pid) == os.Getpid():
		return errors.New("that is reprise itself; check the id with ps")
	case state[0] == 'Z' && number("Threads") > 1:
		return errors.New(`its first thread has ended; start it with "reprise record"`)
	case state[0] == 'Z':
		return errors.New("it has ended already; check the id with ps")
	case tracee.Field(status, "VmSize") == "":
		return errors.New("it is part of the kernel; check the id with ps")
	case number("TracerPid") != 0:
		return errTraced(pid, tracee.Tid(number("TracerPid")))
	case state[0] == 'T':
		return fmt.Errorf(`it is stopped; continue it first, with "kill -CONT %d"`, pid)
	}
	mem, err := tracee.OpenMemory(pid)
	if errors.Is(err, fs.ErrPermission) {
		return errForbidden(number("Uid"))
	} else if err != nil {
		return err
	}
	mem.Close()
	_, err = hasForeignFilters(status)
	return err
}

func errTraced(pid, tracer tracee.Tid) error {
	status, _ := tracer.Read("status")
	name := tracee.Field(status, "Name")
	if name == "reprise" {
		return fmt.Errorf(`it is being recorded already; "reprise save %d" keeps the trace so far, and "reprise detach %d" ends it`, pid, pid)
	}
	return fmt.Errorf("it is already traced by process %s (%s); detach that first", tracee.Field(status, "Tgid"), name)
}

func errForbidden(owner int) error {
	switch scope := tracee.YamaScope(); {
	case scope == "3":
		return errors.New("kernel.yama.ptrace_scope=3 forbids all tracing, until the machine is restarted with a lower value")
	case os.Geteuid() == 0 && (scope == "1" || scope == "2"):
		return fmt.Errorf("Yama forbids that without CAP_SYS_PTRACE, with kernel.yama.ptrace_scope=%s; in a container, use --cap-add=SYS_PTRACE", scope) //nolint:staticcheck // a name
	case os.Geteuid() == 0:
		return errors.New("that is not permitted; in a container, use --cap-add=SYS_PTRACE")
	case owner != os.Getuid():
		return fmt.Errorf("it belongs to user %d; run reprise as that user, or as root", owner)
	case scope == "1" || scope == "2":
		return fmt.Errorf("Yama forbids that, with kernel.yama.ptrace_scope=%s; run reprise as root, or set that to 0", scope) //nolint:staticcheck // a name
	}
	return errors.New("it has changed its ids or made itself undumpable; run reprise as root")
}

const restart = `; start it with "reprise record"`

func checkMappings(maps []tracee.Mapping) error {
	if vdso := tracee.VDSO(maps); vdso.Len() == 0 {
		return errors.New("it has no vDSO" + restart)
	} else if vdso.Start < linux.End32 {
		return errors.New("it is a 32-bit program" + restart)
	}
	for _, m := range maps {
		switch {
		case strings.Contains(m.Name, "[io_uring]"):
			return errRing
		case strings.HasPrefix(m.Name, "/[aio]"):
			return errors.New("it already uses AIO, whose requests write to its memory at any time" + restart)
		case strings.HasPrefix(m.Name, "/secretmem"):
			return errors.New("it has secret memory, which no other process can read" + restart)
		case m.Has("ss"):
			return errors.New("it has a shadow stack" + restart)
		case strings.HasPrefix(m.Name, "[v"):
		case m.Has("io") || m.Has("pf") || m.Has("mm") || strings.HasPrefix(m.Name, "anon_inode:") || strings.HasPrefix(m.Name, "socket:"):
			return fmt.Errorf("it has mapped %s, which the kernel or a device writes to at any time"+restart, m.Name)
		}
	}
	return nil
}

var errRing = errors.New("it already has an io_uring, whose requests write to its memory at any time" + restart)

func checkDescriptors(pid tracee.Tid) error {
	fds, err := pid.List("fd")
	for _, fd := range fds {
		switch name, _ := tracee.Readlink(pid.FdPath(int32(fd))); name {
		case "anon_inode:[io_uring]":
			return errRing
		case "anon_inode:[userfaultfd]":
			return errors.New("it handles its own page faults, with userfaultfd" + restart)
		}
	}
	return err
}

// checkCode looks for restartable sequences. glibc only registers for them, and does without once that is undone.
func (target *Target) checkCode(pid tracee.Tid, maps []tracee.Mapping) error {
	if target.checked == nil {
		target.checked = map[tracee.Inode]bool{}
	}
	exe, _ := tracee.Readlink(pid.Path("exe"))
	for _, m := range maps {
		if m.Prot&unix.PROT_EXEC == 0 || m.Inode.Ino == 0 || target.checked[m.Inode] {
			continue
		}
		target.checked[m.Inode] = true
		switch path, _ := pid.FindMapped(m); {
		case inspectFile(path, hasSequences):
			return fmt.Errorf("%s uses restartable sequences, which a recording cannot keep"+restart, m.Name)
		case m.Name == exe && UsesVsyscall(path):
			return errors.New("it calls the vsyscall page, which only a seccomp filter can stop" + restart)
		}
	}
	return nil
}

func hasSequences(f *elf.File) bool { return f.Section("__rseq_cs") != nil }

// UsesVsyscall reports whether a program cannot be recorded by dispatch, for that reason.
func UsesVsyscall(exe string) bool { return inspectFile(exe, patch.CallsVsyscall) }

// UsesLibuv reports whether a process has that library, on its own or within another file, as Node has.
func UsesLibuv(pid tracee.Tid) bool {
	maps, _ := pid.Mappings() // a death shows up as a stop
	return slices.ContainsFunc(maps, func(m tracee.Mapping) bool {
		if m.Prot&unix.PROT_EXEC == 0 || m.Inode.Ino == 0 {
			return false
		}
		path, _ := pid.FindMapped(m)
		return inspectFile(path, func(f *elf.File) bool {
			symbols, _ := f.DynamicSymbols() // it may have none
			return slices.ContainsFunc(symbols, func(s elf.Symbol) bool { return s.Name == "uv_loop_init" })
		})
	})
}

func inspectFile(path string, has func(*elf.File) bool) bool {
	file, err := tracee.Open(path)
	if err != nil {
		return false
	}
	defer file.Close() //nolint:errcheck // read-only
	f, err := elf.NewFile(file)
	return err == nil && has(f)
}
