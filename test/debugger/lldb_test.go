package debugger_test

import (
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

func (b box) lldb(flags []string, transcript string) {
	b.t.Helper()
	testkit.Need(b.t, "lldb")
	argv := append(append([]string{testkit.Reprise(b.t), "replay", "-d", "lldb"}, flags...), "--", "--batch", "--no-lldbinit")
	var want []string
	for _, s := range parseTranscript(transcript, "(lldb) ")[1:] {
		argv, want = append(argv, "-o", s.command), append(want, s.want...)
	}
	expect(b.t, b.merged(argv...).Stdout, want...)
}

func TestLLDB(t *testing.T) {
	recorded(t, "calls").lldb(nil, `
		(lldb) breakpoint set -n add
		(lldb) continue
		stop reason = breakpoint 1.1
		(lldb) bt
		add(n=1)
		main at calls.c
		libc.so.6
		(lldb) expression half(3)
		= 1.5
		(lldb) expression length("four")
		= 4
		(lldb) checkpoint
		Checkpoint 1
		(lldb) next
		stop reason = step over
		(lldb) finish
		Return value: (int) ... = 1
		(lldb) breakpoint delete 1
		(lldb) step
		add(n=2)
		(lldb) watchpoint set variable total
		(lldb) continue
		new value: 3
		(lldb) watchpoint delete 1
		(lldb) monitor goto c1
		(lldb) continue
		add(n=1)
		(lldb) when
		Completed event:
		(lldb) continue
		stop reason = signal SIGUSR1`)
}

func TestLLDBWithWrapperAndDeletedLibrary(t *testing.T) {
	b := newBox(t)
	b.buildLibrary()
	b.build("plugin")
	b.record("env", "./plugin")
	b.Must("rm", "liblocal.so")
	b.lldb([]string{"-p", "env"}, "(lldb) continue\nopen that with -p")
	b.lldb(nil, `
		(lldb) breakpoint set -n set_library_local
		(lldb) continue
		set_library_local(value=42)`)
}
