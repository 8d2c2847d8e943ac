package debugger_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

func TestTutorial(t *testing.T) {
	text, err := os.ReadFile("../../docs/debugging.md")
	if err != nil {
		t.Fatal(err)
	}
	tutorial, _, _ := strings.Cut(string(text), "\n## Commands")
	b, transcript := newBox(t), ""
	for _, block := range regexp.MustCompile("(?s)```(\\w+)\n(.*?)```").FindAllStringSubmatch(tutorial, -1) {
		switch block[1] {
		case "c":
			b.Write("orders.c", block[2])
		case "sh":
			script := strings.Replace(block[2], "reprise replay\n", "", 1)
			b.Run("sh", "-c", `PATH="$0:$PATH"; `+script, filepath.Dir(testkit.Reprise(t)))
		case "gdb":
			transcript += block[2]
		}
	}
	expect(t, b.gdb("", transcript), "SIGSEGV")
}

func TestReverseCommands(t *testing.T) {
	recorded(t, "calls").gdb("", `
		(gdb) break add if n == 3
		(gdb) continue
		add (n=3)
		(gdb) reverse-finish
		add(3);
		(gdb) tbreak 29
		(gdb) reverse-continue
		(gdb) reverse-next
		add(2);
		(gdb) next
		add(3);
		(gdb) reverse-step
		add (n=2)
		(gdb) set $before = $pc
		(gdb) reverse-stepi
		(gdb) print $pc == $before
		= 0
		(gdb) stepi
		(gdb) print $pc == $before
		= 1
		(gdb) condition 1 n == 1
		(gdb) reverse-continue
		add (n=1)
		(gdb) reverse-continue
		history
		ld-linux`)
}

func TestEndsOfHistory(t *testing.T) {
	recorded(t, "calls").gdb("", `
		(gdb) handle SIGUSR1 nostop noprint
		(gdb) continue
		total is 6
		ends here; it exited with 3
		(gdb) break done
		(gdb) reverse-continue
		Breakpoint 1, done
		(gdb) continue
		history
		(gdb) continue
		exited with code 03
		(gdb) run
		Breakpoint 1, done`)
}

func TestPastAFatalSignal(t *testing.T) {
	recorded(t, "vectors").gdb("-e", `
		(gdb) print $_siginfo.si_signo
		= 4
		(gdb) continue
		it died of SIGILL
		(gdb) continue
		Program terminated with signal SIGILL`)
}

func TestGoProgram(t *testing.T) {
	b := newBox(t)
	b.record(testkit.Compile(t, "testdata/sum.go"))
	b.gdb("", `
		(gdb) continue
		SIGSEGV
		(gdb) watch 'main.sum'
		(gdb) reverse-continue
		Old value = 10
		main.add`)
}

func TestSignals(t *testing.T) {
	recorded(t, "calls").gdb("", `
		(gdb) continue
		Program received signal SIGUSR1
		(gdb) print $_siginfo.si_signo
		= 10
		(gdb) stepi
		on_signal
		(gdb) break done
		(gdb) continue
		Breakpoint 1, done
		(gdb) reverse-continue
		Program received signal SIGUSR1
		(gdb) print handled
		= 0`)
}

func TestWatchpoints(t *testing.T) {
	recorded(t, "calls").gdb("", `
		(gdb) break main
		(gdb) continue
		(gdb) rwatch total
		(gdb) continue
		Value = 0
		(gdb) delete
		(gdb) watch input
		(gdb) continue
		New value = "abc
		read
		(gdb) next
		(gdb) reverse-continue
		Old value = "abc
		(gdb) x/i $pc
		syscall
		(gdb) delete
		(gdb) watch -l total
		(gdb) reverse-continue
		Old value = 6
		New value = 3
		(gdb) awatch -l *(char (*)[64])$sp
		(gdb) continue
		Could not insert hardware watchpoint`)
}

