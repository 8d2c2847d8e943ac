package patch

import "slices"

// PauseCode is the instruction with which a spin-wait idles.
const PauseCode = "\xf3\x90"

// Countable returns what a counter's jump at the start of code would displace, and reports whether one can go there.
// Only the last instruction may branch, and not back among them, so each run of the first is a run of them all.
func Countable(code []byte) (Span, bool) {
	span, fits := Displaced(code)
	if !fits || span.Len < JmpLen {
		return span, false
	}
	for at := 0; at < span.Len; {
		inst, _ := Decode(code[at:])
		at += inst.Len
		switch inst.Kind {
		case Plain:
			// An x87 instruction leaves its own address in a register, which those of group 0f ae may save.
			if inst.opcode&^7 == 0xd8 || inst.opcode == 0x0fae || inst.SavesState() {
				return span, false
			}
		case Jump, Branch:
			if at < span.Len || slices.Contains(span.Interior, at+int(inst.rel)) {
				return span, false
			}
		default:
			return span, false
		}
	}
	return span, true
}
