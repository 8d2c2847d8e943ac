package test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/reprise-dev/reprise/internal/testkit"
)

// A workload sets a sandbox up, and returns a command that prints "laps" and something that varies.
type workload func(t *testing.T, box *testkit.Sandbox) []string

const laps = `(?m)^laps \w+`

func shell(script string, tools ...string) workload {
	return func(t *testing.T, _ *testkit.Sandbox) []string {
		for _, tool := range tools {
			testkit.Need(t, tool)
		}
		return []string{testkit.Need(t, "bash"), "-ec", script}
	}
}

func compiled(source string) workload {
	return func(t *testing.T, _ *testkit.Sandbox) []string {
		return []string{testkit.Compile(t, "testdata/programs/"+source)}
	}
}

func interpreted(tool, source string) workload {
	return func(t *testing.T, box *testkit.Sandbox) []string {
		return []string{testkit.Need(t, tool), box.Copy("testdata/programs/" + source)}
	}
}

func java(t *testing.T, box *testkit.Sandbox) []string {
	box.Must("javac", box.Copy("testdata/programs/Recompile.java"))
	return []string{testkit.Need(t, "java"), "-Xmx64m", "Recompile"}
}

func parallelMake(t *testing.T, box *testkit.Sandbox) []string {
	for _, name := range []string{"a", "b", "c", "d"} {
		box.Write(name+".c", fmt.Sprintf("int %s(void) { return 1; }\n", name))
	}
	box.Write("main.c", "#include <stdio.h>\nint main(void) { printf(\"laps %p\\n\", main); }\n")
	box.Write("Makefile", "run: a.o b.o c.o d.o main.o\n\tgcc -o main $^\n\t./main\n")
	return shell("exec make -B -j4 CC=gcc", "make", "gcc")(t, box)
}

func TestRealPrograms(t *testing.T) {
	for name, prepare := range map[string]workload{
		"pipeline": shell(`echo laps $(head -c 100000 /dev/urandom | od -x | sort | uniq | tee copy | sha1sum)`),
		"git": shell(`cd $(mktemp -d); git init -q -b main; date +%N >f; git add f
			git -c user.name=a -c user.email=a@example.org commit -qm one; git gc -q; git log --format='laps %H'`, "git"),
		"make":   parallelMake,
		"perl":   shell(`perl -e '$SIG{ALRM} = sub { print "laps $n ", rand, "\n"; exit }; fork or exit; wait; alarm 1; $h{$n++ % 99}++ while 1'`, "perl"),
		"python": interpreted("python3", "workers.py"),
		"node":   interpreted("node", "recompile.js"),
		"go":     compiled("busy.go"),
		"rust":   compiled("threads.rs"),
		"c++":    compiled("exceptions.cc"),
		"java":   java,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			box := testkit.New(t)
			command := prepare(t, box)
			previous := box.Must(command[0], command[1:]...)
			for _, mode := range [][]string{{}, {"-n", "--no-userfaultfd"}} {
				recorded := roundTrip(t, box, laps, append(mode, command...)...)
				if recorded.Stdout == previous.Stdout {
					t.Errorf("two runs printed the same, so a replay proves little: %v", recorded)
				}
				previous = recorded
			}
		})
	}
}

func TestReplayTouchesNothing(t *testing.T) {
	box := testkit.New(t)
	server, err := net.ListenPacket("udp4", "127.0.0.1:0")
	must(t, err)
	defer server.Close() //nolint:errcheck // nothing is lost
	packet := func(wait time.Duration) error {
		must(t, server.SetReadDeadline(time.Now().Add(wait)))
		_, _, err := server.ReadFrom(make([]byte, 64))
		return err
	}
	bash, input := box.Copy(testkit.Need(t, "bash")), box.Write("input", "secret\n")
	script := "cat input; echo $RANDOM | tee output; echo hello >/dev/udp/" + strings.Replace(server.LocalAddr().String(), ":", "/", 1)
	recorded := roundTrip(t, box, `^secret\n\d+\n$`, bash, "-ec", script)
	must(t, packet(box.Deadline))

	must(t, errors.Join(os.Remove(input), os.Remove(filepath.Join(box.Dir, "output"))))
	box.Write("bash", "overwritten in place")
	replayMatches(t, box, recorded)
	if files, _ := os.ReadDir(box.Dir); len(files) != 1 {
		t.Errorf("replay left %v", files)
	}
	if packet(50*time.Millisecond) == nil {
		t.Error("replay sent a packet")
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
