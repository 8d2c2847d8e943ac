package clients_test

import (
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

const racingTest = `package util

import "testing"

func TestRace(t *testing.T) {
	n, done := 0, make(chan bool)
	go func() { n++; done <- true }()
	n++
	<-done
}
`

const cgoPackage = `package util

// #include <unistd.h>
import "C"

func pid() int { return int(C.getpid()) }
`

const cgoTest = `package util

import "testing"

func TestPid(t *testing.T) { t.Log("pid", pid()) }
`

func TestGoTestRecordsEachPackage(t *testing.T) {
	b := newBox(t)
	testkit.Need(t, "gcc")
	b.Env = append(b.Env, "CGO_ENABLED=1")
	b.writeModule(map[string]string{"racy/util/util_test.go": racingTest, "c/util/util.go": cgoPackage, "c/util/util_test.go": cgoTest})
	r := b.develop("go", "test", "-race", "-vet=off", "-v", "-exec", testkit.Reprise(t)+" record", "./...")
	expect(t, r.Stdout+r.Stderr, "ok example.com/shop/c/util", "DATA RACE", "FAIL example.com/shop/racy/util")

	listing := b.develop("reprise", "ls", "-l").Stdout
	expect(t, listing, "exited with 0 ...util.test ... (in "+b.Dir+"/c/util)")
	expect(t, listing, "exited with 1 ...util.test ... (in "+b.Dir+"/racy/util)")
	// By now go test has deleted the programs.
	var replayed string
	for _, name := range []string{"util.test-0", "util.test-1"} {
		r := b.develop("reprise", "replay", "-a", name)
		expectStatus(t, r, 0)
		replayed += r.Stdout + r.Stderr
	}
	expect(t, replayed, "DATA RACE")
	expect(t, replayed, "--- PASS: TestPid")
}
