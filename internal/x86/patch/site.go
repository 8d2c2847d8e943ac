package patch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
)

// ScanVersion changes whenever Scan's results or their encoding do.
const ScanVersion = 7

// Site is a place in a file that needs patching.
type Site struct {
	Offset uint64 // of Code[0] in the file
	Code   []byte // the original bytes, from the start of the detour to the end of the site's instruction
	At     int    // the index in Code of that instruction
	Kind   Kind
	// Cover is how many bytes at the start of Code the jump may overwrite.
	// It is 0 if there is no detour, and then so is At, except in a trampoline.
	Cover int
	// Springboard, if not 0, is how far from Code[0] the jump lies, for lack of room.
	// A short jump at Code[0] then leads to it; see springboard.go.
	Springboard int8
	// Nr is the system call number if the preceding instructions show it, else -1.
	// A jump table could still lead here with another one.
	Nr int
	// Trampoline is set for the code by which lazy binding keeps the vector registers.
	Trampoline Half
}

const checksumLen = 4

// EncodeSites packs sites for a cache.
func EncodeSites(sites []Site) []byte {
	b := binary.AppendUvarint(nil, ScanVersion)
	var previous uint64
	for _, s := range sites {
		for _, v := range [...]uint64{
			s.Offset - previous, uint64(s.Kind), uint64(s.At), uint64(s.Cover), uint64(s.Nr + 1),
			uint64(uint8(s.Springboard)), uint64(len(s.Code)), uint64(s.Trampoline),
		} {
			b = binary.AppendUvarint(b, v)
		}
		b = append(b, s.Code...)
		previous = s.Offset
	}
	return le.AppendUint32(b, crc32.ChecksumIEEE(b))
}

// DecodeSites unpacks what EncodeSites made. It rejects damaged data and other versions.
func DecodeSites(data []byte) ([]Site, error) {
	end := len(data) - checksumLen
	if end < 1 || crc32.ChecksumIEEE(data[:end]) != le.Uint32(data[end:]) {
		return nil, errors.New("site list is damaged: wrong checksum")
	}
	c := cursor{data: bytes.Clone(data[:end])}
	if v := c.uvarint(); v != ScanVersion {
		return nil, fmt.Errorf("site list has version %d, not %d", v, ScanVersion)
	}
	var sites []Site
	var offset uint64
	for len(c.data) > 0 {
		start := end - len(c.data)
		offset += c.uvarint()
		s := Site{Offset: offset, Kind: Kind(c.uvarint()), At: int(c.uvarint()), Cover: int(c.uvarint())}
		s.Nr, s.Springboard = int(c.uvarint())-1, int8(c.uvarint())
		codeLen, half := c.uvarint(), c.uvarint()
		s.Code, s.Trampoline = c.take(codeLen), Half(half)
		if c.failed || s.Cover < 0 || s.Cover > s.At || s.At >= len(s.Code) {
			return nil, fmt.Errorf("site list is damaged at byte %d", start)
		}
		sites = append(sites, s)
	}
	return sites, nil
}
