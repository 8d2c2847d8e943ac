package gdb

import (
	"bufio"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// maxPacket is the PacketSize that we announce.
const maxPacket = 0x20000

const interruptByte = 3

// Replies. GDB shows no error numbers, so these only serve logs.
const (
	replyOK        = "OK"
	replyUnknown   = ""
	replyRefused   = "E01"
	replyMalformed = "E16"
)

var (
	errChecksum = errors.New("bad checksum")
	errTooLong  = errors.New("packet too long")
)

// readPacket returns the next packet's body, and calls interrupt for each Ctrl-C before it.
func readPacket(r *bufio.Reader, interrupt func()) (string, error) {
	for {
		c, err := r.ReadByte()
		if err != nil {
			return "", err
		}
		if c == '$' {
			break
		}
		if c == interruptByte {
			interrupt()
		}
	}
	var body []byte
	for {
		c, err := r.ReadByte()
		if err != nil {
			return "", err
		}
		if c == '#' {
			break
		}
		if len(body) <= maxPacket {
			body = append(body, c)
		}
	}
	digits, err := r.Peek(2)
	if err != nil {
		return "", err
	}
	sum, err := strconv.ParseUint(string(digits), 16, 8)
	_, _ = r.Discard(2)
	switch text := string(body); {
	case len(text) > maxPacket:
		return "", errTooLong
	case err != nil || byte(sum) != checksum(text):
		return "", errChecksum
	default:
		return text, nil
	}
}

func checksum(body string) (sum byte) {
	for i := range len(body) {
		sum += body[i]
	}
	return sum
}

func frame(body string) string { return fmt.Sprintf("$%s#%02x", body, checksum(body)) }

// escape quotes binary data. Delve takes '{' for an escape too.
func escape(data []byte) string {
	out := make([]byte, 0, len(data)+len(data)/16)
	for _, c := range data {
		switch c {
		case '#', '$', '}', '{', '*':
			out = append(out, '}', c^0x20)
		default:
			out = append(out, c)
		}
	}
	return string(out)
}

func toHex(text string) string { return hex.EncodeToString([]byte(text)) }

// fields takes a packet's arguments apart. After a mistake it yields zeroes and sets bad.
type fields struct {
	rest string
	bad  bool
}

// text consumes up to and including sep, or everything if sep is empty or absent.
func (f *fields) text(sep string) (field string) {
	if sep == "" {
		field, f.rest = f.rest, ""
	} else {
		field, f.rest, _ = strings.Cut(f.rest, sep)
	}
	return field
}

func (f *fields) number(sep string) uint64 {
	n, err := strconv.ParseUint(f.text(sep), 16, 64)
	if err != nil {
		f.bad = true
		return 0
	}
	return n
}

func (f *fields) hex(sep string) []byte {
	data, err := hex.DecodeString(f.text(sep))
	f.bad = f.bad || err != nil
	return data
}

func (f *fields) binary() (data []byte) {
	text := f.text("")
	for i := 0; i < len(text); i++ {
		c := text[i]
		if c == '}' {
			i++
			if i == len(text) {
				f.bad = true
				return nil
			}
			c = text[i] ^ 0x20
		}
		data = append(data, c)
	}
	return data
}
