package cpu

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/reprise-dev/reprise/internal/trace"
)

// feature is a cpuid bit that stands for instructions.
type feature struct {
	name          string
	leaf, subleaf uint32
	register, bit int
}

const eax, ebx, ecx, edx = 0, 1, 2, 3

func (f feature) in(c *trace.CPU) bool {
	l := Answer(c, f.leaf, f.subleaf)
	return [4]uint32{l.Eax, l.Ebx, l.Ecx, l.Edx}[f.register]>>f.bit&1 != 0
}

// features follows the description of cpuid in Intel's manual, volume 2, and AMD's, volume 3.
var features = func() (all []feature) {
	type bits = [32]string
	for _, r := range []struct {
		leaf, subleaf uint32
		register      int
		names         bits
	}{
		{1, 0, ecx, bits{0: "SSE3", 1: "PCLMUL", 9: "SSSE3", 12: "FMA", 13: "CMPXCHG16B", 19: "SSE4.1", 20: "SSE4.2", 22: "MOVBE",
			23: "POPCNT", 25: "AES", 26: "XSAVE", 28: "AVX", 29: "F16C"}},
		{7, 0, ebx, bits{0: "FSGSBASE", 3: "BMI1", 5: "AVX2", 8: "BMI2", 16: "AVX-512", 17: "AVX-512 DQ", 19: "ADX", 21: "AVX-512 IFMA",
			23: "CLFLUSHOPT", 24: "CLWB", 28: "AVX-512 CD", 29: "SHA", 30: "AVX-512 BW", 31: "AVX-512 VL"}},
		{7, 0, ecx, bits{1: "AVX-512 VBMI", 4: "protection keys", 6: "AVX-512 VBMI2", 8: "GFNI", 9: "VAES", 10: "VPCLMUL", 11: "AVX-512 VNNI",
			12: "AVX-512 BITALG", 14: "AVX-512 VPOPCNTDQ", 27: "MOVDIRI", 28: "MOVDIR64B"}},
		{7, 0, edx, bits{8: "AVX-512 VP2INTERSECT", 14: "SERIALIZE", 23: "AVX-512 FP16", 24: "AMX"}},
		{7, 1, eax, bits{0: "SHA-512", 1: "SM3", 2: "SM4", 4: "AVX-VNNI", 5: "AVX-512 BF16", 7: "CMPCCXADD", 23: "AVX-IFMA"}},
		{7, 1, edx, bits{4: "AVX-VNNI-INT8", 5: "AVX-NE-CONVERT", 10: "AVX-VNNI-INT16", 19: "AVX10", 21: "APX"}},
		{0xd, 1, eax, bits{1: "XSAVEC"}},
		{extended + 1, 0, ecx, bits{0: "LAHF", 5: "LZCNT", 6: "SSE4a", 11: "XOP", 16: "FMA4", 21: "TBM"}},
	} {
		for bit, name := range r.names {
			if name != "" {
				all = append(all, feature{name, r.leaf, r.subleaf, r.register, bit})
			}
		}
	}
	return all
}()

// registerFiles names the bits of XCR0.
var registerFiles = [64]string{AVX: "AVX", 3: "MPX", 4: "MPX", Opmask: "AVX-512", ZMMHigh: "AVX-512", ZMMExtra: "AVX-512",
	keys: "protection keys", 17: "AMX", 18: "AMX", 19: "APX"}

// CanReplay explains why this processor cannot run what was recorded on c, if it cannot.
func CanReplay(c *trace.CPU) error { return compare(c, here()) }

func compare(recorded, ours *trace.CPU) error {
	remedy := fmt.Sprintf("replay on one like %s", recorded.Model)
	portable := IsPortable(recorded)
	if !portable {
		remedy += ", or record again with --portable"
	}
	var lacking []string
	for _, f := range features {
		// Without AVX-512, its extensions go without saying.
		if f.in(recorded) && !f.in(ours) && (!strings.HasPrefix(f.name, "AVX-512 ") || ours.XCR0>>Opmask&1 != 0) {
			lacking = append(lacking, f.name)
		}
	}
	if len(lacking) > 0 {
		return fmt.Errorf("this processor lacks %s, which the recorded program could use; %s", strings.Join(lacking, ", "), remedy)
	}
	for bit := uint32(AVX); bit < 64; bit++ {
		name := cmp.Or(registerFiles[bit], fmt.Sprintf("XSAVE component %d", bit))
		switch then, now := recorded.XCR0>>bit&1 != 0, ours.XCR0>>bit&1 != 0; {
		case then && !now:
			return fmt.Errorf("this processor or its kernel lacks the registers of %s, which the recorded program could use; %s", name, remedy)
		case now && !then && !portable:
			return fmt.Errorf("this processor has the registers of %s, and the recorded program could see that its own had not; %s", name, remedy)
		case then && Answer(recorded, 0xd, bit).Ebx != Answer(ours, 0xd, bit).Ebx:
			return fmt.Errorf("this processor saves the registers of %s in another layout than the recorded program saw; %s", name, remedy)
		}
	}
	return nil
}
