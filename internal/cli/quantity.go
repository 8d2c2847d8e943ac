package cli

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// duration is the value of a flag that takes a positive length of time.
type duration time.Duration

func (d *duration) Type() string { return "duration" }

func (d *duration) String() string {
	if *d == 0 {
		return ""
	}
	return time.Duration(*d).String()
}

func (d *duration) Set(text string) error {
	parsed, err := time.ParseDuration(text)
	if err != nil || parsed <= 0 {
		return errors.New("write a length of time such as 500ms, 90s, 2m or 1h")
	}
	*d = duration(parsed)
	return nil
}

// size is the value of a flag that takes a positive number of bytes.
type size int64

// A bare letter is a power of 1024, as for du and systemd.
var sizeSyntax = regexp.MustCompile(`^(\d{1,15}(?:\.\d+)?) ?(?:([kmgt])(i?b|i)?|b)$`)

func (s *size) Type() string { return "size" }

func (s *size) String() string {
	if *s == 0 {
		return ""
	}
	return humanSize(int64(*s))
}

func (s *size) Set(text string) error {
	var bytes float64
	if m := sizeSyntax.FindStringSubmatch(strings.ToLower(text)); m != nil {
		bytes, _ = strconv.ParseFloat(m[1], 64)
		base := 1024.0
		if m[3] == "b" {
			base = 1000
		}
		for range strings.Index(" kmgt", m[2]) {
			bytes *= base
		}
	}
	if bytes < 1 || bytes > 1<<60 {
		return errors.New("write a size with its unit, such as 500MB or 1GiB")
	}
	*s = size(bytes)
	return nil
}
