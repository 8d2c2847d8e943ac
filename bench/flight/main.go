// Command flight measures a threaded server under load: natively, recorded, and under the flight recorder.
// Each run ends in a crash, which GDB then follows back to its cause.
package main

import (
	"bufio"
	"bytes"
	_ "embed"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/reprise-dev/reprise/internal/trace/store"
	"github.com/reprise-dev/reprise/internal/tracee"
)

//go:embed testdata/server.c
var source []byte

var (
	reprise = flag.String("reprise", "reprise", "the `program` to measure")
	length  = flag.Duration("for", time.Minute, "how long each run lasts")
	heap    = flag.Int("heap", 64, "the server's heap, in `MB`")
	hot     = flag.Int("hot", 20, "how many `MB` of it change")
	modes   = flag.String("modes", "native,plain,window,tied", "which `runs` to make")
)

const clients = 4

func main() {
	flag.Parse()
	if err := measureAll(); err != nil {
		log.Fatal(err)
	}
}

func measureAll() error {
	dir, err := os.MkdirTemp("", "reprise-flight-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir) //nolint:errcheck // temporary
	server := filepath.Join(dir, "server")
	if err := os.WriteFile(server+".c", source, 0o600); err != nil {
		return err
	}
	if out, err := exec.Command("gcc", "-g", "-O2", "-pthread", "-o", server, server+".c").CombinedOutput(); err != nil {
		return fmt.Errorf("gcc: %w\n%s", err, out)
	}
	fmt.Println("| Run | Requests/s | Worst pause | Disk MB, most in each half | Memory MB, likewise | replay -e |")
	for mode := range strings.SplitSeq(*modes, ",") {
		traceDir := filepath.Join(dir, "trace")
		prefix, ok := map[string][]string{"native": nil, "plain": {*reprise, "record", "-o", traceDir},
			"tied":   {*reprise, "record", "-o", traceDir, "--last", "10s", "--tied"},
			"window": {*reprise, "record", "-o", traceDir, "--last", "10s"}}[mode]
		if !ok {
			return fmt.Errorf("there is no mode %q; use native, plain or window", mode)
		}
		row, err := measure(append(prefix, server, strconv.Itoa(*heap), strconv.Itoa(*hot)), traceDir)
		var opening time.Duration
		if err == nil && prefix != nil {
			opening, err = debug(traceDir)
		}
		if err = errors.Join(err, os.RemoveAll(traceDir)); err != nil {
			return err
		}
		fmt.Printf("| %s | %s | %.1f s |\n", mode, row, opening.Seconds())
	}
	return nil
}

func measure(command []string, traceDir string) (row string, err error) {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stderr = os.Stderr
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return "", err
	}
	defer func() {
		if err != nil {
			_ = cmd.Process.Kill()
		}
		_ = cmd.Wait() // it crashes, as it should
	}()
	port, _ := bufio.NewReader(stdout).ReadString('\n')
	var conns [clients]net.Conn
	for i := range conns {
		conns[i], err = net.Dial("tcp", "127.0.0.1:"+strings.TrimSpace(port))
		if err != nil {
			return "", err
		}
		defer conns[i].Close() //nolint:errcheck // the server is gone
	}
	var loads [clients]load
	var running sync.WaitGroup
	began := time.Now()
	for i := range loads {
		running.Go(func() { loads[i].run(conns[i], began.Add(*length)) })
	}
	var disk, memory [2]int64
	for ; time.Since(began) < *length; time.Sleep(500 * time.Millisecond) {
		half := min(2*time.Since(began) / *length, 1)
		disk[half], memory[half] = max(disk[half], store.Size(traceDir)), max(memory[half], resident(cmd.Process.Pid))
	}
	running.Wait()
	var all load
	for _, l := range loads {
		all = load{all.requests + l.requests, max(all.worst, l.worst), errors.Join(all.err, l.err)}
	}
	err = errors.Join(all.err, request(conns[0], 0))
	new(load).run(conns[1], time.Now().Add(6*time.Second)) // so that a snapshot comes between cause and crash
	_ = request(conns[2], 1)
	return fmt.Sprintf("%.0f | %d ms | %d, %d | %d, %d", float64(all.requests)/length.Seconds(), all.worst.Milliseconds(),
		disk[0]>>20, disk[1]>>20, memory[0]>>20, memory[1]>>20), err
}

// load is one client's requests, each sent when the last has been answered.
type load struct {
	requests int
	worst    time.Duration
	err      error
}

func (l *load) run(conn net.Conn, until time.Time) {
	for sent := time.Now(); l.err == nil && sent.Before(until); l.requests++ {
		l.err = request(conn, rand.Uint64()|2)
		now := time.Now()
		l.worst, sent = max(l.worst, now.Sub(sent)), now
	}
}

func request(conn net.Conn, key uint64) error {
	b := binary.LittleEndian.AppendUint64(nil, key)
	if _, err := conn.Write(b); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, b)
	return err
}

func resident(pid int) (size int64) {
	status, _ := tracee.Tid(pid).Read("status")
	_, _ = fmt.Sscan(tracee.Field(status, "VmRSS"), &size)
	return size << 10
}

// debug times GDB's opening at the crash, and then has it run back to the cause.
func debug(traceDir string) (time.Duration, error) {
	open := []string{"replay", "-e", "-q", traceDir, "--", "-batch", "-ex", "bt"}
	began := time.Now()
	out, err := exec.Command(*reprise, open...).CombinedOutput()
	took := time.Since(began)
	if err == nil {
		out, err = exec.Command(*reprise, append(open, "-ex", "watch -l counter", "-ex", "reverse-continue")...).CombinedOutput()
	}
	if err != nil || !bytes.Contains(out, []byte("the guilty store")) {
		return 0, errors.Join(err, fmt.Errorf("GDB did not reach the cause of the crash:\n%s", out))
	}
	return took, nil
}
