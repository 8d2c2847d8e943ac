package patch

import (
	"bytes"
	"hash/crc32"
	"reflect"
	"testing"
)

var sampleSites = []Site{
	{Offset: 1 << 33, Code: []byte("\xb8\x01\x00\x00\x00\x0f\x05"), At: 5, Kind: Syscall, Cover: 5, Nr: 1},
	{Offset: 7, Code: []byte(xsave), Nr: -1, Trampoline: Saves},
}

func TestSitesRoundTrip(t *testing.T) {
	for _, want := range [][]Site{nil, sampleSites} {
		if got, err := DecodeSites(EncodeSites(want)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %v (%v), want %v", got, err, want)
		}
	}
}

func TestDecodeSitesRejectsDamage(t *testing.T) {
	good := EncodeSites(sampleSites)
	for n := range good {
		flipped := bytes.Clone(good)
		flipped[n] ^= 1
		for _, bad := range [][]byte{good[:n], flipped} {
			if _, err := DecodeSites(bad); err == nil {
				t.Errorf("accepted %x", bad)
			}
		}
	}
	if _, err := DecodeSites(withChecksum([]byte{ScanVersion + 1})); err == nil {
		t.Error("accepted another version")
	}
}

func withChecksum(b []byte) []byte { return le.AppendUint32(bytes.Clone(b), crc32.ChecksumIEEE(b)) }

func FuzzDecodeSites(f *testing.F) {
	good := EncodeSites(sampleSites)
	f.Add(good[:len(good)-checksumLen])
	f.Fuzz(func(_ *testing.T, b []byte) {
		sites, _ := DecodeSites(withChecksum(b))
		for _, s := range sites {
			_, _ = s.Code[:s.Cover], s.Code[s.At]
		}
	})
}
