// Command questions measures how long questions take: on a long recording, and on ones with many threads or mappings.
package main

import (
	"cmp"
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

//go:embed testdata/work.c
var source []byte

var (
	reprise = flag.String("reprise", "reprise", "the `program` to measure")
	seconds = flag.Int("for", 30, "how many `seconds` the long recording lasts")
	modes   = flag.String("modes", "seconds,threads,mappings", "which `recordings` to make")
)

func main() {
	flag.Parse()
	if err := measureAll(); err != nil {
		log.Fatal(err)
	}
}

func measureAll() error {
	dir, err := os.MkdirTemp("", "reprise-questions-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir) //nolint:errcheck // temporary
	work := filepath.Join(dir, "work")
	if err := cmp.Or(os.WriteFile(work+".c", source, 0o600), os.Setenv("REPRISE_TRACE_DIR", filepath.Join(dir, "traces"))); err != nil {
		return err
	}
	if out, err := exec.Command("gcc", "-g", "-O2", "-pthread", "-o", work, work+".c").CombinedOutput(); err != nil {
		return fmt.Errorf("gcc: %w\n%s", err, out)
	}
	fmt.Println("| Recording | Question | Seconds | Processor seconds |\n|---|---|--:|--:|")
	for mode := range strings.SplitSeq(*modes, ",") {
		n, ok := map[string]int{"seconds": *seconds, "threads": 5000, "mappings": 60000}[mode]
		if !ok {
			return fmt.Errorf("there is no mode %q; use seconds, threads or mappings", mode)
		}
		_ = exec.Command(*reprise, "record", work, mode, strconv.Itoa(n)).Run() // It crashes, as it should.
		m := &meter{recording: fmt.Sprint(n, " ", mode)}
		m.row("`replay -a`", "done", "replay", "-a")
		m.row("first `explain`", "goes back to spoil", "explain")
		if mode == "seconds" {
			m.long()
		} else {
			m.ask("", "gc")
			m.row("first `view`", "work.html", "view", "-o", work+".html")
		}
		if m.err != nil {
			return m.err
		}
	}
	return nil
}

// meter asks about the latest trace, and keeps the first error.
type meter struct {
	recording string
	err       error
}

type result struct {
	out             string
	wall, processor time.Duration
}

func (m *meter) ask(want string, args ...string) result {
	cmd, began := exec.Command(*reprise, args...), time.Now()
	out, err := cmd.Output()
	if err != nil || !strings.Contains(string(out), want) {
		m.err = cmp.Or(m.err, errors.Join(err, fmt.Errorf("%v did not print %q", args, want)))
		return result{}
	}
	return result{string(out), time.Since(began), cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()}
}

func (m *meter) print(question string, r result) {
	fmt.Printf("| %s | %s | %.2f | %.2f |\n", m.recording, question, r.wall.Seconds(), r.processor.Seconds())
}

func (m *meter) row(question, want string, args ...string) result {
	r := m.ask(want, args...)
	m.print(question, r)
	return r
}

func (m *meter) long() {
	const tries = 12
	m.row("repeated `explain`", "goes back to spoil", "explain")
	m.row("first `grep`", "done", "grep", "done")
	m.row("repeated `grep`, with another pattern", "served", "grep", "served 2")
	passes := slices.Collect(strings.Lines(m.row("first `log`", "id=0", "log", "request", "id", "--if", "id % 10007 == 0").out))
	var worst result
	for i := 0; i < tries && m.err == nil; i++ {
		pass := strings.Fields(passes[rand.IntN(len(passes))])
		if r := m.ask(strings.Replace(pass[len(pass)-1], "=", " = ", 1), "print", "-g", pass[0]); r.wall > worst.wall {
			worst = r
		}
	}
	m.print(fmt.Sprintf("`print`, the slowest of %d random positions", tries), worst)
}
