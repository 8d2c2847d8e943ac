package test

import (
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

func TestAFileSentToStdoutIsEchoed(t *testing.T) {
	roundTrip(t, testkit.New(t), `^id (\d+)\n\d+\n$`, testkit.Need(t, "python3"), "-c", `
import os
with open("f", "w+") as f:
    print("id", os.getpid(), file=f, flush=True)
    f.seek(0)
    os.sendfile(1, f.fileno(), None, 100)
    os.sendfile(1, f.fileno(), 3, 100)`)
}
