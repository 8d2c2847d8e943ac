// Reprise records a program's execution and replays it exactly.
package main

import (
	"os"
	"runtime"
	"runtime/debug"

	"github.com/reprise-dev/reprise/internal/cli"
)

func main() {
	putOffFirstCollection()
	os.Exit(cli.Main(os.Args))
}

// putOffFirstCollection lets the heap reach 16 MB, so that a short recording needs no garbage collection.
func putOffFirstCollection() {
	usual := debug.SetGCPercent(400)
	runtime.AddCleanup(new(*int), func(percent int) { debug.SetGCPercent(percent) }, usual)
}
