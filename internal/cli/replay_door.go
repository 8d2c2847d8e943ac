package cli

import (
	"errors"
	"fmt"
	"io"
	"net"
	"sync"

	"github.com/reprise-dev/reprise/internal/frontend/gdb"
)

// door lets debuggers in, one at a time, until any goroutine closes it.
type door struct {
	listener net.Listener
	mu       sync.Mutex
	conn     net.Conn
	closed   bool
}

func (d *door) close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed, _ = true, d.listener.Close()
	if d.conn != nil {
		_ = d.conn.Close()
	}
}

func (d *door) serve(stderr io.Writer, server *gdb.Server, keep bool) error {
	for {
		conn, err := gdb.Accept(d.listener, func(err error) { notify(stderr, "%v", err) })
		if errors.Is(err, net.ErrClosed) {
			return nil
		} else if err != nil {
			return fmt.Errorf("cannot wait for a debugger: %w", err)
		}
		d.mu.Lock()
		d.conn = conn
		closed := d.closed
		d.mu.Unlock()
		if !closed {
			server.Serve(conn)
		}
		if !keep || closed { // the caller cleans up first, since Delve kills us once the connection closes
			return nil
		}
		_ = conn.Close()
	}
}
