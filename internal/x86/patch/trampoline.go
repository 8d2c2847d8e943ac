package patch

import "bytes"

// glibc's lazy-binding trampolines save the vector registers at 0x40(%rsp). What
// xsave writes depends on which registers the processor considers in use, and so on
// timing; fxsave always writes the same bytes, and needs no more room or alignment.
const (
	xsave   = "\x0f\xae\x64\x24\x40"
	xsavec  = "\x0f\xc7\x64\x24\x40"
	xrstor  = "\x0f\xae\x6c\x24\x40"
	fxsave  = "\x0f\xae\x44\x24\x40"
	fxrstor = "\x0f\xae\x4c\x24\x40"

	jumpToR11 = "\x41\xff\xe3"
)

var trampolineSwaps = map[string]string{xsave: fxsave, xsavec: fxsave, xrstor: fxrstor}

// trampoline returns the steps that save and restore, if f has just one such pair.
func (f *function) trampoline() []int {
	var pair []int
	for n := range f.steps {
		s := &f.steps[n]
		if (s.opcode == 0x0fae || s.opcode == 0x0fc7) && !s.direct() && s.digit() >= 4 {
			pair = append(pair, n)
		}
	}
	if !f.known || len(pair) != 2 || !f.setsFeatureMask(pair[0]) || !f.setsFeatureMask(pair[1]) {
		return nil
	}
	save, restore := string(f.bytes(&f.steps[pair[0]])), string(f.bytes(&f.steps[pair[1]]))
	if save != xsave && save != xsavec || restore != xrstor {
		return nil
	}
	// The TLS descriptor helpers have this shape too, but return, and need all of xsave.
	for n := pair[1]; n < len(f.steps); n++ {
		if bytes.HasSuffix(f.bytes(&f.steps[n]), []byte(jumpToR11)) {
			return pair
		}
	}
	return nil
}

// setsFeatureMask reports whether mov $imm,%eax; xor %edx,%edx comes before step n,
// with nothing between but the stores of rdx that clear the xsave header.
func (f *function) setsFeatureMask(n int) bool {
	const rdx = 2
	for n--; n > 0; n-- {
		if s := &f.steps[n]; s.opcode != 0x89 || s.direct() || s.reg() != rdx {
			return string(f.bytes(s)) == "\x31\xd2" && f.data[f.steps[n-1].at] == 0xb8
		}
	}
	return false
}
