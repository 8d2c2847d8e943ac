package test

import (
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

// The vDSO's data moves into the agent's memory when a process is first lent the counter.
func TestBusyClockUsesTheVDSO(t *testing.T) {
	t.Parallel()
	program := testkit.Compile(t, "testdata/busyclock.c")
	const lent = `(?m)^700[0-9a-f]{5}-.*\[vvar\]$`
	roundTrip(t, testkit.New(t), lent, program)
}
