package replay

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
)

// maxSentFiles is how many files one message carries.
const maxSentFiles = 32

// fdSocket hands descriptors to a host's processes, which may not open anything themselves.
// They all have their end of it as descriptor 0, and no other, so what they receive is numbered from 1.
type fdSocket struct{ ours, theirs int }

func newFdSocket() (fdSocket, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	return fdSocket{ends[0], ends[1]}, err
}

func (m fdSocket) close() {
	_ = unix.Close(m.ours)
	_ = unix.Close(m.theirs)
}

// sentFile is a file to be sent.
type sentFile struct {
	path   string
	access int
}

// sendFiles sends the files, and returns the call by which p receives them.
func (p *process) sendFiles(files []sentFile) (receive agent.Call, err error) {
	var fds []int
	for _, file := range files {
		fd, err := unix.Open(file.path, file.access|unix.O_CLOEXEC, 0)
		if err != nil {
			return receive, fmt.Errorf("%s: %w", file.path, err)
		}
		defer unix.Close(fd) //nolint:errcheck // nothing was written
		fds = append(fds, fd)
	}
	rights, header := unix.UnixRights(fds...), make([]byte, unix.SizeofMsghdr)
	le.PutUint64(header[32:], uint64(agent.Strings)+unix.SizeofMsghdr) // msg_control
	le.PutUint64(header[40:], uint64(len(rights)))                     // msg_controllen
	if err := p.mem.Write(agent.Strings, header); err != nil {
		return receive, err
	}
	_, _ = unix.Read(p.fdSocket.theirs, header) // drops a message whose process died before it came
	return agent.Call{Nr: unix.SYS_RECVMSG, Args: linux.Args{0, uint64(agent.Strings)}}, unix.Sendmsg(p.fdSocket.ours, nil, rights, nil, 0)
}
