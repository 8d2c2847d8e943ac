package probe

// Where a condition finds the program's values of what it may change.
const (
	// SavedRdx follows SavedRax and SavedRcx.
	SavedRdx = savedRdx
	// savedFlags holds what lahf and seto give.
	savedFlags = savedArea - 8
)

// rescue ends a condition: it restores the flags and rdx.
var rescue = Load(append(Load(nil, rax, savedFlags), 0x04, 0x7f, 0x9e), rdx, savedRdx) // add $0x7f, %al; sahf

// Condition makes a probe's test of body, which is position-independent code
// that leaves 0 in rcx if the visit passes. body may change rax, rcx, rdx, the
// arithmetic flags and up to 8 KiB at TestData, and may not use the stack. Every
// other register has the program's value. If body faults, the visit passes.
func Condition(p *Probe, body []byte) {
	code := append(Store(nil, rdx, savedRdx), 0x9f, 0x0f, 0x90, 0xc0) // lahf; seto %al
	p.Test, p.mayFault = append(append(Store(code, rax, savedFlags), body...), rescue...), true
}
