package test

import (
	"syscall"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

// Redis handles a crash: it cancels its threads, tests all its writable memory, and raises the signal again.
func TestRedisCrashedUnderLoadIsExplained(t *testing.T) {
	for name, c := range map[string]struct {
		args []string
		want string
	}{
		"signal": {[]string{"kill -SEGV $server"}, `(?s)Process \d+ sent the signal\. A handler caught it.*<signal handler called>.*aeMain`},
		"fault":  {[]string{"redis-cli debug segfault", "--enable-debug-command", "yes"}, `(?s)It wrote to .* in debugCommand.*processCommand`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testkit.Need(t, "redis-server")
			testkit.Need(t, "redis-benchmark")
			box := isolatingSandbox(t)
			recorded := isolated(box, append([]string{"bash", box.Copy("testdata/programs/crash-redis.sh"), testkit.Reprise(t)}, c.args...)...)
			if recorded.Status != 128+int(syscall.SIGSEGV) {
				t.Fatal(recorded)
			}
			expect(t, recorded.Stdout, `(?s)Fast memory test PASSED.*BUG REPORT END`)
			replayMatches(t, box, recorded)
			expect(t, box.Must("reprise", "explain").Stdout, `died of SIGSEGV\.\n`+c.want)
		})
	}
}
