package stdio

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// mostSent bounds what one call that sends a file to stdout may add to an event.
const mostSent = 256 << 20

// source returns the descriptor that sendfile or splice reads, and where its offset is kept.
func source(c *proc.Call) (fd int32, offset linux.Addr) {
	if c.Nr == unix.SYS_SENDFILE {
		return int32(c.Args[1]), linux.Addr(c.Args[2])
	}
	return int32(c.Args[0]), linux.Addr(c.Args[1])
}

// sendsFile reports whether the call sends bytes that can be read again afterwards.
func sendsFile(t *proc.Task, c *proc.Call) bool {
	var st unix.Stat_t
	fd, _ := source(c)
	count := map[uint32]uint64{unix.SYS_SENDFILE: c.Args[3], unix.SYS_SPLICE: c.Args[4]}[c.Nr]
	return count > 0 && t.Tid.StatFd(fd, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFREG &&
		st.Size > 0 && min(count, uint64(st.Size)) <= mostSent
}

// captureSent adds to e the output that never passed through the process.
func captureSent(t *proc.Task, c *proc.Call, e *trace.Event, stream int32) error {
	fd, offset := source(c)
	var given [8]byte
	err := t.Space.Mem.Read(offset, given[:c.Row.Out[0].Size])
	end := binary.LittleEndian.Uint64(given[:])
	if err != nil {
		end, _ = t.Tid.FdInfo(fd)
	}
	file, err := tracee.Open(t.Tid.FdPath(fd))
	if err != nil {
		return nil //nolint:nilerr // only the echo is lost
	}
	data := make([]byte, c.Result)
	n, _ := file.ReadAt(data, int64(end)-c.Result)
	e.Ops = append(e.Ops, trace.Op{Kind: trace.OpOutput, Prot: uint32(stream), Data: data[:n]})
	return file.Close()
}
