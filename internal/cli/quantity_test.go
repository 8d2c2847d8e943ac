package cli

import (
	"testing"
	"time"
)

func TestSpellingsOfSizes(t *testing.T) {
	for text, want := range map[string]size{
		"500b": 500, "500 B": 500, "4k": 4 << 10, "4kB": 4000, "4Ki": 4 << 10, "4KiB": 4 << 10, "24MB": 24e6, "24 M": 24 << 20,
		"1.5GB": 1.5e9, "1.5g": 3 << 29, "1 gi": 1 << 30, "2TB": 2e12, "2TiB": 2 << 40, "007mb": 7e6,
		"": 0, "500": 0, "5i": 0, "5ib": 0, "MB": 0, "0MB": 0, "0.5b": 0, "-1GB": 0, "99999999TB": 0, "1GBs": 0, "nan b": 0, "inf k": 0,
	} {
		var got size
		if err := got.Set(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("%q is %d, %v; want %d", text, got, err, want)
		}
	}
	for n, want := range map[int64]string{0: "0B", 1023: "1023B", 1024: "1.0K", 3 << 19: "1.5M", 5 << 40: "5.0T"} {
		if got := humanSize(n); got != want {
			t.Errorf("%d prints as %s, want %s", n, got, want)
		}
	}
}

func TestOnlyALimitMayBeZero(t *testing.T) {
	d := time.Hour
	if interval(&d).Set("0") == nil || timeLimit(&d).Set("-1s") == nil || timeLimit(&d).Set("10") == nil || d != time.Hour {
		t.Errorf("a bad length of time was taken as %v", d)
	}
	if err := timeLimit(&d).Set("0"); err != nil || d != 0 {
		t.Errorf("0 is %v, %v", d, err)
	}
	if err := interval(&d).Set("1m30s"); err != nil || d != 90*time.Second {
		t.Errorf("1m30s is %v, %v", d, err)
	}
}
