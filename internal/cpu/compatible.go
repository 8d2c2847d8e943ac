package cpu

import (
	"fmt"

	"github.com/reprise-dev/reprise/internal/trace"
)

// feature is a cpuid bit that stands for instructions.
type feature struct {
	name          string
	leaf          uint32
	register, bit int
}

const ebx, ecx = 1, 2

var features = []feature{
	{"SSE3", 1, ecx, 0}, {"PCLMUL", 1, ecx, 1}, {"SSSE3", 1, ecx, 9}, {"FMA", 1, ecx, 12}, {"SSE4.1", 1, ecx, 19},
	{"SSE4.2", 1, ecx, 20}, {"MOVBE", 1, ecx, 22}, {"POPCNT", 1, ecx, 23}, {"AES", 1, ecx, 25}, {"AVX", 1, ecx, 28},
	{"F16C", 1, ecx, 29}, {"BMI1", 7, ebx, 3}, {"AVX2", 7, ebx, 5}, {"BMI2", 7, ebx, 8}, {"AVX-512", 7, ebx, 16},
	{"ADX", 7, ebx, 19}, {"SHA", 7, ebx, 29}, {"AVX-512 VBMI", 7, ecx, 1}, {"GFNI", 7, ecx, 8}, {"VAES", 7, ecx, 9},
	{"VPCLMUL", 7, ecx, 10},
}

// CanReplay explains why this processor cannot run what was recorded on c, if it cannot.
func CanReplay(c *trace.CPU) error {
	var ours [8][4]uint32
	for _, leaf := range []uint32{1, 7} {
		ours[leaf][0], ours[leaf][1], ours[leaf][2], ours[leaf][3] = cpuid(leaf, 0)
	}
	for _, f := range features {
		l := Answer(c, f.leaf, 0)
		if ([4]uint32{l.Eax, l.Ebx, l.Ecx, l.Edx}[f.register]&^ours[f.leaf][f.register])>>f.bit&1 != 0 {
			return fmt.Errorf("this processor lacks %s, which the recorded program could use; replay on one like %s", f.name, c.Model)
		}
	}
	if c.XCR0 != XCR0() {
		return fmt.Errorf("this processor saves other registers (XCR0 %#x) than the recording's did (%#x); replay on one like %s",
			XCR0(), c.XCR0, c.Model)
	}
	return nil
}
