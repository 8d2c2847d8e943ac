package test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

// TestSameAsUnrecorded runs each script twice: with $R empty, and with $R standing for "reprise record".
func TestSameAsUnrecorded(t *testing.T) {
	for name, script := range map[string]string{
		"exit status":           `exec $R sh -c 'exit 42'`,
		"death by a signal":     `exec $R sh -c 'kill -USR1 $$'`,
		"death by a fault":      `ulimit -c 0; exec $R sh -c 'kill -SEGV $$'`,
		"death by SIGKILL":      `exec $R sh -c 'kill -KILL $$'`,
		"stdin":                 `printf 'a\nb\n' | { $R sh -c 'read x; echo $x'; cat; }`,
		"descriptors":           `echo hi >f; $R sh -c 'cat <&7; ls /proc/self/fd' 7<f 3>/dev/null`,
		"environment":           `env -u _ 'odd name=1' EMPTY= $R env`,
		"arguments":             `$R printf '[%s]' -o '' --help 'a b'`,
		"limits":                `ulimit -Sn 100; ulimit -Ss 4000; umask 027; $R sh -c 'cat /proc/self/limits; umask; nproc'`,
		"default signals":       `$R grep -E '^Sig(Ign|Blk)' /proc/self/status`,
		"ignored signals":       `trap '' INT HUP TSTP TTOU; $R grep -E '^Sig(Ign|Blk)' /proc/self/status`,
		"blocked signals":       `env --block-signal=USR2,ALRM,PIPE $R grep -E '^Sig(Ign|Blk)' /proc/self/status`,
		"all signals ignored":   `env --ignore-signal $R grep -E '^Sig(Ign|Blk)' /proc/self/status`,
		"all signals blocked":   `env --block-signal $R grep -E '^Sig(Ign|Blk)' /proc/self/status`,
		"signals through traps": `env --block-signal --ignore-signal=SEGV,TRAP $R ${R:+-n} env grep -E '^Sig(Ign|Blk)' /proc/self/status`,
		"closed descriptors":    `$R sh -c 'for n in 0 1 2; do test -e /proc/$$/fd/$n; echo $? >&3; done' 3>&1 <&- 2>&-`,
		"service variables":     `LISTEN_PID=$$ WATCHDOG_PID=$$ SYSTEMD_EXEC_PID=1 exec $R sh -c 'test $LISTEN_PID$WATCHDOG_PID = $$$$; echo $? $SYSTEMD_EXEC_PID'`,
		"confinement":           `$R perl -e 'print syscall(157, $_, 0, 0, 0, 0) for 3, 21, 39'`, // dumpable, seccomp, no_new_privs
		"broken pipe":           `$R yes | head -1; echo ${PIPESTATUS[0]}`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			box := testkit.New(t)
			native := box.Run("bash", "-c", "R=; "+script)
			if recorded := box.Run("bash", "-c", "R='"+testkit.Reprise(t)+" record'; "+script); recorded != native {
				t.Errorf("unrecorded: %v\nrecorded: %v", native, recorded)
			}
			box.Must("reprise", "replay", "-a")
		})
	}
}

func TestOutputKeepsItsOrder(t *testing.T) {
	box := testkit.New(t)
	merged := func(args ...string) string {
		return box.Must("sh", append([]string{"-c", `exec "$@" 2>&1`, "sh", testkit.Reprise(t)}, args...)...).Stdout
	}
	recorded := merged("record", "sh", "-c", `for p in a b c; do (for i in $(seq 50); do echo $p$i; echo $p$i >&2; done) & done; wait`)
	if replayed := merged("replay", "-a"); replayed != recorded || strings.Count(recorded, "\n") != 300 {
		t.Errorf("recorded %q\nreplayed %q", recorded, replayed)
	}
}

func TestSignalsAreForwarded(t *testing.T) {
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2} {
		t.Run(sig.String(), func(t *testing.T) {
			box := testkit.New(t)
			script := fmt.Sprintf("trap 'echo caught; exit 7' %d; echo ready; while :; do :; done", sig)
			p := box.Start(box.Command("reprise", "record", "sh", "-c", script))
			p.Await("ready")
			must(t, p.Process.Signal(sig))
			recorded := p.Wait()
			if recorded.Status != 7 {
				t.Fatal(recorded)
			}
			replayMatches(t, box, recorded)
		})
	}
}

func TestSurvivors(t *testing.T) {
	box := testkit.New(t)
	recorded := roundTrip(t, box, `^first\n$`, "sh", "-c", "mkfifo f; sh -c 'echo >f; while :; do :; done' & read x <f; echo first")
	expect(t, recorded.Stderr, `^reprise: ended process \d+ \(sh -c .*--wait.*\n$`)
	box.CheckNoProcesses()
	roundTrip(t, box, `^first\nsecond\n$`, "--wait", "sh", "-c", "(while kill -0 $$ 2>/dev/null; do sleep 0.01; done; echo second) & echo first")
}

func TestNothingOutlivesReprise(t *testing.T) {
	box := testkit.New(t)
	p := box.Start(box.Command("reprise", "record", "sh", "-c", "setsid sleep 100 & echo ready; while :; do :; done"))
	p.Await("ready")
	// What has been committed survives the recorder.
	if !testkit.Eventually(box.Deadline, func() bool { return box.Run("reprise", "replay", "-a").Stdout == "ready\n" }) {
		t.Error("the output never reached the trace")
	}
	must(t, p.Process.Signal(os.Kill))
	p.Wait()
	box.CheckNoProcesses()
	replayed := box.Must("reprise", "replay", "-a")
	expect(t, replayed.Stdout+replayed.Stderr, `^ready\nreprise: .*cut short`)
}
