package debugger_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/reprise-dev/reprise/internal/testkit"
)

// These tests are of what GDB can do with a live process. They name system calls
// by number, since a GDB that is built without XML knows no names.

func TestCatchSystemCalls(t *testing.T) {
	for _, flags := range [][]string{nil, {"-n"}} {
		t.Run(strings.Join(flags, ""), func(t *testing.T) {
			b := newBox(t)
			b.build("calls")
			b.record(append(flags, "./calls")...)
			b.gdb("", `
				(gdb) tbreak main
				(gdb) continue
				(gdb) catch syscall 0 1
				(gdb) continue
				call to syscall
				(gdb) print/d {$orig_rax, $rax, $rdx}
				{1, -38, 3}
				(gdb) continue
				returned from syscall
				(gdb) print $rax
				= 3
				(gdb) continue
				call to syscall
				(gdb) print input
				"\000
				(gdb) continue
				returned from syscall
				(gdb) print input
				"abc
				(gdb) handle SIGUSR1 nostop noprint
				(gdb) continue
				call to syscall
				(gdb) print $rdi
				= 1
				(gdb) continue
				total is 6
				returned from syscall
				(gdb) reverse-continue
				call to syscall
				(gdb) print $rdi
				= 1
				(gdb) reverse-continue
				(gdb) print $orig_rax == 0 && input[0] == 0
				= 1
				(gdb) reverse-continue
				(gdb) print $orig_rax
				= 1
				(gdb) delete
				(gdb) catch syscall 231
				(gdb) continue
				call to syscall
				(gdb) print $rdi
				= 3`)
		})
	}
}

func TestCatchExec(t *testing.T) {
	recorded(t, "family", "exec").gdb("", `
		(gdb) catch exec
		(gdb) continue
		Catchpoint 1 (exec'd
		(gdb) break in_new_program
		(gdb) continue
		Breakpoint 2, in_new_program`)
}

func TestFollowChildren(t *testing.T) {
	recorded(t, "family").gdb("", `
		(gdb) catch fork
		(gdb) break in_parent
		(gdb) continue
		Catchpoint 1 (forked process
		(gdb) continue
		Detaching after fork
		in_parent ()
		(gdb) delete
		(gdb) set follow-fork-mode child
		(gdb) break in_child
		(gdb) run
		in_child ()
		(gdb) checkpoint
		(gdb) watch -l generation
		(gdb) reverse-continue
		New value = 0
		(gdb) delete
		(gdb) set follow-fork-mode parent
		(gdb) break in_parent
		(gdb) continue
		Detaching after vfork
		in_parent ()
		(gdb) print generation
		= 1
		(gdb) run
		in_parent ()
		(gdb) print generation
		= 0
		(gdb) restart 1
		in_child ()
		(gdb) set follow-fork-mode child
		(gdb) break in_grandchild
		(gdb) continue
		in_grandchild ()
		(gdb) continue
		is executing new program`)
}

func TestKeepBothSidesOfAFork(t *testing.T) {
	recorded(t, "family").gdb("", `
		(gdb) set detach-on-fork off
		(gdb) break in_parent
		(gdb) break in_child
		(gdb) continue
		in_parent ()
		(gdb) inferior 2
		(gdb) continue
		in_child ()
		(gdb) print generation
		= 1
		(gdb) inferior 1
		(gdb) print generation
		= 0`)
}

func TestThreadNamesAndProcFiles(t *testing.T) {
	for _, flags := range [][]string{nil, {"--snapshots=1us"}} {
		t.Run(strings.Join(flags, ""), func(t *testing.T) {
			b := newBox(t)
			b.build("family")
			b.record(append(flags, "./family", "threads")...)
			b.gdb("-e", `
				(gdb) info threads
				"chosen"
				(gdb) info proc
				cmdline = './family
				cwd = '/usr/lib'
				exe = '.../family'
				(gdb) break named
				(gdb) reverse-continue
				(gdb) reverse-continue
				(gdb) info threads
				"<first> & only"
				"<first> & only"
				"<first> & only"
				(gdb) restart
				(gdb) info threads
				"family"`)
		})
	}
}

