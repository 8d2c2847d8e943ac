// Package gdb serves a timeline over GDB's remote protocol, to GDB, LLDB and
// Delve. Nothing that a debugger sends can change the replay: writes go to a
// diversion, and the only files served are the trace's. A Server runs on the
// goroutine that opened its timeline.
package gdb

import (
	"io"
	"strings"

	"github.com/reprise-dev/reprise/internal/diag"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

// Server holds what outlasts a connection.
type Server struct {
	Timeline *timeline.Timeline
	Files    *Files
	// Begin is the event that a restart returns to.
	Begin trace.Seq
	// Stop is how the timeline came to be where it is.
	Stop timeline.Stop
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

// session is one connection.
type session struct {
	*Server
	*link
	client      client
	offered     map[string]bool // the features in the client's qSupported
	registers   []register
	description map[string]string
	listThreads bool
	ended       bool
	exited      bool // as far as the debugger knows, until it restarts the process
	// lastReply is the latest stop reply, and stoppedThread the thread that it names.
	lastReply     string
	stoppedThread trace.Tid
	siginfo       tracee.Siginfo

	// current is the thread that queries are about; resumed is the one that Hc named, or 0.
	current, resumed trace.Tid
	// GDB's backward step names no thread. It is pinned, if a hook in init.gdb has
	// just set that, and otherwise focus, the last thread that either side named.
	pinned, focus trace.Tid
	points        map[pointKey][]byte // with each breakpoint's condition
	pass          tracee.Sigset
	// program is the address space that the debugger has symbols for.
	program trace.SpaceID
	// jump, if set, is where the next resume goes. With hold, the next resume stays in place.
	jump *position
	hold bool

	calls
	openFiles
}

// Serve talks to one debugger until it detaches or hangs up.
func (srv *Server) Serve(conn io.ReadWriter) {
	s := &session{Server: srv, link: newLink(conn), offered: map[string]bool{}, points: map[pointKey][]byte{},
		registers: describeRegisters(srv.Files.trace.Header.CPU.XCR0, cpu.Parts()), program: srv.Timeline.Space().ID}
	s.description, s.current = targetDescription(s.registers), s.threadOr(srv.Stop.Tid).Tid
	defer close(s.done)
	defer s.closeFiles()
	defer s.endDiversion()
	for !s.ended {
		packet, ok := s.next()
		if !ok {
			return
		}
		reply := s.handle(packet)
		if diag.Packets {
			diag.Printf("%.200q: %.200q", packet, reply)
		}
		s.send(reply)
	}
}

type handler func(*session, *fields) string

func always(reply string) handler { return func(*session, *fields) string { return reply } }

// handlers is keyed by a packet's first letter, or its first word if that letter is q, Q or v.
var handlers = map[string]handler{
	"!": always(replyOK), "?": (*session).whyStopped, "D": (*session).detach, "k": (*session).kill,
	"qSupported": (*session).supported, "QStartNoAckMode": (*session).stopAcks, "QThreadSuffixSupported": (*session).threadSuffix,
	"qAttached": always("1"), "qSymbol": always(replyOK), "vKill": (*session).forget,

	"H": (*session).selectThread, "T": (*session).threadAlive, "qC": (*session).currentThread,
	"qfThreadInfo": (*session).threadList, "qsThreadInfo": always("l"), "qThreadExtraInfo": (*session).threadExtra,
	"qThreadStopInfo": (*session).threadStop, "qGetTLSAddr": (*session).tlsAddress,

	"g": (*session).readRegisters, "G": (*session).writeRegisters, "p": (*session).readRegister, "P": (*session).writeRegister,
	"m": (*session).readMemory, "M": (*session).writeHex, "X": (*session).writeBinary,
	"qXfer": (*session).transfer, "vFile": (*session).fileOperation,

	"Z": (*session).insertPoint, "z": (*session).removePoint, "QPassSignals": (*session).passSignals,
	"c": (*session).continueAll, "C": (*session).continueAll, "s": (*session).stepOne, "S": (*session).stepOne,
	"b": (*session).reverse, "vCont": (*session).resumeThreads, "vRun": (*session).restart,
	"qRcmd": (*session).monitor, "qRRCmd": (*session).rrCommand,

	"QListThreadsInStopReply": forLLDB((*session).listThreadsInStops), "qProcessInfo": forLLDB((*session).processInfo),
	"qShlibInfoAddr":    forLLDB((*session).loaderInfo),
	"qMemoryRegionInfo": forLLDB((*session).regionInfo), "_": forLLDB((*session).allocation),
	"QSaveRegisterState": forLLDB((*session).saveRegisters), "QRestoreRegisterState": forLLDB((*session).restoreRegisters),
}

func (s *session) handle(packet string) string {
	name, rest := splitPacket(packet)
	if h := handlers[name]; h != nil {
		return h(s, &fields{rest: rest})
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

func (s *session) supported(f *fields) string {
	for f.rest != "" {
		feature := f.text(";")
		if s.offered[feature] = true; strings.HasPrefix(feature, "xmlRegisters=i386,arm") {
			s.client = clientLLDB
		}
	}
	reply := "PacketSize=20000;QStartNoAckMode+;multiprocess+;swbreak+;hwbreak+;ConditionalBreakpoints+;vContSupported+;" +
		"QPassSignals+;ReverseContinue+;ReverseStep+;qXfer:features:read+;qXfer:auxv:read+;qXfer:exec-file:read+;" +
		"qXfer:libraries-svr4:read+;qXfer:siginfo:read+;qXfer:siginfo:write+"
	switch s.client {
	case clientLLDB:
		return reply + ";native-signals+"
	case clientDelve:
		return reply
	}
	return reply + ";exec-events+"
}

func (s *session) stopAcks(*fields) string {
	s.noAck = true
	return replyOK
}

// threadSuffix declines the feature. Only Delve asks before qSupported.
func (s *session) threadSuffix(*fields) string {
	if len(s.offered) == 0 {
		// Delve only resumes after a signal, and Go's scheduler sends many.
		s.client, s.pass = clientDelve, ^tracee.Signals(sigTrap)
	}
	return replyUnknown
}

func (s *session) detach(*fields) string {
	s.ended = true
	return replyOK
}

// forget leaves the replay as it is, since a restart may follow.
func (s *session) forget(*fields) string {
	s.exited = true
	return replyOK
}

func (s *session) kill(*fields) string {
	s.ended = true
	return "X09"
}
