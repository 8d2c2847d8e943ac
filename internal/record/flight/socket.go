package flight

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strconv"
	"sync"

	"github.com/reprise-dev/reprise/internal/tracee"
)

// Another process can ask a flight recorder to save its window, or to detach. For each, the recorder
// listens on a socket in its trace's folder, which only its user can enter. To connect is to ask.

// Request is the name of such a socket.
type Request string

// The requests.
const Saving, Detaching Request = "control", "detach"

// socketIn names the socket by a descriptor of the folder. That is short enough for a socket's
// address, and works from another mount namespace.
func (r Request) socketIn(pid tracee.Tid, fd string) string {
	return pid.Path("fd/" + fd + "/" + string(r))
}

type reply struct{ Dir, Error string }

// Server passes requests on.
type Server struct {
	// Requests gives, for each, the function to call with the result.
	Requests <-chan func(dir string, err error)

	dir      *os.File
	listener net.Listener
	closed   chan struct{}
	serving  sync.WaitGroup
}

// Listen starts a server in a trace's folder.
func Listen(path string, request Request) (*Server, error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("unix", request.socketIn(tracee.Tid(os.Getpid()), strconv.Itoa(int(dir.Fd()))))
	if err != nil {
		_ = dir.Close()
		return nil, err
	}
	requests := make(chan func(string, error), 1)
	s := &Server{Requests: requests, dir: dir, listener: listener, closed: make(chan struct{})}
	s.serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			s.serve(conn, requests)
		}
	})
	return s, nil
}

func (s *Server) serve(conn net.Conn, requests chan<- func(string, error)) {
	defer conn.Close() //nolint:errcheck // the client reports a lost reply
	done := make(chan struct{})
	request := func(dir string, err error) {
		r := reply{Dir: dir}
		if err != nil {
			r.Error = err.Error()
		}
		_ = json.NewEncoder(conn).Encode(r) // the window is saved even if the client has gone
		close(done)
	}
	select {
	case requests <- request:
	case <-s.closed:
	}
	select {
	case <-done:
	case <-s.closed:
	}
}

// Close removes the socket.
func (s *Server) Close() {
	close(s.closed)
	_ = s.listener.Close()
	s.serving.Wait()
	_ = s.dir.Close()
}

// ErrNoRecorder means that no recorder takes the request for a process.
var ErrNoRecorder = errors.New("no recorder listens")

// Refusal is a recorder's reason for failing a request.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// Ask puts a request to the recorder that is, or records, process pid, and returns the folder of the trace that results.
func Ask(pid int, request Request) (string, error) {
	recorder := tracee.Tid(pid)
	status, err := recorder.Read("status")
	if err != nil {
		return "", fmt.Errorf("there is no process %d", pid)
	}
	if tracer, _ := strconv.Atoi(tracee.Field(status, "TracerPid")); tracer != 0 {
		recorder = tracee.Tid(tracer)
	}
	fds, err := os.ReadDir(recorder.Path("fd"))
	if errors.Is(err, fs.ErrPermission) {
		return "", fmt.Errorf("process %d is another user's, or its recorder is; run this as that user, or as root", pid)
	}
	for _, fd := range fds {
		// Some other program's socket may have the same name.
		if _, err := os.Stat(recorder.Path("fd/" + fd.Name() + "/events")); err != nil {
			continue
		}
		conn, err := net.Dial("unix", request.socketIn(recorder, fd.Name()))
		if err != nil {
			continue
		}
		defer conn.Close() //nolint:errcheck // nothing was written
		var r reply
		if err := json.NewDecoder(conn).Decode(&r); err != nil {
			return "", fmt.Errorf(`the recording of process %d ended first; "reprise ls" shows what it kept`, pid)
		}
		if r.Error != "" {
			return "", Refusal(r.Error)
		}
		return r.Dir, nil
	}
	return "", ErrNoRecorder
}
