package debugger_test

import (
	"strings"
	"testing"
)

func TestLoopWithACounter(t *testing.T) {
	b := newBox(t)
	b.build("counted")
	expect(t, b.Must("reprise", "record", "--stats", "./counted").Stderr, "counters planted")
	output := b.gdb("", `
		(gdb) break done
		(gdb) continue
		Breakpoint 1, done
		(gdb) disassemble main
		(gdb) set $lap = laps_at[35]
		(gdb) break tick if ticks == 35
		(gdb) reverse-continue
		Breakpoint 2, tick
		(gdb) delete
		(gdb) reverse-stepi 60
		(gdb) print laps <= $lap && laps > $lap - 10 && ticks <= 35
		= 1
		(gdb) eval "break 18 if laps == %ld", $lap + 3
		(gdb) continue
		Breakpoint 3, main
		(gdb) print ticks >= 36 && laps_at[35] == $lap
		= 1
		(gdb) eval "condition 3 laps == %ld", $lap - 1000
		(gdb) reverse-continue
		Breakpoint 3, main
		(gdb) print $lap - laps
		= 1000
		(gdb) delete
		(gdb) watch ticks
		(gdb) continue
		New value
		(gdb) delete
		(gdb) continue
		exited with 0`)
	if strings.Contains(output, "int3") || strings.Contains(output, "(bad)") {
		t.Errorf("GDB sees the counter:\n%s", output)
	}
}
