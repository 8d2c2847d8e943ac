package debugger_test

import (
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

func (b box) build32(name string, flags ...string) {
	testkit.Needs32(b.t)
	b.build(name, append(flags, "-m32")...)
}

func Test32BitProgram(t *testing.T) {
	b := newBox(t)
	b.build32("calls")
	b.record("./calls")
	b.gdb("", `
		(gdb) break add if n == 3
		(gdb) continue
		add (n=3)
		(gdb) backtrace
		add (n=3)
		main ()
		(gdb) info registers eip esp
		eip ...<add+
		esp
		(gdb) print half(3) + length("four")
		= 5.5
		(gdb) print greet()
		hello from a call
		(gdb) delete
		(gdb) catch syscall 3
		(gdb) continue
		call to syscall
		(gdb) print/d {$orig_eax, $eax, $edx}
		{3, -38, 3}
		(gdb) continue
		returned from syscall
		(gdb) print input
		"abc
		(gdb) delete
		(gdb) break on_signal
		(gdb) continue
		SIGUSR1
		(gdb) print $_siginfo.si_code
		= -6
		(gdb) continue
		on_signal (sig=10)
		(gdb) backtrace
		<signal handler called>
		main ()
		(gdb) delete
		(gdb) handle SIGUSR1 nostop noprint
		(gdb) watch total
		(gdb) reverse-continue
		Old value = 6
		New value = 3
		(gdb) delete
		(gdb) reverse-finish
		add(3)
		(gdb) reverse-step
		(gdb) reverse-step
		(gdb) reverse-step
		return total;
		(gdb) print n
		= 2
		(gdb) reverse-stepi
		(gdb) continue
		total is 6`)
}

func Test32BitThreads(t *testing.T) {
	b := newBox(t)
	testkit.Needs32(t)
	b.buildLibrary("-m32")
	b.build32("threads", "-L.", "-llocal", "-Wl,-rpath,"+b.Dir)
	b.record("./threads")
	b.gdb("", `
		(gdb) break mark
		(gdb) continue
		(gdb) set $first = id
		(gdb) print own == id && library_local == 10 * id
		= 1
		(gdb) thread apply 1 print own
		= -1
		(gdb) print $_inferior_thread_count
		= 3
		(gdb) continue
		(gdb) print own == id && id != $first
		= 1
		(gdb) reverse-continue
		(gdb) print id == $first
		= 1`)
}

// GDB takes each program's registers anew.
func TestExecChangesTheWidth(t *testing.T) {
	b := newBox(t)
	b.build32("calls")
	b.Write("wrapper", "#!/bin/sh\nexec ./calls\n")
	b.record("./wrapper")
	b.gdb("-p wrapper", `
		(gdb) checkpoint
		(gdb) set breakpoint pending on
		(gdb) break add
		(gdb) continue
		add (n=1)
		(gdb) print sizeof $sp
		= 4
		(gdb) restart 1
		(gdb) print sizeof $sp
		= 8
		(gdb) continue
		add (n=1)`)
}
