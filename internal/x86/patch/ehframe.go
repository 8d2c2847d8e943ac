package patch

import (
	"bytes"

	"github.com/reprise-dev/reprise/internal/linux"
)

// Pointer encodings, from "DWARF Extensions" in the Linux Standard Base.
const (
	encodingAbsolute = 0x00
	encodingUdata4   = 0x03
	encodingUdata8   = 0x04
	encodingSdata4   = 0x0b
	encodingSdata8   = 0x0c
	encodingFormat   = 0x0f
	encodingPCRel    = 0x10
	encodingDataRel  = 0x30
	encodingOmit     = 0xff
)

// unwindTable lists the functions that have unwind information.
func (m *image) unwindTable() table {
	frames := frameReader{m, map[linux.Addr]byte{}}
	if t, ok := frames.indexed(); ok {
		return t
	}
	// Static programs are linked without the index.
	var functions []linux.Range
	s := m.section(".eh_frame")
	for c := (cursor{data: s.data, addr: s.addr}); len(c.data) > 0; {
		if f := frames.extent(c.frameRecord()); f.Start < f.End {
			functions = append(functions, f)
		}
	}
	return tableOf(functions)
}

type frameReader struct {
	image     *image
	encodings map[linux.Addr]byte // by the address of a CIE
}

// indexed uses the search table in .eh_frame_hdr.
func (r frameReader) indexed() (table, bool) {
	base := r.image.frameHeader.addr
	c := cursor{data: r.image.frameHeader.data, addr: base}
	h := c.take(4)
	if c.failed || h[0] != 1 || h[2] != encodingUdata4 || h[3] != encodingDataRel|encodingSdata4 {
		return table{}, false
	}
	c.pointer(h[1])
	entries := c.take(c.fixed(4) * 8)
	field := func(at int) linux.Addr { return base + linux.Addr(int32(le.Uint32(entries[at:]))) }
	return table{
		count: len(entries) / 8,
		start: func(i int) linux.Addr { return field(8 * i) },
		extent: func(i int) linux.Range {
			fde := r.image.at(field(8*i + 4))
			if f := r.extent(fde.frameRecord()); f.Start == field(8*i) {
				return f
			}
			return linux.Span(field(8*i), 0)
		},
	}, !c.failed
}

// extent returns the code that an FDE describes, and nothing for any other record.
func (r frameReader) extent(fde cursor) linux.Range {
	cie := fde.addr
	back := fde.fixed(4)
	if back == 0 {
		return linux.Range{}
	}
	cie -= linux.Addr(back)
	encoding, ok := r.encodings[cie]
	if !ok {
		c := r.image.at(cie)
		encoding = addressEncoding(c.frameRecord())
		r.encodings[cie] = encoding
	}
	if encoding&encodingFormat == encodingAbsolute && r.image.mode.narrow() {
		encoding |= encodingUdata4
	}
	start := fde.pointer(encoding)
	size := fde.pointer(encoding & encodingFormat)
	if fde.failed {
		return linux.Range{}
	}
	return linux.Span(start, uint64(size))
}

// addressEncoding returns how the FDEs of a CIE encode addresses.
func addressEncoding(cie cursor) byte {
	if id, version := cie.fixed(4), cie.fixed(1); id != 0 || version != 1 && version != 3 {
		return encodingOmit
	}
	augmentation, _, _ := bytes.Cut(cie.data, []byte{0})
	cie.take(uint64(len(augmentation)) + 1)
	for range 3 { // two alignment factors and the return address column
		cie.uvarint()
	}
	for _, letter := range augmentation {
		switch letter {
		case 'z':
			cie.uvarint()
		case 'L':
			cie.take(1)
		case 'P':
			cie.pointer(byte(cie.fixed(1)) & encodingFormat)
		case 'R':
			if b := cie.take(1); b != nil {
				return b[0]
			}
		case 'S':
		default:
			return encodingOmit
		}
	}
	if cie.failed {
		return encodingOmit
	}
	return encodingAbsolute
}

// frameRecord takes a CIE or an FDE, and returns what follows its length.
func (c *cursor) frameRecord() cursor {
	n := c.fixed(4)
	addr := c.addr
	return cursor{data: c.take(n), addr: addr}
}

func (c *cursor) pointer(encoding byte) linux.Addr {
	var base linux.Addr
	if encoding&encodingPCRel != 0 {
		base = c.addr
	}
	switch encoding &^ encodingPCRel {
	case encodingAbsolute, encodingUdata8, encodingSdata8:
		return base + linux.Addr(c.fixed(8))
	case encodingUdata4:
		return base + linux.Addr(c.fixed(4))
	case encodingSdata4:
		return base + linux.Addr(int32(c.fixed(4)))
	}
	c.fail()
	return 0
}