func TestCallsChangeNothing(t *testing.T) {
	b := recorded(t, "calls")
	keep := b.Write("keep", "")
	b.gdb("", `
		(gdb) tbreak add
		(gdb) continue
		(gdb) set var $pc = 9
		Could not write register
		(gdb) print add(40)
		= 40
		(gdb) print half(3)
		= 1.5
		(gdb) print length("four")
		= 4
		(gdb) print greet()
		hello from a call
		(gdb) print erase()
		= -1
		(gdb) print crash()
		SIGSEGV
		(gdb) print leave()
		tried to exit
		(gdb) tbreak length
		(gdb) print length("within")
		length (s=..."within")
		(gdb) continue
		(gdb) break add if half(n) > 1
		(gdb) continue
		add (n=3)
		(gdb) print total
		= 3
		(gdb) print $_siginfo.si_signo
		(gdb) continue
		SIGUSR1
		(gdb) continue
		total is 6`)
	if _, err := os.Stat(keep); err != nil {
		t.Error(err)
	}
}

func TestCheckpoints(t *testing.T) {
	recorded(t, "calls").gdb("", `
		(gdb) info checkpoints
		No checkpoints.
		(gdb) break add
		(gdb) continue
		(gdb) checkpoint first
		Checkpoint 1 at first
		(gdb) continue
		(gdb) checkpoint
		(gdb) restart 1
		add (n=1)
		(gdb) restart 2
		add (n=2)
		(gdb) continue
		add (n=3)
		(gdb) delete checkpoint 1
		Deleted checkpoint 1.
		(gdb) info checkpoints
		ID When Where
		2 ... 0x
		(gdb) restart 1
		there is no checkpoint
		(gdb) seek 20
		(gdb) when
		Completed event: 20
		(gdb) restart
		ld-linux
		(gdb) continue
		add (n=1)`)
}

// Stopping for GDB at each of these visits would take far longer than the deadline.
func TestConditionsRunInTheProcess(t *testing.T) {
	recorded(t, "loop", "5000000").gdb("", `
		(gdb) break visit if i == 4999990 && negative < 0
		(gdb) continue
		visit (i=4999990,
		(gdb) condition 1 point.x == -5 && i / 3 < 10
		(gdb) reverse-continue
		visit (i=6,
		(gdb) condition 1 negative % 1000003 == -7 && i > 7 || !i
		(gdb) continue
		visit (i=1000010,
		(gdb) condition 1 ((i << 2 | 1) ^ 8) - 1 == (2000000 * 4 ^ 8) && point.y == (1999999 & 255)
		(gdb) continue
		visit (i=2000000,
		(gdb) condition 1 (i > 3000000 ? (unsigned)negative >> 31 : ~i >= 0)
		(gdb) continue
		visit (i=3000001,
		(gdb) condition 1 i > 4000000 && nowhere->x
		(gdb) continue
		Cannot access memory
		visit (i=4000001,
		(gdb) condition 1 i > 4100000 && 1 / (i - i)
		(gdb) continue
		Division by zero
		(gdb) condition 1 i * 0.5 == 2050005
		(gdb) continue
		visit (i=4100010,`)
}

func TestThreads(t *testing.T) {
	b := newBox(t)
	b.buildLibrary()
	b.build("threads", "-L.", "-llocal", "-Wl,-rpath,"+b.Dir)
	b.record("./threads")
	b.gdb("", `
		(gdb) break mark
		(gdb) continue
		(gdb) set $first = id
		(gdb) print own == id && library_local == 10 * id
		= 1
		(gdb) thread apply 1 print own
		= -1
		(gdb) thread apply 1 print library_local
		= 7
		(gdb) print $_inferior_thread_count
		= 3
		(gdb) continue
		(gdb) print own == id && id != $first
		= 1
		(gdb) reverse-continue
		(gdb) print id == $first
		= 1
		(gdb) delete
		(gdb) thread 1
		(gdb) set $before = $pc
		(gdb) info threads
		(gdb) reverse-stepi
		(gdb) print $_thread == 1 && $pc != $before
		= 1
		(gdb) continue
		it exited with 0`)
}

func TestLibraryAndProgramAfterRebuild(t *testing.T) {
	b := newBox(t)
	b.buildLibrary()
	b.build("plugin")
	b.record("./plugin")
	b.buildLibrary("-Dset_library_local=renamed", "-O2")
	b.Must("rm", "plugin")
	const transcript = `
		(gdb) set breakpoint pending on
		(gdb) break set_library_local
		(gdb) continue
		set_library_local (value=42)
		(gdb) break done
		(gdb) continue
		(gdb) print library_local
		= 42
		(gdb) reverse-continue
		set_library_local (value=42)`
	b.gdb("", transcript)
	// A GDB that is given nothing but the address fetches every file from the server.
	server := b.serve()
	b.drive([]string{"gdb", "-ex", "target remote " + server.address}, transcript)
	server.Wait()
}

