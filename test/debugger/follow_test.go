package debugger_test

import "testing"

func TestCheckpointsKeepPrivateMappingsFollowing(t *testing.T) {
	recorded(t, "follow").gdb("", `
		(gdb) break stored
		(gdb) continue
		(gdb) checkpoint
		(gdb) continue
		(gdb) continue
		(gdb) restart 1
		(gdb) print/d {private[0], private[4096], shared[4096]}
		{1, 9, 1}
		(gdb) continue
		(gdb) print/d {private[0], private[4096], shared[4096]}
		{2, 9, 2}
		(gdb) reverse-continue
		(gdb) print/d {private[0], private[4096], shared[4096]}
		{1, 9, 1}`)
}
