package testkit

import (
	"bytes"
	"fmt"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A Result is what a command printed and how it ended.
type Result struct {
	Stdout, Stderr string
	Status         int            // -1 after death by a signal
	Signal         syscall.Signal // 0 after an exit
}

func (r Result) String() string {
	return fmt.Sprintf("status %d, signal %d\nstdout: %s\nstderr: %s", r.Status, r.Signal, tail(r.Stdout), tail(r.Stderr))
}

func tail(s string) string { return s[max(0, len(s)-4000):] }

// A Process is a command that has been started.
type Process struct {
	*exec.Cmd
	box            *Sandbox
	stdout, stderr output
	deadline       *time.Timer
}

type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(b []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(b)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// Command prepares a command in a process group of its own. The name "reprise" means the one under test.
func (s *Sandbox) Command(name string, args ...string) *exec.Cmd {
	s.t.Helper()
	if name == "reprise" {
		name = Reprise(s.t)
	} else if !strings.Contains(name, "/") {
		name = Need(s.t, name)
	}
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Env = s.Dir, s.Env
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Credential: credential()}
	cmd.WaitDelay = 5 * time.Second // for survivors that hold the output pipes
	return cmd
}

// spawner is a thread that does nothing but start commands. A tracer in a test
// reaps every child of its own thread, and any other thread may become a tracer's.
var spawner = sync.OnceValue(func() chan<- func() {
	jobs := make(chan func())
	go func() {
		runtime.LockOSThread()
		for job := range jobs {
			job()
		}
	}()
	return jobs
})

func spawn(cmd *exec.Cmd) error {
	started := make(chan error)
	spawner() <- func() { started <- cmd.Start() }
	return <-started
}

// Start starts a command from Command, collecting the outputs that it does not redirect.
func (s *Sandbox) Start(cmd *exec.Cmd) *Process {
	s.t.Helper()
	p := &Process{Cmd: cmd, box: s}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	check(s.t, spawn(cmd))
	kill := func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	p.deadline = time.AfterFunc(s.Deadline, kill)
	s.t.Cleanup(func() {
		if p.deadline.Stop() {
			kill()
			_ = cmd.Wait()
		}
	})
	return p
}

// Await waits until the process has printed text on its standard output.
func (p *Process) Await(text string) {
	p.box.t.Helper()
	if !Eventually(p.box.Deadline, func() bool { return strings.Contains(p.stdout.String(), text) }) {
		p.box.t.Fatalf("%v never printed %q\nstdout: %s\nstderr: %s", p.Cmd, text, &p.stdout, &p.stderr)
	}
}

// Wait waits for the end of the process, and fails the test if the deadline brought it.
func (p *Process) Wait() Result {
	t := p.box.t
	t.Helper()
	if err := p.Cmd.Wait(); p.ProcessState == nil {
		t.Fatal(err)
	}
	r := Result{Stdout: p.stdout.String(), Stderr: p.stderr.String(), Status: p.ProcessState.ExitCode()}
	if status := p.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		r.Signal = status.Signal()
	}
	if !p.deadline.Stop() {
		t.Fatalf("%v did not end within %v\n%v", p.Cmd, p.box.Deadline, r)
	}
	return r
}

// Run runs a command to its end.
func (s *Sandbox) Run(name string, args ...string) Result {
	s.t.Helper()
	return s.Start(s.Command(name, args...)).Wait()
}

// Must runs a command that has to succeed.
func (s *Sandbox) Must(name string, args ...string) Result {
	s.t.Helper()
	r := s.Run(name, args...)
	if r.Status != 0 {
		s.t.Fatalf("%s %s: %v", name, strings.Join(args, " "), r)
	}
	return r
}
