package trace

import (
	"bytes"
	"testing"
	"time"
)

func TestS2StandsInWhileZstdIsOverItsShare(t *testing.T) {
	data := bytes.Repeat([]byte("the same again, "), 1000)
	for debt, want := range map[time.Duration]chunkKind{0: chunkZstd, time.Hour: chunkS2} {
		c := compressor{repaid: time.Now().Add(debt)}
		kind, stored := c.compress(1, data)
		back, err := decompress(kind, stored, len(data))
		if kind != want || len(stored) > len(data)/10 || err != nil || !bytes.Equal(back, data) {
			t.Errorf("with a debt of %v: kind %d, %d bytes, %v", debt, kind, len(stored), err)
		}
	}
}
