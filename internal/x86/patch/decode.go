package patch

import "github.com/reprise-dev/reprise/internal/linux"

// MaxLen is the length of the longest instruction.
const MaxLen = 15

// window holds the longest run of prefixes plus the longest encoding after it,
// so the decoder can read ahead freely and compare lengths once.
type window [32]byte

// Decode decodes the instruction at the start of code. It reports false
// if that is cut short or has no known length. Success does not promise that a
// processor implements the instruction.
func (m Mode) Decode(code []byte) (Inst, bool) {
	var i Inst
	if !i.decode(m, code) {
		return Inst{}, false
	}
	return i, true
}

func (i *Inst) decode(m Mode, code []byte) bool {
	*i = Inst{mode: m}
	forms := oneByteForms
	if m.narrow() {
		forms = oneByteForms32
	}
	var padded window
	w := &padded
	if len(code) >= len(w) {
		w = (*window)(code)
	} else {
		copy(w[:], code)
	}

	n := 0
	form := forms[w[0]]
	for form == formRex || form == formPrefix {
		if i.rex != 0 {
			i.prefixes |= prefixUseless
			i.rex = 0
		}
		if form == formRex {
			i.rex = w[n]
		}
		i.prefixes |= prefixBits[w[n]]
		n++
		if n == MaxLen {
			return false
		}
		form = forms[w[n]]
	}
	i.opcodeAt, i.opcode = uint8(n), uint16(w[n])
	n++
	if form == formEscape {
		form, n = i.escape(w, n)
	}
	if form == formInvalid {
		return false
	}
	i.Len = i.operands(w, n, form)
	if i.Len > min(len(code), MaxLen) || !i.classify() {
		return false
	}
	if m.narrow() {
		i.classify32(w[i.Len-1])
	}
	return true
}

// escape reads the rest of a longer opcode from n on. It returns its form and its end.
func (i *Inst) escape(w *window, n int) (form byte, end int) {
	first, next := w[n-1], w[n]
	i.opcode = otherMap
	switch {
	case first == 0x0f && next == 0x38:
		return formModRM, n + 2
	case first == 0x0f && next == 0x3a:
		return formModRMImm8, n + 2
	case first == 0x0f:
		i.opcode = 0x0f00 | uint16(next)
		if next == 0x78 && i.prefixes&(prefixOperand|prefixRepne) != 0 {
			return formModRM16, n + 1 // extrq, insertq
		}
		return twoByteForms[next], n + 1
	case first == 0x8f && next&0x38 == 0:
		i.opcode = 0x8f // pop
		return formModRM, n
	case i.mode.narrow() && first != 0x8f && next < 0xc0:
		i.opcode = uint16(first) // les, lds, bound
		return formModRM, n
	case i.rex != 0 || i.prefixes&(prefixOperand|prefixRep|prefixRepne|prefixLock) != 0:
		return formInvalid, n
	case first == 0xc5:
		return vectorForm(1, w[n+1]), n + 2
	case first == 0xc4:
		return vectorForm(next&0x1f, w[n+2]), n + 3
	case first == 0x62:
		return vectorForm(next&7, w[n+3]), n + 4
	}
	return xopForm(next & 0x1f), n + 3
}

// operands reads the operands that start at n, and returns their end.
func (i *Inst) operands(w *window, n int, form byte) int {
	switch form {
	case formModRM:
		return i.address(w, n)
	case formModRMImm8:
		return i.address(w, n) + 1
	case formModRM16:
		return i.address(w, n) + 2
	case formModRM32:
		return i.address(w, n) + 4
	case formModRMImm:
		return i.address(w, n) + min(i.operandSize(), 4)
	case formGroup3:
		n = i.address(w, n)
		if i.digit() > 1 {
			return n
		}
		if i.opcode == 0xf6 {
			return n + 1
		}
		return n + min(i.operandSize(), 4)
	case formImm8, formControl:
		return n + 1
	case formImm16:
		return n + 2
	case formEnter:
		return n + 3
	case formImm:
		return n + min(i.operandSize(), 4)
	case formImmFull:
		i.WideImmediate = i.rex&rexW != 0
		return n + i.operandSize()
	case formAddress:
		size := int(linux.Arch(i.mode).Word())
		if i.prefixes&prefixAddress != 0 {
			size /= 2
		}
		return n + size
	case formFar:
		return n + i.operandSize() + 2
	case formRel8:
		i.Kind, i.rel = Branch, int32(int8(w[n]))
		return n + 1
	case formRel32:
		i.Kind, i.rel = Branch, int32(le.Uint32(w[n:]))
		return n + 4
	}
	return n
}

