// Package gdb serves a session over GDB's remote protocol, to GDB, LLDB and
// Delve. Nothing that a debugger sends can change the replay: writes go to a
// diversion, and the only files served are the trace's.
package gdb

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/diag"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

// Server holds the state that lasts from one debugger's connection to the next.
type Server struct {
	// Root replays the process that each debugger starts with.
	Root  *session.Session
	Files *Files
	// Settled, if set, is called after each move.
	Settled func()

	checkpoints    []checkpoint
	lastCheckpoint int
}

// client is a kind of debugger, told apart by its first packets.
type client uint8

const (
	clientGDB client = iota
	clientLLDB
	clientDelve
)

// connection is the state of one debugger's conversation with the server.
type connection struct {
	*Server
	*transport
	// inferior is the one in hand, on whose session's thread packets are answered.
	*inferior
	inferiors
	first *inferior // has Root

	client      client
	offered     map[string]bool // the features in the client's qSupported
	described   [2][]register   // for each architecture
	readsXML    bool            // GDB can be built without.
	listThreads bool
	ended       bool
	// lastReply is the latest stop reply, and stoppedThread the thread that it names.
	lastReply     string
	stoppedThread trace.Tid
	siginfo       tracee.Siginfo

	// current is the thread that queries are about; resumed is the one that Hc named, or 0.
	current, resumed trace.Tid
	// GDB's reverse step names no thread. A hook in init.gdb may have just named one,
	// which is pinned. Otherwise the step is of focus, the last thread that either side named.
	pinned, focus trace.Tid
	pass          tracee.Sigset
	lines         lineSteps
	// jump, if set, is where the next resume goes. With stopOnArrival, the next resume reports a stop and does not move.
	jump          *position
	stopOnArrival bool

	openFiles
}

// converse talks to one debugger until it detaches or hangs up.
func (srv *Server) converse(ctx context.Context, conn io.ReadWriter) error {
	root := srv.Root
	first := newInferior(root.Process(), root, imageOf(root.Trace, root.Space().ID))
	c := &connection{Server: srv, transport: newTransport(conn), inferior: first, first: first, offered: map[string]bool{}}
	for arch := range c.described {
		c.described[arch] = describeRegisters(linux.Arch(arch), root.Trace.Header.CPU.XCR0, cpu.Parts())
	}
	c.add(first)
	c.general, c.current = first, c.threadOr(root.Stop.Tid).Tid
	defer c.hangUp()
	packet, more := c.next()
	for more {
		if err := c.enter(cmp.Or(c.route(packet), c.inferior)); err != nil {
			return err
		}
		err := c.Do(ctx, func() error {
			for more && cmp.Or(c.route(packet), c.inferior) == c.inferior {
				c.answer(packet)
				more = !c.ended
				if more {
					packet, more = c.next()
				}
			}
			return nil
		})
		more = more && err == nil // It fails only when ctx ends.
	}
	return nil
}

// arch is that of the program which the debugger has symbols for.
func (c *connection) arch() linux.Arch {
	return cmp.Or(c.Root.Trace.Space(c.symbolsFor), c.Space().Space).Arch
}

func (c *connection) registers() []register { return c.described[c.arch()] }

func (c *connection) answer(packet string) {
	reply := c.handle(packet)
	if diag.Packets {
		diag.Printf("%.200q: %.200q", packet, reply)
	}
	c.send(reply)
}

type handler func(*connection, *fields) string

func always(reply string) handler { return func(*connection, *fields) string { return reply } }

