package gdb

import (
	"bufio"
	"errors"
	"io"
	"sync"
)

// link is the connection to one debugger. A goroutine reads it, so that Ctrl-C
// and a hang-up are seen while the timeline runs.
type link struct {
	conn    io.ReadWriter
	packets chan received
	done    chan struct{}
	noAck   bool

	mu          sync.Mutex
	halt        func() // set while the timeline runs
	interrupted bool
	hungUp      bool
}

type received struct {
	body string
	err  error
}

func newLink(conn io.ReadWriter) *link {
	// The slack lets the reader go on to a hang-up past packets sent out of turn.
	l := &link{conn: conn, packets: make(chan received, 64), done: make(chan struct{})}
	go l.read()
	return l
}

func (l *link) read() {
	defer close(l.packets)
	r := bufio.NewReader(l.conn)
	for {
		body, err := readPacket(r, func() { l.raise(&l.interrupted) })
		if err != nil && !errors.Is(err, errChecksum) && !errors.Is(err, errTooLong) {
			l.raise(&l.hungUp)
			return
		}
		select {
		case l.packets <- received{body, err}:
		case <-l.done:
			return
		}
	}
}

func (l *link) raise(flag *bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if *flag = true; l.halt != nil {
		l.halt()
	}
}

// watch has Ctrl-C call halt, if that is not nil, and reports whether a Ctrl-C is pending.
func (l *link) watch(halt func()) (interrupted bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.halt = halt
	return l.interrupted || l.hungUp
}

func (l *link) acknowledge() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.interrupted = false
}

// next returns the next sound packet, or false once the debugger has gone.
func (l *link) next() (string, bool) {
	for p := range l.packets {
		if errors.Is(p.err, errChecksum) && !l.noAck {
			l.write("-")
			continue
		}
		if !l.noAck {
			l.write("+")
		}
		if p.err == nil {
			return p.body, true
		}
		l.send(replyMalformed)
	}
	return "", false
}

// write leaves a broken connection for the reader to find.
func (l *link) write(text string) { _, _ = io.WriteString(l.conn, text) }

func (l *link) send(body string) { l.write(frame(body)) }

// print shows text on the debugger's console. It is allowed while a resume or a monitor command awaits its reply.
func (l *link) print(text string) { l.send("O" + toHex(text)) }
