package dap

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/google/go-dap"

	"github.com/reprise-dev/reprise/internal/trace"
)

// request is any request. Its handler reads the arguments, so that a mistake in them can be answered.
type request struct {
	dap.Request
	Arguments json.RawMessage `json:"arguments"`

	ctx    context.Context
	cancel context.CancelFunc
}

// conn is the protocol's framing, numbering and cancellation. Any goroutine may send.
type conn struct {
	mu  sync.Mutex
	out io.Writer
	seq int
	// cancels has the requests that are not answered yet, by their numbers, and the work that shows progress, by its id.
	cancels map[string]context.CancelFunc
	// showsProgress says that the client takes progress events.
	showsProgress bool
	progressed    int
}

func (c *conn) send(message func(seq int) dap.Message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.seq++
	_ = dap.WriteProtocolMessage(c.out, message(c.seq)) // If the client has gone, its input ends too.
}

func (c *conn) event(name string, body any) {
	c.send(func(seq int) dap.Message {
		return &struct {
			dap.Event
			Body any `json:"body,omitempty"`
		}{dap.Event{ProtocolMessage: dap.ProtocolMessage{Seq: seq, Type: "event"}, Event: name}, body}
	})
}

// respond answers a request, with the error if there is one.
func (c *conn) respond(r *request, body any, err error) {
	response := dap.Response{RequestSeq: r.Seq, Command: r.Command, Success: err == nil}
	if errors.Is(err, context.Canceled) {
		response.Message, body = "cancelled", struct{}{}
	} else if errors.Is(err, errMoving) {
		response.Message, body = "notStopped", struct{}{}
	} else if err != nil {
		// Braces in a format would name variables, so the text is one.
		response.Message, body = err.Error(), dap.ErrorResponseBody{Error: &dap.ErrorMessage{
			Id: 1, Format: "{why}", Variables: map[string]string{"why": err.Error()}, ShowUser: r.Command == "launch"}}
	}
	c.send(func(seq int) dap.Message {
		response.ProtocolMessage = dap.ProtocolMessage{Seq: seq, Type: "response"}
		return &struct {
			dap.Response
			Body any `json:"body,omitempty"`
		}{response, body}
	})
	if r.cancel != nil {
		r.cancel()
		c.setCancel(strconv.Itoa(r.Seq), nil)
	}
}

func (c *conn) print(category, text string) {
	c.event("output", dap.OutputEventBody{Category: category, Output: text})
}

// stream is a category of output, as a writer.
type stream struct {
	*conn
	category string
	// held is the start of a character that a write has cut, which JSON could not carry.
	held []byte
}

func (s *stream) Write(data []byte) (int, error) {
	text := slices.Concat(s.held, data)
	whole := len(text)
	for i := max(len(text)-utf8.UTFMax+1, 0); i < whole; i++ {
		if !utf8.FullRune(text[i:]) {
			whole = i
		}
	}
	s.held = text[:whole]
	s.flush()
	s.held = text[whole:]
	return len(data), nil
}

func (s *stream) flush() {
	if len(s.held) > 0 {
		s.print(s.category, string(s.held))
	}
	s.held = nil
}

// console is the program's output during one recording or one move.
type console struct{ stdout, stderr stream }

func (c *conn) newConsole() *console {
	return &console{stream{conn: c, category: "stdout"}, stream{conn: c, category: "stderr"}}
}

func (c *console) echo(_ trace.Seq, _ trace.Tid, fd int, data []byte) (err error) {
	if fd == 2 {
		_, err = c.stderr.Write(data)
	} else {
		_, err = c.stdout.Write(data)
	}
	return err
}

func (c *console) flush() {
	c.stdout.flush()
	c.stderr.flush()
}

func (c *conn) setCancel(id string, cancel context.CancelFunc) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cancels[id] = cancel
	if cancel == nil {
		delete(c.cancels, id)
	}
}

// read passes requests on until the input ends. It carries out cancel itself, and hangs up
// at a disconnect, since the request that these are meant for may be holding up the others.
func (c *conn) read(ctx context.Context, input io.Reader, requests chan<- *request, hangUp func()) {
	defer close(requests)
	defer hangUp()
	for in := bufio.NewReader(input); ; {
		content, err := dap.ReadBaseMessage(in)
		if _, malformed := errors.AsType[*dap.BaseProtocolError](err); malformed || errors.Is(err, strconv.ErrRange) {
			c.respond(&request{}, nil, fmt.Errorf("a message is malformed: %w", err))
			skipToHeader(in)
			continue
		} else if err != nil {
			return
		}
		r := &request{}
		if err := json.Unmarshal(content, r); err != nil {
			c.respond(r, nil, fmt.Errorf("a message is malformed: %w", err))
			continue
		}
		switch {
		case r.Type != "request":
			c.respond(r, nil, fmt.Errorf("a message has the type %q, and only requests are expected", r.Type))
		case r.Command == "cancel":
			c.respond(r, nil, c.cancel(r))
		case r.Command == "disconnect":
			hangUp()
			requests <- r
			return
		default:
			r.ctx, r.cancel = context.WithCancel(ctx)
			c.setCancel(strconv.Itoa(r.Seq), r.cancel)
			requests <- r
		}
	}
}

func skipToHeader(in *bufio.Reader) {
	const header = "Content-Length: "
	for {
		if next, err := in.Peek(len(header)); err != nil || string(next) == header {
			return
		}
		_, _ = in.Discard(1) // Peek has buffered it.
	}
}

func (c *conn) cancel(r *request) error {
	var args dap.CancelArguments
	if err := r.read(&args); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, id := range []string{strconv.Itoa(args.RequestId), args.ProgressId} {
		if cancel := c.cancels[id]; cancel != nil {
			cancel()
		}
	}
	return nil
}

func (r *request) read(args any) error {
	if len(r.Arguments) == 0 {
		return nil
	}
	err := json.Unmarshal(r.Arguments, args)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		return fmt.Errorf("the argument %q of %s cannot be a JSON %s", wrong.Field[strings.LastIndexByte(wrong.Field, '.')+1:], r.Command, wrong.Value)
	} else if err != nil {
		return fmt.Errorf("the arguments of %s are malformed: %w", r.Command, err)
	}
	return nil
}

// progress is work that the client shows once it has taken a while, with a button that cancels it.
type progress struct {
	*conn
	id      string
	timer   *time.Timer
	started chan struct{}
}

func (c *conn) begin(title string, cancel context.CancelFunc) *progress {
	const patience = 300 * time.Millisecond
	c.progressed++
	p := &progress{conn: c, id: fmt.Sprintf("work-%d", c.progressed), started: make(chan struct{})}
	if c.showsProgress {
		c.setCancel(p.id, cancel)
		p.timer = time.AfterFunc(patience, func() {
			c.event("progressStart", dap.ProgressStartEventBody{ProgressId: p.id, Title: title, Cancellable: true})
			close(p.started)
		})
	}
	return p
}

func (p *progress) update(at, of trace.Seq) {
	select {
	case <-p.started:
		p.event("progressUpdate", dap.ProgressUpdateEventBody{ProgressId: p.id, Message: fmt.Sprintf("event %d of %d", at, of), Percentage: int(100 * at / max(of, at, 1))})
	default:
	}
}

func (p *progress) end() {
	p.setCancel(p.id, nil)
	if p.timer != nil && !p.timer.Stop() {
		<-p.started
		p.event("progressEnd", dap.ProgressEndEventBody{ProgressId: p.id})
	}
}