// handlers is keyed by a packet's first letter, or its first word if that letter is q, Q or v.
var handlers = map[string]handler{
	"!": always(replyOK), "?": (*connection).whyStopped, "D": (*connection).detach, "k": (*connection).kill,
	"qSupported": (*connection).supported, "QStartNoAckMode": (*connection).stopAcks, "QThreadSuffixSupported": (*connection).threadSuffix,
	"qAttached": always("1"), "qSymbol": always(replyOK), "vKill": (*connection).killProcess,

	"H": (*connection).selectThread, "T": (*connection).threadAlive, "qC": (*connection).currentThread,
	"qfThreadInfo": (*connection).threadList, "qsThreadInfo": always("l"), "qThreadExtraInfo": (*connection).threadExtra,
	"qThreadStopInfo": (*connection).threadStop, "qGetTLSAddr": (*connection).tlsAddress,

	"g": (*connection).readRegisters, "G": (*connection).writeRegisters, "p": (*connection).readRegister, "P": (*connection).writeRegister,
	"m": (*connection).readMemory, "M": (*connection).writeHex, "X": (*connection).writeBinary,
	"qXfer": (*connection).transfer, "vFile": (*connection).fileOperation,

	"Z": (*connection).insertPoint, "z": (*connection).removePoint, "QPassSignals": (*connection).passSignals,
	"QCatchSyscalls": (*connection).catchCalls,
	"c":              (*connection).continueAll, "C": (*connection).continueAll, "s": (*connection).stepOne, "S": (*connection).stepOne,
	"b": (*connection).reverse, "vCont": (*connection).resumeThreads, "vRun": (*connection).restart,
	"qRcmd": (*connection).monitor, "qRRCmd": (*connection).rrCommand,

	"QListThreadsInStopReply": forLLDB((*connection).listThreadsInStops), "qProcessInfo": forLLDB((*connection).processInfo),
	"qShlibInfoAddr":    forLLDB((*connection).loaderInfo),
	"qMemoryRegionInfo": forLLDB((*connection).regionInfo), "_": forLLDB((*connection).allocation),
	"QSaveRegisterState": forLLDB((*connection).saveRegisters), "QRestoreRegisterState": forLLDB((*connection).restoreRegisters),
}

func (c *connection) handle(packet string) string {
	name, rest := splitPacket(packet)
	if h := handlers[name]; h != nil {
		return h(c, &fields{rest: rest})
	}
	return replyUnknown
}

func splitPacket(packet string) (name, rest string) {
	const unseparated = "qThreadStopInfo"
	switch end := strings.IndexAny(packet, ":;,?"); {
	case packet == "":
		return "", ""
	case !strings.Contains("qQv", packet[:1]):
		return packet[:1], packet[1:]
	case strings.HasPrefix(packet, unseparated):
		return unseparated, packet[len(unseparated):]
	case end < 0:
		return packet, ""
	case packet[end] == '?':
		return packet[:end], packet[end:]
	default:
		return packet[:end], packet[end+1:]
	}
}

func (c *connection) supported(f *fields) string {
	for f.rest != "" {
		feature := f.text(";")
		c.offered[feature] = true
		c.readsXML = c.readsXML || strings.HasPrefix(feature, "xmlRegisters=")
		if strings.HasPrefix(feature, "xmlRegisters=i386,arm") {
			c.client = clientLLDB
		}
	}
	reply := "PacketSize=20000;QStartNoAckMode+;multiprocess+;swbreak+;hwbreak+;ConditionalBreakpoints+;vContSupported+;" +
		"QPassSignals+;ReverseContinue+;ReverseStep+;qXfer:features:read+;qXfer:auxv:read+;qXfer:exec-file:read+;" +
		"qXfer:libraries-svr4:read+;qXfer:siginfo:read+;qXfer:siginfo:write+"
	switch c.client {
	case clientLLDB:
		return reply + ";native-signals+"
	case clientDelve:
		return reply
	}
	reply += ";exec-events+;fork-events+;vfork-events+;QCatchSyscalls+"
	if !c.readsXML { // It cannot read the description, and assumes a processor with SSE.
		for arch, all := range c.described {
			c.described[arch] = slices.DeleteFunc(all, func(r register) bool { return strings.HasPrefix(r.feature, "avx") })
		}
		return reply
	}
	return reply + ";qXfer:threads:read+"
}

func (c *connection) stopAcks(*fields) string {
	c.noAck = true
	return replyOK
}

// threadSuffix declines the feature. Only Delve asks before qSupported.
func (c *connection) threadSuffix(*fields) string {
	if len(c.offered) == 0 {
		// Delve only resumes after a signal, and Go's scheduler sends many.
		c.client, c.pass = clientDelve, ^tracee.Signals(sigTrap)
	}
	return replyUnknown
}

func (c *connection) kill(*fields) string {
	c.ended = true
	return "X09"
}