// Stepping through these loops would take far longer than the deadline.
func TestLoopsOnOneLine(t *testing.T) {
	for _, args := range [][]string{nil, {"threads"}} {
		t.Run(strings.Join(args, ""), func(t *testing.T) {
			recorded(t, "lines", args...).gdb("", `
				(gdb) tbreak 23
				(gdb) continue
				(gdb) next 2
				sum = 2;
				(gdb) print sum
				= 17999997000001
				(gdb) next 2
				sum = 3;
				(gdb) reverse-next
				(gdb) print sum
				= 2
				(gdb) reverse-next
				(gdb) reverse-step
				(gdb) print sum
				= 1
				(gdb) next 2
				(gdb) tbreak 11
				(gdb) next
				twice (i=299997)
				(gdb) tbreak 27
				(gdb) continue
				(gdb) watch rare
				(gdb) reverse-next
				New value = 0
				twice (i=299997)`)
		})
	}
}

// Strict DWARF 3 has no discriminators, so each part of the loop has a row of its own, as with other compilers.
func TestLoopOfSeveralRows(t *testing.T) {
	b := newBox(t)
	b.build("lines", "-gdwarf-3", "-gstrict-dwarf")
	b.record("./lines")
	b.gdb("", `
		(gdb) tbreak 23
		(gdb) continue
		(gdb) next 4
		sum = 3;
		(gdb) print sum
		= 89999700002`)
}

func TestLargeAndManyWatchpoints(t *testing.T) {
	recorded(t, "lines").gdb("", `
		(gdb) tbreak 27
		(gdb) continue
		(gdb) watch big
		(gdb) watch a
		(gdb) watch b
		(gdb) watch c
		(gdb) watch d
		(gdb) rwatch e
		(gdb) continue
		New value = ...0 <repeats 33 times>, 7,
		(gdb) disable 2
		(gdb) continue
		Value = 4
		(gdb) enable 2
		(gdb) continue
		: d
		(gdb) continue
		: c
		(gdb) continue
		: b
		(gdb) continue
		: a
		(gdb) delete 3-7
		(gdb) reverse-continue
		Old value = {field = {72340172838076673 <repeats 40 times>}}
		(gdb) backtrace
		lines.c:29`)
}

func TestChangesLastUntilTheNextMove(t *testing.T) {
	recorded(t, "calls").gdb("", `
		(gdb) tbreak add
		(gdb) continue
		(gdb) set var total = 40
		(gdb) set var $rbx = 9
		(gdb) print add(2) + $rbx
		= 51
		(gdb) return
		Could not write register
		(gdb) next
		your changes are discarded
		(gdb) print total
		= 1`)
}

func TestScriptBesideTheProgram(t *testing.T) {
	b := recorded(t, "calls")
	b.Write("calls-gdb.gdb", "define from-script\n  print 6 * 7\nend\n")
	b.drive([]string{testkit.Reprise(t), "replay", "--", "-iex", "add-auto-load-safe-path " + b.Dir}, "(gdb) from-script\n= 42")
}

func TestProgramRunByTheLoader(t *testing.T) {
	b := newBox(t)
	b.build("calls")
	b.record("/lib64/ld-linux-x86-64.so.2", "./calls")
	transcript := `
		(gdb) break pipe
		(gdb) continue
		Breakpoint 1, ...pipe`
	if b.gdbReadsXML() {
		transcript += `
		(gdb) break add
		(gdb) reverse-continue
		add (n=3)`
	}
	b.gdb("", transcript)
}

func TestCrashBeforeADivergence(t *testing.T) {
	b := recorded(t, "report")
	b.gdb("-e", `
		replay diverged at event
		return *pointer;
		(gdb) print $_siginfo.si_signo
		= 11`)
	expect(t, b.Must("reprise", "explain").Stdout, "died of SIGSEGV", "report.c:21", "report.c:20", "replay diverged at event")
}

func TestKilledServerLeavesNoFolder(t *testing.T) {
	b := recorded(t, "calls")
	s := b.serve()
	folder := filepath.Dir(filepath.Dir(s.exe))
	if _, err := os.Lstat(s.exe); err != nil || !strings.HasPrefix(filepath.Base(folder), "reprise-") {
		t.Fatalf("%s is not in a temporary folder: %v", s.exe, err)
	}
	if err := s.Cmd.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	s.Wait()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		if _, err := os.Lstat(folder); err != nil {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("%s is still there", folder)
		}
	}
}
