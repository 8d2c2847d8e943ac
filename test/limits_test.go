package test

import (
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

func TestLimitsAreWarnedOf(t *testing.T) {
	for name, warning := range map[string]string{
		"low_water_mark":   `^reprise: .*SO_RCVLOWAT.*\n$`,
		"terminal_minimum": `^reprise: .*VMIN.*\n$`,
		"outside_process":  `^reprise: .*not being recorded.*EPERM\n$`,
		"bad_buffer":       `^reprise: readv .*EFAULT.*\n$`,
		"written_code":     `^reprise: .*code was written while it was mapped.*\n$`,
		"usual_settings":   `^$`,
		"huge_stack":       `^reprise: the stack of .* grew past 4 GB.*\n$`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			recorded := testkit.New(t).Must("reprise", "record", testkit.Compile(t, "testdata/programs/limits.c"), name)
			if recorded.Stdout == "skip: the stack has a hard limit\n" {
				t.Skip(recorded.Stdout)
			}
			expect(t, recorded.Stderr, warning)
		})
	}
}
