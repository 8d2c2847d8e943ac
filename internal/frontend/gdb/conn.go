package gdb

import (
	"bufio"
	"errors"
	"io"
	"sync"
)

// transport is the connection to one debugger. A goroutine reads it, so that Ctrl-C
// and a hang-up are seen while the timeline runs.
type transport struct {
	conn    io.ReadWriter
	packets chan received
	done    chan struct{}
	noAck   bool

	mu          sync.Mutex
	onInterrupt func() // set while the timeline runs
	interrupted bool
	hungUp      bool
}

type received struct {
	body string
	err  error
}

func newTransport(conn io.ReadWriter) *transport {
	// The buffer lets the reader see a hang-up that follows packets which have not been answered yet.
	l := &transport{conn: conn, packets: make(chan received, 64), done: make(chan struct{})}
	go l.read()
	return l
}

func (l *transport) read() {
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

func (l *transport) raise(flag *bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	*flag = true
	if l.onInterrupt != nil {
		l.onInterrupt()
	}
}

// watch has Ctrl-C call halt, if that is not nil, and reports whether a Ctrl-C is pending.
func (l *transport) watch(onInterrupt func()) (interrupted bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.onInterrupt = onInterrupt
	return l.interrupted || l.hungUp
}

func (l *transport) acknowledge() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.interrupted = false
}

// next returns the next valid packet, or false once the debugger has gone.
func (l *transport) next() (string, bool) {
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
func (l *transport) write(text string) { _, _ = io.WriteString(l.conn, text) }

func (l *transport) send(body string) { l.write(frame(body)) }

// print shows text on the debugger's console. It is allowed while a resume or a monitor command awaits its reply.
func (l *transport) print(text string) { l.send("O" + toHex(text)) }
