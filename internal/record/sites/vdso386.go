package sites

import (
	"debug/elf"
	"errors"
	"fmt"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// vdsoCalls386 gives the number of the call that does the work of each function, from <asm/unistd_32.h>.
var vdsoCalls386 = map[string]uint32{
	"__vdso_time": 13, "__vdso_gettimeofday": 78, "__vdso_clock_gettime": 265, "__vdso_clock_getres": 266,
	"__vdso_getcpu": 318, "__vdso_clock_gettime64": 403, "__vdso_clock_getres_time64": 406,
}

const int80 = "\xcd\x80"

// rewrite386 replaces each function of the 32-bit vDSO by its system call.
func rewrite386(image []byte, symbols []elf.Symbol, frames *elf.Section) error {
	spare := uint64(len(image) - len(proc.VDSOEnd386)) // the padding that ends the image is used from the top down
	if !cpu.Blank(image[spare:]) {
		return errors.New("the kernel's 32-bit vDSO has no room at its end")
	}
	copy(image[spare:], proc.VDSOEnd386)
	for _, sym := range symbols {
		nr, isCall := vdsoCalls386[sym.Name]
		var code []byte
		switch {
		case isCall:
			// mov %ebx, %edx; mov 4(%esp), %ebx; mov 8(%esp), %ecx; mov $nr, %eax
			code = append(le.AppendUint32([]byte("\x89\xda\x8b\x5c\x24\x04\x8b\x4c\x24\x08\xb8"), nr), int80+proc.VDSOReturn386...)
		case sym.Name == "__kernel_vsyscall": // sysenter and syscall return to the kernel's own vDSO, which replay lacks
			code = []byte(int80 + "\xc3")
		case sym.Name == "__vdso_getrandom":
			code = []byte("\xb8\xda\xff\xff\xff\xc3") // mov $-ENOSYS, %eax; ret
		default:
			continue
		}
		if size := uint64(len(code)); size > sym.Size {
			spare -= size
			if !cpu.Blank(image[spare:][:size]) || sym.Size < patch.JmpLen {
				return fmt.Errorf("the kernel's 32-bit vDSO has no room to replace %s", sym.Name)
			}
			copy(image[spare:], code)
			code, _ = patch.Jmp(linux.Addr(sym.Value), linux.Addr(spare))
		}
		copy(image[sym.Value:], code)
		clearUnwindRules(image, frames, sym.Value)
	}
	return nil
}
