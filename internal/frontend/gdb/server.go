// Package gdb serves a session over GDB's remote protocol, to GDB, LLDB and
// Delve. Nothing that a debugger sends can change the replay: writes go to a
// diversion, and the only files served are the trace's.
package gdb

import (
	"io"
	"strings"

	"github.com/reprise-dev/reprise/internal/diag"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

// Server holds the state that lasts from one debugger's connection to the next.
type Server struct {
	*session.Session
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
	client      client
	offered     map[string]bool // the features in the client's qSupported
	registers   []register
	description map[string]string
	listThreads bool
	ended       bool
	exited      bool // The debugger has been told of an exit, and has not restarted the process.
	// lastReply is the latest stop reply, and stoppedThread the thread that it names.
	lastReply     string
	stoppedThread trace.Tid
	siginfo       tracee.Siginfo

	// current is the thread that queries are about; resumed is the one that Hc named, or 0.
	current, resumed trace.Tid
	// GDB's reverse step names no thread. A hook in init.gdb may have just named one,
	// which is pinned. Otherwise the step is of focus, the last thread that either side named.
	pinned, focus trace.Tid
	points        map[breakpointKey][]byte // with each breakpoint's condition
	pass          tracee.Sigset
	// symbolsFor is the address space that the debugger has loaded symbols for.
	symbolsFor trace.SpaceID
	// jump, if set, is where the next resume goes. With stopOnArrival, the next resume reports a stop and does not move.
	jump          *position
	stopOnArrival bool

	calls
	openFiles
}

// converse talks to one debugger until it detaches or hangs up.
func (srv *Server) converse(conn io.ReadWriter) {
	c := &connection{Server: srv, transport: newTransport(conn), offered: map[string]bool{}, points: map[breakpointKey][]byte{},
		registers: describeRegisters(srv.Trace.Header.CPU.XCR0, cpu.Parts()), symbolsFor: srv.Space().ID, calls: calls{saved: map[string][]byte{}}}
	c.description, c.current = targetDescription(c.registers), c.threadOr(srv.Stop.Tid).Tid
	defer close(c.done)
	defer c.closeFiles()
	defer c.endDiversion()
	for !c.ended {
		packet, ok := c.next()
		if !ok {
			return
		}
		reply := c.handle(packet)
		if diag.Packets {
			diag.Printf("%.200q: %.200q", packet, reply)
		}
		c.send(reply)
	}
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
	"c": (*connection).continueAll, "C": (*connection).continueAll, "s": (*connection).stepOne, "S": (*connection).stepOne,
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
	return reply + ";exec-events+"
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

func (c *connection) detach(*fields) string {
	c.ended = true
	return replyOK
}

// killProcess leaves the replay as it is, since a restart may follow.
func (c *connection) killProcess(*fields) string {
	c.exited = true
	return replyOK
}

func (c *connection) kill(*fields) string {
	c.ended = true
	return "X09"
}
