package debugger_test

import (
	"bufio"
	"encoding/binary"
	"encoding/hex"
	"encoding/xml"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

type server struct {
	*testkit.Process
	address, exe string
	stderr       *bufio.Reader
}

var launchLine = regexp.MustCompile(`^  'gdb' '-l' '10000' '-ex' 'set sysroot /' '-ex' 'target extended-remote (127\.0\.0\.1:\d+)' '(.*)' \n$`)

func (b box) serve(flags ...string) server {
	b.t.Helper()
	cmd := b.Command("reprise", append([]string{"replay", "--dbgport=0"}, flags...)...)
	pipe, err := cmd.StderrPipe()
	if err != nil {
		b.t.Fatal(err)
	}
	s := server{Process: b.Start(cmd), stderr: bufio.NewReader(pipe)}
	for {
		line, err := s.stderr.ReadString('\n')
		if err != nil {
			b.t.Fatalf("no launch line: %v", err)
		}
		if m := launchLine.FindStringSubmatch(line); m != nil {
			s.address, s.exe = m[1], m[2]
			return s
		}
	}
}

// wire speaks the protocol itself.
type wire struct {
	net.Conn
	t *testing.T
	r *bufio.Reader
}

// dial connects as the server's user, since a socket belongs to the thread's file system user.
func (b box) dial(s server) wire {
	b.t.Helper()
	var conn net.Conn
	var err error
	asUser(s.SysProcAttr.Credential, func() { conn, err = net.Dial("tcp", s.address) })
	if err != nil {
		b.t.Fatal(err)
	}
	b.t.Cleanup(func() { _ = conn.Close() })
	return wire{conn, b.t, bufio.NewReader(conn)}
}

func asUser(user *syscall.Credential, do func()) {
	if user != nil {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		_ = syscall.Setfsuid(int(user.Uid))
		defer syscall.Setfsuid(os.Geteuid()) //nolint:errcheck // it reports no errors
	}
	do()
}

func (w wire) ask(packet string) string {
	w.t.Helper()
	var sum byte
	for _, c := range []byte(packet) {
		sum += c
	}
	fmt.Fprintf(w, "$%s#%02x", packet, sum)
	return w.reply()
}

func (w wire) reply() string {
	w.t.Helper()
	for {
		_, _ = w.r.ReadString('$')
		body, err := w.r.ReadString('#')
		if err != nil {
			w.t.Fatal(err)
		}
		if body = body[:len(body)-1]; body == "OK" || !strings.HasPrefix(body, "O") {
			return body
		}
	}
}

func (w wire) want(packet, prefix string) string {
	w.t.Helper()
	reply := w.ask(packet)
	if !strings.HasPrefix(reply, prefix) || prefix == "" && reply != "" {
		w.t.Fatalf("%.80q: got %q, want %q", packet, reply, prefix)
	}
	return reply
}

func toHex(text string) string { return hex.EncodeToString([]byte(text)) }

// registerBits reads a description as Delve does.
func (w wire) registerBits(file string) (bits int) {
	var description struct {
		Includes []struct {
			Href string `xml:"href,attr"`
		} `xml:"xi include"`
		Registers []struct {
			Bits int `xml:"bitsize,attr"`
		} `xml:"reg"`
	}
	if err := xml.Unmarshal([]byte(w.want("qXfer:features:read:"+file+":0,ffff", "l")[1:]), &description); err != nil {
		w.t.Fatal(err)
	}
	for _, r := range description.Registers {
		bits += r.Bits
	}
	for _, include := range description.Includes {
		bits += w.registerBits(include.Href)
	}
	return bits
}

func TestDelveDialect(t *testing.T) {
	b := recorded(t, "calls")
	s := b.serve()
	b.Must("cmp", s.exe, "calls")
	w := b.dial(s)
	w.want("QStartNoAckMode", "OK")
	w.want("QThreadSuffixSupported", "")
	w.want("qSupported:multiprocess+;swbreak+;hwbreak+;no-resumed+;xmlRegisters=i386", "PacketSize=")
	w.want("Hgp0.0", "OK")
	for _, probe := range []string{"qRegisterInfo0", "QListThreadsInStopReply", "x0,0", "qProcessInfo", "_M100,rwx"} {
		w.want(probe, "")
	}
	if described, sent := w.registerBits("target.xml"), 4*len(w.ask("g")); described != sent {
		t.Errorf("%d bits of registers are described, and %d sent", described, sent)
	}
	thread := "thread:" + w.want("qfThreadInfo", "mp")[1:] + ";"
	when := w.want("qRRCmd:when:-1", toHex("Completed event: "))
	w.want("qRRCmd:checkpoint:-1:"+toHex("main.go:3"), toHex("Checkpoint 1 at main.go:3\n"))
	w.want("qRRCmd:"+toHex("info checkpoints"), toHex("ID\tWhen\tWhere\n1\t"))
	w.want("vCont;c", "T09"+thread)
	w.want("vCont;c", "T09"+thread)
	w.want("Hcp-1.-1", "OK")
	w.want("bs", "T05"+thread)
	w.want("bc", "T00"+thread)
	w.want("vCont;c", "T09")
	w.want("vRun;;"+toHex("c1"), "T")
	w.want("vCont;c", "T00"+thread)
	w.want("qRRCmd:"+toHex("when"), when)
	w.want("qRRCmd:delete checkpoint:-1:31", toHex("Deleted checkpoint 1.\n"))
	w.want("k", "X")
	if r := s.Wait(); r.Status != 0 {
		t.Error(r)
	}
}

func TestBadPackets(t *testing.T) {
	b := recorded(t, "calls")
	w := b.dial(b.serve())
	w.want("QStartNoAckMode", "OK")
	fmt.Fprint(w, "$g#00")
	expect(t, w.reply(), "E")
	for _, packet := range []string{"m", "mzz,1", "m0,ffffffffffffffff", "M0,2:00", "X0,1:}", "p999", "P0=00", "G00", "Hgzz", "Z9,0,0",
		"Z2,ffffffffffffffff,8", "Z2,1000,ffffff", "Z0,1000,1;X5,22", "vCont;q", "vRun;;7a", "qRcmd,z", "qGetTLSAddr:1,2",
		"qXfer:features:read:../../etc/passwd:0,10", "qXfer:auxv:read::z,1", strings.Repeat("m", 1<<20)} {
		w.want(packet, "E")
	}
	private := b.Write("private", "not recorded")
	w.want("vFile:open:"+toHex(private)+",0,0", "F-1,2")
	w.want("vFile:open:"+toHex(b.Dir+"/calls")+",1,0", "F-1,1e")
	w.want("vFile:pread:7,10,0", "F-1,9")
	w.want("vFile:open:"+toHex(b.Dir+"/calls")+",0,0", "F0")
	w.want("vFile:pread:0,4,0", "F4;\x7fELF")
}

// TestMangledPackets changes sound packets at random. Each must get a reply, and the replay must still reach its end.
func TestMangledPackets(t *testing.T) {
	for _, greeting := range []string{"qSupported:multiprocess+;exec-events+", "qSupported:xmlRegisters=i386,arm"} {
		t.Run(greeting, func(t *testing.T) {
			b := recorded(t, "calls")
			w := b.dial(b.serve("-q"))
			w.ask(greeting)
			stack := regexp.MustCompile(`;07:(\w+)`).FindStringSubmatch(w.ask("?"))[1]
			bytes, _ := hex.DecodeString(stack)
			at := fmt.Sprintf("%x", binary.LittleEndian.Uint64(bytes))
			seeds := strings.Fields(strings.ReplaceAll(`m@,10 M@,1:00 X@,1:a p10 P0=0100000000000000 P22=01000000 g Hgp1.1 Hc-1 T1 Z0,@,1;X3,220127
				z0,@,1 Z2,@,8 z2,@,8 vCont;s bs vRun;;3130 qXfer:siginfo:read::0,80 qXfer:auxv:read::8,10 qXfer:libraries-svr4:read::0,fff
				qGetTLSAddr:1,0,@ vFile:pread:0,1,1 vFile:open:2f,0,0 qRRCmd:when:-1 QPassSignals:e;1e qMemoryRegionInfo:@ _M10,rw _m@
				QSaveRegisterState QRestoreRegisterState:1 qThreadStopInfo1 qThreadExtraInfo,1`, "@", at))
			const letters = "0123456789abcdef,:;.-=}pX\x00\xff"
			random := rand.New(rand.NewPCG(1, 2))
			for range 2000 {
				packet := []byte(seeds[random.IntN(len(seeds))])
				for range random.IntN(3) {
					i := 1 + random.IntN(len(packet))
					run := slices.Repeat([]byte{letters[random.IntN(len(letters))]}, random.IntN(2)*(1+random.IntN(2)*14))
					packet = slices.Replace(packet, i, min(len(packet), i+random.IntN(3)), run...)
				}
				w.ask(string(packet))
			}
			w.want("vRun;", "T")
			w.ask("QPassSignals:")
			w.want("vCont;c", "T")
		})
	}
}

func TestKeepListening(t *testing.T) {
	b := recorded(t, "calls")
	s := b.serve("-k")
	b.Write("init", b.Must("reprise", "gdbinit").Stdout)
	connect := []string{"gdb", "-x", "init", "-ex", "set sysroot /", "-ex", "target extended-remote " + s.address, s.exe}
	b.drive(connect, "(gdb) break add\n(gdb) continue\n(gdb) checkpoint\n(gdb) continue\nadd (n=2)")
	b.drive(connect, "add (n=2)\n(gdb) restart 1\nadd (n=1)")
	if err := s.Cmd.Process.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	s.Wait()
}

func TestOtherUsersAreRefused(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can be two users")
	}
	b := recorded(t, "calls")
	s := b.serve()
	conn, err := net.Dial("tcp", s.address)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close() //nolint:errcheck // unused
	if data, _ := io.ReadAll(conn); len(data) > 0 {
		t.Errorf("another user was sent %q", data)
	}
	line, _ := s.stderr.ReadString('\n')
	expect(t, line, "refused a connection: it belongs to user 0")
	b.dial(s).want("?", "T")
}
