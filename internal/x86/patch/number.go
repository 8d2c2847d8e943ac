package patch

// syscallNumber returns the constant in rax at step n, or -1. It follows register
// copies back through code that has one way in.
func (f *function) syscallNumber(n int) int {
	const furthest = 16 // instructions; the six arguments are set up in fewer
	holder := 0
	for k := n - 1; k >= max(0, n-furthest) && f.marks[f.steps[k+1].at]&markTarget == 0; k-- {
		s := &f.steps[k]
		written, ok := s.destination()
		if !ok {
			return -1
		}
		if written != holder {
			continue
		}
		switch code := f.bytes(s); {
		case s.operandSize() == 2:
			return -1
		case s.opcode&^7 == 0xb8 && !s.WideImmediate, s.opcode == 0xc7:
			return max(-1, int(int32(le.Uint32(code[s.Len-4:]))))
		case (s.opcode == 0x31 || s.opcode == 0x33) && s.direct() && s.reg() == s.rm():
			return 0
		case s.opcode == 0x89:
			holder = s.reg()
		case s.opcode == 0x8b && s.direct():
			holder = s.rm()
		default:
			return -1
		}
	}
	return -1
}

const noRegister = -1

// destination returns the general register that i writes, or noRegister.
// It knows only the instructions that commonly set up a system call.
func (i *Inst) destination() (reg int, ok bool) {
	switch i.opcode {
	case 0x03, 0x0b, 0x23, 0x2b, 0x33, 0x63, 0x8b, 0x8d, 0x0fb6, 0x0fb7, 0x0fbe, 0x0fbf:
		return i.reg(), true
	case 0x01, 0x09, 0x21, 0x29, 0x31, 0x81, 0x83, 0x89, 0xc1, 0xc7:
		if i.direct() {
			return i.rm(), i.Kind == Plain
		}
		return noRegister, true
	case 0x80, 0x88, 0xc6:
		return noRegister, !i.direct()
	case 0xb8, 0xb9, 0xba, 0xbb, 0xbc, 0xbd, 0xbe, 0xbf:
		return int(i.opcode&7) | int(i.rex&rexB)<<3, true
	case 0x39, 0x3b, 0x84, 0x85, 0x0f10, 0x0f11, 0x0f28, 0x0f29, 0x0f57, 0x0fef:
		return noRegister, true
	}
	conditional := i.Kind == Branch && i.opcode&0xfff0 != 0xe0 // loop counts in rcx
	return noRegister, conditional || i.isNop()
}
