package debugger_test

import "testing"

func TestCallInAnotherThread(t *testing.T) {
	recorded(t, "others").gdb("", `
		(gdb) break mark
		(gdb) continue
		(gdb) thread 2
		(gdb) print now() > 1700000000
		= 1
		(gdb) delete
		(gdb) continue
		it exited with 0`)
}

func TestWatchingClocksChildrenAndReads(t *testing.T) {
	recorded(t, "others").gdb("", `
		(gdb) tbreak mark
		(gdb) continue
		(gdb) rwatch plain
		(gdb) continue
		Value = 2
		(gdb) delete
		(gdb) watch when.tv_sec
		(gdb) reverse-continue
		(gdb) backtrace
		in main ()
		(gdb) delete
		(gdb) watch -l *shared
		(gdb) reverse-continue
		Old value = 42
		New value = 0`)
}
