package rescue

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/record/ledger"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// The rescuer is a process that waits for the end of its input, which comes when the recorder asks for a release or dies.
// It has a session and a name of its own, so that what kills the recorder, such as "pkill reprise", spares it.

// Command is the hidden command that calls Serve, and the rescuer's name.
const Command = "rescuer"

// Rescuer is the recorder's handle on that process.
type Rescuer struct {
	Ledger *ledger.Ledger
	Pid    tracee.Tid
	// Lost is closed when it has ended.
	Lost <-chan struct{}

	orders  io.WriteCloser
	replies *os.File
}

type reply struct {
	Released []tracee.Tid
	Error    string
}

// Start makes a ledger, and starts a rescuer for it. The caller must not be on a tracer's thread, which would take that for a tracee.
func Start() (*Rescuer, error) {
	l, err := ledger.Create()
	if err != nil {
		return nil, err
	}
	replies, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirs.Close() //nolint:errcheck // nothing was written
	cmd := &exec.Cmd{Path: "/proc/self/exe", Args: []string{Command, Command}, Dir: "/", Stdout: theirs, Stderr: os.Stderr,
		ExtraFiles: []*os.File{l.File}, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	orders, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot start the process that lets the program outlive reprise: %w", err)
	}
	lost := make(chan struct{})
	go func() {
		_, _ = cmd.Process.Wait() // how it ended says nothing more
		close(lost)
	}()
	return &Rescuer{Ledger: l, Pid: tracee.Tid(cmd.Process.Pid), Lost: lost, orders: orders, replies: replies}, nil
}

// Release has the ledger's processes let go, once their tracer has ended, and returns their ids.
func (r *Rescuer) Release() (released []tracee.Tid, err error) {
	_, lost := r.orders.Write([]byte{0})
	_ = r.orders.Close()
	var answer reply
	if lost != nil {
		Release(r.Ledger, func(pids []tracee.Tid, failure error) { released, err = pids, failure })
		return released, err
	}
	if err := json.NewDecoder(r.replies).Decode(&answer); err != nil {
		return nil, errors.New("the rescuer died while it was restoring the program")
	}
	if answer.Error != "" {
		err = errors.New(answer.Error)
	}
	return answer.Released, err
}

// Serve is the rescuer. If the recorder has died, it tells notify what became of the processes.
func Serve(notify func(format string, args ...any)) error {
	const ledgerFd = 3
	signal.Ignore(unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGPIPE)
	_ = os.WriteFile("/proc/self/comm", []byte(Command), 0) // only for ps
	if seals, err := unix.FcntlInt(ledgerFd, unix.F_GET_SEALS, 0); err != nil || seals != unix.F_SEAL_SEAL {
		return errors.New("this command is only for reprise's own use")
	}
	orders, _ := io.ReadAll(os.Stdin)
	l, err := ledger.Open(os.NewFile(ledgerFd, "ledger"))
	if err != nil {
		return err
	}
	Release(l, func(released []tracee.Tid, err error) {
		answer := reply{Released: released}
		if err != nil {
			answer.Error = err.Error()
		}
		if len(orders) == 0 && len(released) > 0 {
			// Ids wrap round, so the lowest need not be the service's own.
			top := slices.IndexFunc(released, func(pid tracee.Tid) bool {
				parent := pid.Parent() // once, since a child may end at any time
				return parent != 0 && !slices.Contains(released, parent)
			})
			notify("the recorder has died; process %d runs on unrecorded", released[max(top, 0)])
		}
		if len(orders) == 0 && err != nil {
			notify("the recorder has died: %v", err)
		}
		_ = json.NewEncoder(os.Stdout).Encode(answer) // the recorder may have died since
		_ = os.Stderr.Close()                         // its reader need not wait for a transfer
	})
	return nil
}
