package linux

// Flow describes a call that moves data, or waits on a socket. Any wake-up cuts such a
// call short or restarts the socket's timeout, even one that only tracing causes.
type Flow struct {
	Kind  FlowKind
	Sends bool
	Fd    int // the argument that holds the descriptor
	Count int // the one that holds the number of bytes, iovecs or messages, which the one before points to
	Flags int // the one that holds MSG_ flags, or 0
}

// FlowKind says where the data is.
type FlowKind uint8

// The kinds of flow.
const (
	FlowNone    FlowKind = iota // accept and connect, which only wait
	FlowBuffer                  // in one buffer
	FlowIovec                   // in those of a list
	FlowMsghdr                  // in those of the header in argument 1
	FlowMmsghdr                 // in several messages
	FlowKernel                  // behind another descriptor
	FlowRandom                  // in one buffer, and there is no descriptor
)

// takes marks a call that receives through its first argument.
func (c *Call) takes(k FlowKind) *Call { c.Flow = &Flow{Kind: k, Count: 2}; return c }

// gives marks a call that sends through its sink, or else its first argument.
func (c *Call) gives(k FlowKind) *Call {
	c.takes(k).Flow.Sends = true
	if c.Sink != nil {
		c.Flow.Fd = c.Sink.Fd
	}
	return c
}

func (c *Call) count(arg int) *Call { c.Flow.Count = arg; return c }
func (c *Call) flags(arg int) *Call { c.Flow.Flags = arg; return c }

// unlessNoWait takes the Flow from a call whose last argument holds RWF_NOWAIT.
func (c *Call) unlessNoWait() *Call {
	const noWait = 8
	prompt := *c
	prompt.Flow = nil
	return c.muxBits(5, noWait, cases{noWait: &prompt})
}
