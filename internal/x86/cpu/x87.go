package cpu

// Offsets of the x87 environment in an XSAVE image.
const controlAt, statusAt, tagsAt, opcodeAt, instructionAt, operandAt = 0, 2, 4, 6, 8, 16

// StoreEnvironment returns the 28 bytes that fnstenv would store, given the registers in xstate.
func StoreEnvironment(xstate []byte) (env []byte) {
	const reserved, empty = 0xffff << 16, 3
	word := func(at int) uint32 { return uint32(le.Uint16(xstate[at:])) }
	var tags uint32
	for n := range uint32(8) {
		tag := uint32(empty)
		if xstate[tagsAt]>>n&1 != 0 { // tags go by physical register, and the image by place in the stack
			tag = tagOf(xstate[x87At+16*((n-word(statusAt)>>11)&7):])
		}
		tags |= tag << (2 * n)
	}
	for _, field := range []uint32{word(controlAt) | reserved, word(statusAt) | reserved, tags | reserved,
		le.Uint32(xstate[instructionAt:]), word(opcodeAt) << 16, le.Uint32(xstate[operandAt:]), reserved} {
		env = le.AppendUint32(env, field)
	}
	return env
}

// tagOf classifies an 80-bit number.
func tagOf(number []byte) uint32 {
	const valid, zero, special = 0, 1, 2
	switch significand, exponent := le.Uint64(number), le.Uint16(number[8:])&0x7fff; {
	case exponent == 0 && significand == 0:
		return zero
	case exponent == 0 || exponent == 0x7fff || significand>>63 == 0:
		return special
	}
	return valid
}

// MaskExceptions does to xstate what fnstenv does to the registers, and reports whether that changed them.
func MaskExceptions(xstate []byte) bool {
	const all, pending = 0x3f, 0x8080
	if xstate[controlAt]&all == all {
		return false
	}
	xstate[controlAt] |= all
	le.PutUint16(xstate[statusAt:], le.Uint16(xstate[statusAt:])&^pending)
	return true
}
