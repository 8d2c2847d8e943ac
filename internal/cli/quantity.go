package cli

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/docker/go-units"
)

// duration is the value of a flag that takes a length of time.
type duration struct {
	value    *time.Duration
	least    time.Duration
	examples string
}

// timeLimit is a duration for which 0 means no limit.
func timeLimit(value *time.Duration) duration { return duration{value, 0, "90s or 2m"} }

// interval is a duration that must be positive.
func interval(value *time.Duration) duration { return duration{value, 1, "500ms, 90s, 2m or 1h"} }

func (d duration) Type() string { return "duration" }

func (d duration) String() string {
	if *d.value == 0 {
		return "" // the help then shows no default
	}
	return d.value.String()
}

func (d duration) Set(text string) error {
	parsed, err := time.ParseDuration(text)
	if err != nil || parsed < d.least {
		return fmt.Errorf("write a length of time such as %s", d.examples)
	}
	*d.value = parsed
	return nil
}

// size is the value of a flag that takes a positive number of bytes.
type size int64

func (s *size) Type() string { return "size" }

func (s *size) String() string { return strings.TrimPrefix(humanSize(int64(*s)), "0B") }

// Set reads units as du does: MB is a power of 1000, and M, Mi and MiB are powers of 1024.
func (s *size) Set(text string) error {
	text = strings.ToLower(text)
	parse := units.RAMInBytes
	if strings.HasSuffix(text, "b") && !strings.HasSuffix(text, "ib") {
		parse = units.FromHumanSize
	}
	bytes, err := parse(strings.TrimSuffix(text, "i"))
	if err != nil || !strings.ContainsAny(text, "bkmgt") || bytes < 1 || bytes > 1<<60 {
		return errors.New("write a size with its unit, such as 500MB or 1GiB")
	}
	*s = size(bytes)
	return nil
}

func humanSize(n int64) string {
	if n < 1024 {
		return fmt.Sprintf("%dB", n)
	}
	return units.CustomSize("%.1f%s", float64(n), 1024, []string{"B", "K", "M", "G", "T", "P", "E"})
}