// address reads ModRM at n, with any SIB and displacement, and returns their end.
func (i *Inst) address(w *window, n int) int {
	i.modrm = w[n]
	n++
	mod, base := i.modrm>>6, i.modrm&7
	if mod == 3 {
		return n
	}
	if i.mode.narrow() && i.prefixes&prefixAddress != 0 {
		return i.address16(n)
	}
	if base == 4 {
		base = w[n] & 7
		n++
	} else if mod == 0 && base == 5 && !i.mode.narrow() {
		i.ripAt = uint8(n)
	}
	switch {
	case mod == 1:
		return n + 1
	case mod == 2 || base == 5:
		return n + 4
	}
	return n
}

// classify settles Kind, and reports false for the holes in opcode groups.
func (i *Inst) classify() bool {
	switch i.opcode {
	case 0xe9, 0xeb:
		i.Kind = Jump
	case 0xe8:
		i.Kind = Call
	case 0xc2, 0xc3:
		i.Kind = Return
	case 0x9c, 0x9d:
		i.Kind = Pushf
	case 0x6c, 0x6d, 0x6e, 0x6f, 0xa4, 0xa5, 0xa6, 0xa7, 0xaa, 0xab, 0xac, 0xad, 0xae, 0xaf:
		if i.prefixes&(prefixRep|prefixRepne) != 0 {
			i.Kind = Rep
		}
	case 0xca, 0xcb, 0xcc, 0xcd, 0xcf, 0xf1, 0xf4, 0xfa, 0x0f07, 0x0f0b, 0x0f34, 0x0f35, 0x0fb9, 0x0fff:
		i.Kind = Trap
	case 0x8d:
		return !i.direct()
	case 0xc6, 0xc7:
		if i.opcode == 0xc7 && i.modrm == 0xf8 {
			i.Kind = Trap // xbegin
		}
		return i.digit() == 0 || i.modrm == 0xf8
	case 0xfe:
		return i.digit() < 2
	case 0xff:
		i.Kind = [8]Kind{2: CallIndirect, 3: Trap, 4: JumpIndirect, 5: Trap}[i.digit()]
		return i.digit() != 7 && (i.Kind != Trap || !i.direct())
	case 0x0f01:
		i.classifySystem()
	case 0x0f03:
		i.Kind, i.Reg, i.Width = Lsl, i.reg(), i.operandSize()
	case 0x0f05:
		i.Kind = Syscall
	case 0x0f31:
		i.Kind = Rdtsc
	case 0x0fa2:
		i.Kind = Cpuid
	case 0x0fc7:
		i.classifyRandom()
	}
	// Intel and AMD disagree on the length and meaning of a 16-bit branch.
	return !i.Kind.isDirect() || i.operandSize() != 2
}

func (i *Inst) classifySystem() {
	switch i.modrm {
	case 0xd0:
		i.Kind = Xgetbv
	case 0xf9:
		i.Kind = Rdtscp
	}
}

func (i *Inst) classifyRandom() {
	if !i.direct() || i.digit() < 6 {
		return
	}
	switch repeat := i.prefixes & (prefixRep | prefixRepne); {
	case repeat == 0 && i.digit() == 6:
		i.Kind, i.Reg, i.Width = Rdrand, i.rm(), i.operandSize()
	case repeat == 0:
		i.Kind, i.Reg, i.Width = Rdseed, i.rm(), i.operandSize()
	case repeat == prefixRep && i.digit() == 7:
		i.Kind, i.Reg, i.Width = Rdpid, i.rm(), 8
	}
}