func TestLoaderAfterUpgrade(t *testing.T) {
	b := newBox(t)
	b.buildLibrary()
	b.Must("cp", "/lib64/ld-linux-x86-64.so.2", "ld.so")
	b.build("plugin", "-Wl,--dynamic-linker="+b.Dir+"/ld.so")
	b.record("./plugin")
	b.Must("cp", "liblocal.so", "ld.so")
	b.gdb("", `
		(gdb) break set_library_local
		(gdb) continue
		set_library_local (value=42)`)
}

func TestSeparateDebugFile(t *testing.T) {
	b := newBox(t)
	b.build("calls")
	b.Must("objcopy", "--only-keep-debug", "calls", "calls.debug")
	b.Must("objcopy", "--strip-all", "--add-gnu-debuglink=calls.debug", "calls")
	b.record("./calls")
	b.gdb("", `
		(gdb) break add
		(gdb) continue
		add (n=1)`)
}

func TestThreadLocalsWhenStatic(t *testing.T) {
	b := newBox(t)
	b.build("threads", "-static", b.Copy("testdata/library.c"))
	b.record("./threads")
	b.gdb("", `
		(gdb) break mark
		(gdb) continue
		(gdb) print own == id && library_local == 10 * id
		= 1`)
}

func TestVectorRegisters(t *testing.T) {
	b := recorded(t, "vectors")
	transcript := `
		SIGILL
		(gdb) print $st0
		3.14159
		(gdb) info float
		R7: Valid`
	if cpu.Parts()[cpu.AVX].Size > 0 && b.gdbReadsXML() {
		transcript += `
		(gdb) print $ymm9.v4_int64
		{1, 2, 3, 4}`
	}
	if cpu.Parts()[cpu.ZMMExtra].Size > 0 && b.gdbReadsXML() {
		transcript += `
		(gdb) print $zmm10.v8_int64
		{1, 2, 3, 4, 5, 6, 7, 8}
		(gdb) print $zmm29.v8_int64
		{1, 2, 3, 4, 5, 6, 7, 8}
		(gdb) print/x $k3
		0xffff`
	}
	b.gdb("", "(gdb) continue"+transcript)
}

func TestAcrossExec(t *testing.T) {
	b := newBox(t)
	b.build("calls")
	b.Write("wrapper", "#!/bin/sh\n/bin/true\nexec ./calls\n")
	b.record("./wrapper")
	b.gdb("-p wrapper", `
		(gdb) checkpoint
		(gdb) break add
		(gdb) continue
		is executing new program: .../calls
		add (n=1)
		(gdb) checkpoint
		(gdb) restart 1
		is executing new program: ...sh
		(gdb) restart 2
		add (n=1)
		(gdb) run
		add (n=1)`)
	b.gdb("", `
		(gdb) break add
		Breakpoint 1 at
		(gdb) continue
		add (n=1)`)
}

// The program diverges somewhere else each time that a stretch is replayed, so there are many rounds.
func TestDivergenceLeavesHistory(t *testing.T) {
	recorded(t, "diverge").gdb("", `
		(gdb) break before
		(gdb) continue
		Breakpoint 1, before`+strings.Repeat(`
		(gdb) continue
		replay diverged at event
		(gdb) reverse-continue
		Breakpoint 1, before`, 20))
}

func TestPatchesAreInvisible(t *testing.T) {
	output := recorded(t, "calls").gdb("", `
		(gdb) break main
		(gdb) continue
		(gdb) break write
		(gdb) continue
		(gdb) x/12i $pc
		syscall
		(gdb) display/i $pc
		(gdb) python for _ in range(12): gdb.execute("stepi"); gdb.execute("backtrace")
		(gdb) python for _ in range(12): gdb.execute("reverse-stepi"); gdb.execute("backtrace")
		(gdb) x/x 0x70000000
		Cannot access memory
		(gdb) info proc mappings
		[stack]`)
	_, output, _ = strings.Cut(output, "Breakpoint 1,") // The loader has no symbols.
	if strings.Contains(output, "?? ()") || strings.Contains(output, " 0x70000000 ") {
		t.Errorf("our code shows:\n%s", output)
	}
}
