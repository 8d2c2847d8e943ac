package patch

import (
	"bytes"
	"debug/elf"
)

// CallsVsyscall reports whether an executable's code loads the address of a function in the vsyscall page, as glibc did before 2.14.
func CallsVsyscall(f *elf.File) bool {
	text := f.Section(".text")
	if text == nil {
		return false
	}
	code, _ := text.Data() // what cannot be read cannot be run
	for from := 0; ; from++ {
		const tail, before = "\x60\xff", 5 // of mov $0xffffffffff600x00, %reg
		i := bytes.Index(code[from:], []byte(tail))
		if i < 0 {
			return false
		}
		if from += i; from >= before {
			if mov := code[from-before:]; mov[0]&^1 == 0x48 && mov[1] == 0xc7 && mov[2]&^7 == 0xc0 && mov[3] == 0 && mov[4]&^0xc == 0 {
				return true
			}
		}
	}
}
