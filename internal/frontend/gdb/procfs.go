package gdb

import (
	"fmt"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/pattern"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/steps"
)

// procfs makes up the files in /proc that debuggers read, from what the trace knows.
type procfs struct{ *session.Session }

var procPath = pattern.Lazy(`^/proc/(\d+)(?:/task/\d+)?/(\w+)$`)

// entry returns the last part of a name, if it lies in the process's folder.
func (p procfs) entry(name string) string {
	if m := procPath().FindStringSubmatch(name); m != nil && m[1] == fmt.Sprint(p.Process().Pid) {
		return m[2]
	}
	return ""
}

func (p procfs) file(name string) (text []byte, ok bool) {
	switch p.entry(name) {
	case "cmdline":
		return []byte(strings.Join(p.Space().Argv, "\x00") + "\x00"), true
	case "status":
		threads, process := p.Threads(), p.Process()
		text = fmt.Appendf(nil, "Name:\t%s\nTgid:\t%d\nPid:\t%[2]d\n", nameOf(p.Space(), threads[0]), process.Pid)
		if process.Parent != 0 {
			text = fmt.Appendf(text, "PPid:\t%d\n", process.Parent)
		}
		return fmt.Appendf(text, "Threads:\t%d\n", len(threads)), true
	case "maps":
		for _, m := range p.Mappings() {
			sharing := 'p'
			if m.Shared {
				sharing = 's'
			}
			text = fmt.Appendf(text, "%08x-%08x %s%c %08x 00:00 0 %s\n", uint64(m.Start), uint64(m.End),
				permissions(m.Prot), sharing, m.Offset, strings.ReplaceAll(m.Name, "\n", `\012`))
		}
		return text, true
	}
	return nil, false
}

// link returns "" for what is not known.
func (p procfs) link(name string) string {
	switch p.entry(name) {
	case "exe":
		return p.Space().Exe
	case "cwd":
		return p.folder()
	}
	return ""
}

// folder follows the calls that change the working folder. After one that gives no path, that is not known.
func (p procfs) folder() string {
	if p.Trace.Origin != nil {
		return ""
	}
	folders := map[trace.Tid]string{p.Trace.Processes[0].Pid: p.Trace.Header.Dir}
	for s, err := range steps.All(p.Trace, 0) {
		if err != nil {
			return ""
		}
		if s.Event.Seq > p.Event() {
			break
		}
		for _, op := range s.Event.Ops {
			if op.Kind == trace.OpSpawn {
				folders[op.Pid] = folders[s.Pid]
			}
		}
		switch c := s.Event.Syscall; {
		case !s.Returned() || s.Failed() || c.Nr != unix.SYS_CHDIR && c.Nr != unix.SYS_FCHDIR:
		case len(c.Strings) > 0 && path.IsAbs(c.Strings[0]):
			folders[s.Pid] = path.Clean(c.Strings[0])
		case len(c.Strings) > 0 && folders[s.Pid] != "":
			folders[s.Pid] = path.Join(folders[s.Pid], c.Strings[0])
		default:
			folders[s.Pid] = ""
		}
	}
	return folders[p.Process().Pid]
}

// nameOf returns a thread's name, which the kernel first takes from the path given to exec.
func nameOf(s *replay.Space, t *replay.Thread) string {
	const atExecfn, longestName = 31, 15
	if t.Name != "" {
		return t.Name
	}
	l := loader{Space: s}
	name := path.Base(l.text(l.auxiliary(atExecfn)))
	if name == "." { // The program has overwritten the path.
		name = path.Base(s.Exe)
	}
	return name[:min(len(name), longestName)]
}

func permissions(prot uint32) string {
	text := []byte("rwx")
	for bit := range text {
		if prot>>bit&1 == 0 {
			text[bit] = '-'
		}
	}
	return string(text)
}
