package tracee

import (
	"errors"
	"io"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
)

// stopped starts a process that stands at its exec, and returns an address in its stack.
func stopped(t *testing.T) (*Thread, *Memory, linux.Addr) {
	t.Helper()
	tr, err := NewTracer()
	must(t, err)
	t.Cleanup(tr.Close)
	thread, err := tr.Start(&Launch{Path: "/proc/self/exe", Argv: []string{"test"}, Filter: TraceAllBut(linux.Range{})})
	must(t, err)
	mem, err := OpenMemory(thread.Tid)
	must(t, err)
	t.Cleanup(mem.Close)
	var regs linux.Regs
	must(t, thread.Regs(&regs))
	return thread, mem, linux.Addr(regs.Rsp)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func TestDeathIsGone(t *testing.T) {
	thread, mem, stack := stopped(t)
	tid := thread.Tid
	expectGone := func(when string, errs map[string]error) {
		for call, err := range errs {
			if !Gone(err) {
				t.Errorf("%s of a thread that is %s: got %v, want ErrGone", call, when, err)
			}
		}
	}
	requests := func() map[string]error {
		return map[string]error{
			"Regs":               thread.Regs(new(linux.Regs)),
			"Continue":           thread.Continue(0),
			"FaultPending":       errorOf(thread.FaultPending()),
			"WithSignalsBlocked": thread.WithSignalsBlocked(func() error { return nil }),
			"Memory.Read":        mem.Read(stack, make([]byte, 8)),
			"Memory.Write":       mem.Write(stack, make([]byte, 2*bulk)),
			"Memory.Copied":      errorOf(mem.Copied(linux.Span(stack.PageDown(), linux.PageSize))),
			"Mappings":           errorOf(tid.Mappings()),
			"StatFd":             tid.StatFd(0, new(unix.Stat_t)),
			"Read":               errorOf(tid.Read("fdinfo/0")),
			"Check":              tid.Check(errorOf(os.Readlink(tid.Path("exe")))),
		}
	}

	must(t, unix.Kill(int(tid), unix.SIGKILL))
	expectGone("killed", map[string]error{"Expect": thread.Expect(CallEntered), "Check": tid.Check(io.EOF)})

	must(t, thread.Expect(Exiting))
	must(t, thread.Continue(0))
	for unix.Waitid(unix.P_PID, int(tid), new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil) == unix.EINTR {
		continue // the tracer's alarm
	}
	expectGone("a zombie", requests())

	must(t, thread.Expect(Exited))
	expectGone("reaped", requests())
	expectGone("reaped", map[string]error{
		"Send":        thread.Send(tid, unix.SIGUSR1, 0),
		"Wait":        errorOf(thread.Wait()),
		"Stat":        errorOf(tid.Stat()),
		"OpenMemory":  errorOf(OpenMemory(tid)),
		"OpenPagemap": errorOf(OpenPagemap(tid)),
	})
	must(t, tid.Check(nil))
}

func TestAKillDoesNotPassForAThreadID(t *testing.T) {
	thread, _, _ := stopped(t)
	if id, err := thread.Message(); err != nil || Tid(id) != thread.Tid {
		t.Fatalf("at the exec: got %d, %v, want %d", id, err, thread.Tid)
	}
	must(t, unix.Kill(int(thread.Tid), unix.SIGKILL))
	for unix.Waitid(unix.P_PID, int(thread.Tid), new(unix.Siginfo), unix.WSTOPPED|unix.WNOWAIT, nil) == unix.EINTR {
		continue // the tracer's alarm
	}
	if id, err := thread.Message(); !Gone(err) {
		t.Errorf("before the exit is seen: got %d, %v, want ErrGone", id, err)
	}
	must(t, thread.Expect(Exiting))
	if status, err := thread.Message(); err != nil || status != uint64(unix.SIGKILL) {
		t.Errorf("at the exit: got %d, %v, want SIGKILL's status", status, err)
	}
}

func TestOtherErrorsAreNotGone(t *testing.T) {
	thread, mem, _ := stopped(t)
	tid := thread.Tid
	for what, c := range map[string]struct{ got, want error }{
		"a missing file":         {tid.Check(errorOf(os.Open(t.TempDir() + "/missing"))), unix.ENOENT},
		"the end of a file":      {tid.Check(io.EOF), io.EOF},
		"another process":        {tid.Check(unix.ESRCH), unix.ESRCH},
		"a closed descriptor":    {tid.StatFd(1<<20, new(unix.Stat_t)), unix.ENOENT},
		"a missing /proc file":   {errorOf(tid.Read("missing")), unix.ENOENT},
		"an unmapped address":    {mem.Read(0, make([]byte, 8)), unix.EIO},
		"an invalid signal":      {thread.Send(tid, 1000, 0), unix.EINVAL},
		"an invalid ptrace call": {thread.Continue(1000), unix.EIO},
	} {
		if Gone(c.got) || !errors.Is(c.got, c.want) {
			t.Errorf("%s: got %v, want %v and not ErrGone", what, c.got, c.want)
		}
	}
}

func TestWithSignalsBlocked(t *testing.T) {
	thread, _, _ := stopped(t)
	before := Signals(unix.SIGUSR1)
	must(t, thread.Block(before))
	for _, want := range []error{nil, io.EOF} {
		err := thread.WithSignalsBlocked(func() error {
			if mask, _ := thread.Blocked(); mask != ^Signals(unix.SIGKILL, unix.SIGSTOP) {
				t.Errorf("the mask is %#x, want all that can be blocked", mask)
			}
			return want
		})
		if mask, _ := thread.Blocked(); mask != before || !errors.Is(err, want) {
			t.Errorf("got mask %#x and error %v, want %#x and %v", mask, err, before, want)
		}
	}
}
