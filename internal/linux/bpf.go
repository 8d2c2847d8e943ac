package linux

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// Filter is the code of a seccomp filter, which the kernel has found valid.
type Filter []byte

// SeccompData returns struct seccomp_data for the registers at the entry to a call.
func SeccompData(entry *Regs) []uint32 {
	data := []uint32{uint32(entry.OrigRax), entry.CallArch().Audit(), uint32(entry.Rip), uint32(entry.Rip >> 32)}
	for _, arg := range entry.RawArgs() {
		data = append(data, uint32(arg), uint32(arg>>32))
	}
	return data
}

// Run returns the filter's verdict on a prefix of SeccompData, or false if that depends on the rest.
func (f Filter) Run(data []uint32) (verdict uint32, sure bool) {
	var a, x uint32
	var memory [unix.BPF_MEMWORDS]uint32
	for pc := 0; ; pc += sizeSockFilter {
		code, k := f[pc], binary.LittleEndian.Uint32(f[pc+4:])
		operand := k
		if code&unix.BPF_X != 0 {
			operand = x
		}
		switch class := code & 7; class {
		case unix.BPF_LD, unix.BPF_LDX:
			switch code & 0xe0 {
			case unix.BPF_ABS:
				if int(k/4) >= len(data) {
					return 0, false
				}
				k = data[k/4]
			case unix.BPF_MEM:
				k = memory[k]
			case unix.BPF_LEN:
				k = 64
			}
			if class == unix.BPF_LD {
				a = k
			} else {
				x = k
			}
		case unix.BPF_ST:
			memory[k] = a
		case unix.BPF_STX:
			memory[k] = x
		case unix.BPF_ALU:
			if code&0xf0 == unix.BPF_DIV && operand == 0 {
				return 0, true
			}
			a = arithmetic(code&0xf0, a, operand)
		case unix.BPF_JMP:
			switch op := code & 0xf0; {
			case op == unix.BPF_JA:
			case op == unix.BPF_JEQ && a == operand, op == unix.BPF_JGT && a > operand,
				op == unix.BPF_JGE && a >= operand, op == unix.BPF_JSET && a&operand != 0:
				k = uint32(f[pc+2])
			default:
				k = uint32(f[pc+3])
			}
			pc += int(k) * sizeSockFilter
		case unix.BPF_RET:
			if code&unix.BPF_A != 0 {
				return a, true
			}
			return k, true
		case unix.BPF_MISC:
			if code&unix.BPF_TXA != 0 {
				a = x
			} else {
				x = a
			}
		}
	}
}

func arithmetic(op byte, a, b uint32) uint32 {
	switch op {
	case unix.BPF_ADD:
		return a + b
	case unix.BPF_SUB:
		return a - b
	case unix.BPF_MUL:
		return a * b
	case unix.BPF_DIV:
		return a / b
	case unix.BPF_OR:
		return a | b
	case unix.BPF_AND:
		return a & b
	case unix.BPF_XOR:
		return a ^ b
	case unix.BPF_LSH:
		return a << (b & 31)
	case unix.BPF_RSH:
		return a >> (b & 31)
	}
	return -a
}
