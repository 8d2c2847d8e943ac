package debugger_test

import "testing"

func TestWatchingWhatARingReads(t *testing.T) {
	b := newBox(t)
	b.NeedLibrary("liburing.so")
	b.build("ring", "-luring")
	if b.Run("./ring").Status == 77 {
		t.Skip("there is no io_uring")
	}
	for _, mode := range []string{"--wait", "-n"} {
		b.record(mode, "./ring")
		expect(t, b.Must("reprise", "writes", "word").Stdout, "the kernel: word: 0 -> 1", "the kernel: word: 1 -> 2", "the kernel: word: 2 -> 3")
		expect(t, b.Must("reprise", "why", "word").Stdout, "An asynchronous request wrote 3 to word")
		b.gdb("", `
			(gdb) tbreak 20
			(gdb) continue
			(gdb) watch word
			(gdb) reverse-continue
			Old value = 3
			New value = 2
			(gdb) reverse-continue
			Old value = 2
			New value = 1
			(gdb) delete
			(gdb) tbreak 14
			(gdb) reverse-continue
			(gdb) print {i, word, *ring.cq.ktail - 1 == 0}
			= {2, 1, 1}
			(gdb) watch word
			(gdb) continue
			Old value = 1
			New value = 2`)
	}
}
