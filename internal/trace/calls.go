package trace

import (
	"errors"
	"fmt"

	"github.com/reprise-dev/reprise/internal/linux"
)

// Numbers under which the agent records instructions as if they were system calls.
const (
	NrCPUID  = 0xff00 // its arguments are the leaf and the subleaf
	NrRDTSC  = 0xff01
	NrRDTSCP = 0xff02
	// NrVisit is a counter's. Its arguments are an instruction and the counter's index. Its result says
	// which visit of that instruction, since the last record or point, the thread is about to make.
	NrVisit = 0xff03
)

// The kinds of part in an agent's record.
const (
	PartWrite     = 0 // memory that the call wrote
	PartString    = 1 // the value of a string argument, without its NUL
	PartCompleted = 2 // memory that an asynchronous request wrote
)

// The fixed sizes in an agent's record.
const (
	CallHeaderSize = 16 // u32 size, u16 nr, u8 nargs, u8 nparts, i64 result
	PartHeaderSize = 16 // u64 addr, u32 len, u32 kind
)

// Call is one record of the agent.
type Call struct {
	Syscall
	Writes []Op // their Data aliases the record
	Size   int  // of the record, in bytes
}

// CallSeq is the number of record i, from 0, of e.Calls.
func (e *Event) CallSeq(i int) Seq { return e.Seq - Seq(e.NumCalls) + Seq(i) }

var errCallOverrun = errors.New("an agent record's contents do not match its size")

// ParseCall decodes the record at the start of b.
func ParseCall(b []byte) (Call, error) {
	if len(b) < CallHeaderSize {
		return Call{}, fmt.Errorf("an agent record is cut short at %d bytes", len(b))
	}
	size, nargs, nparts := int(le.Uint32(b)), int(b[6]), int(b[7])
	if size < CallHeaderSize || size%8 != 0 || size > len(b) {
		return Call{}, fmt.Errorf("an agent record claims %d bytes, with %d left", size, len(b))
	}
	c := Call{Syscall: Syscall{Nr: uint32(le.Uint16(b[4:])), Result: int64(le.Uint64(b[8:]))}, Size: size}
	b = b[CallHeaderSize:size]
	if nargs > len(c.Args) || 8*nargs > len(b) {
		return Call{}, errCallOverrun
	}
	for i := range nargs {
		c.Args[i], b = le.Uint64(b), b[8:]
	}
	for range nparts {
		if len(b) < PartHeaderSize {
			return Call{}, errCallOverrun
		}
		addr, n, kind := linux.Addr(le.Uint64(b)), int(le.Uint32(b[8:])), le.Uint32(b[12:])
		b = b[PartHeaderSize:]
		if n > len(b) {
			return Call{}, errCallOverrun
		}
		switch kind {
		case PartWrite:
			c.Writes = append(c.Writes, Op{Kind: OpWrite, Addr: addr, Data: b[:n:n]})
		case PartCompleted:
			c.Writes = append(c.Writes, Completed(addr, b[:n:n]))
		case PartString:
			c.Strings = append(c.Strings, string(b[:n]))
		default:
			return Call{}, fmt.Errorf("an agent record has a part of unknown kind %d", kind)
		}
		b = b[(n+7)&^7:]
	}
	return c, nil
}
