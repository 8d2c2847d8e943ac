package proc

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
)

// ownPaths maps the paths that would lead us to our own process to their places in a thread's folder in /proc.
var ownPaths = map[string]string{
	"/proc/self/": "", "/proc/thread-self/": "", "/dev/fd/": "fd/", "/dev/stdin": "fd/0", "/dev/stdout": "fd/1", "/dev/stderr": "fd/2",
}

// PathArgument names, for us, the file in a call's argument. One after the first is relative to a descriptor.
func (t *Task) PathArgument(args linux.Args, arg int) string {
	path, _, _ := strings.Cut(string(t.Space.Mem.Peek(linux.Addr(args[arg]), unix.PathMax)), "\x00")
	for prefix, own := range ownPaths {
		if rest, ok := strings.CutPrefix(path, prefix); ok {
			return t.Tid.Path(own) + rest
		}
	}
	switch dir := int32(args[0]); {
	case strings.HasPrefix(path, "/"):
		return t.Tid.Path("root") + path
	case arg > 0 && dir != unix.AT_FDCWD:
		return t.Tid.FdPath(dir) + "/" + path
	}
	return t.Tid.Path("cwd/") + path
}
