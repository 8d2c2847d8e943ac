package gdb

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

var le = binary.LittleEndian

// register is one register as debuggers see it.
type register struct {
	feature, name, kind string
	size                int
	// word indexes linux.Regs. If it is negative, the value is stored bytes at offset in the XSAVE layout.
	word, offset, stored int
}

// generalNames lists the general registers by GDB's numbers. They begin every description.
var generalNames = [...]string{
	linux.AMD64: "rax rbx rcx rdx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15 rip eflags cs ss ds es fs gs",
	linux.I386:  "rax rcx rdx rbx rsp rbp rsi rdi rip eflags cs ss ds es fs gs",
}

// is reports whether r is one of some general registers, or the 32-bit half of one.
func (r *register) is(names ...string) bool {
	return r.word >= 0 && slices.Contains(names, linux.RegNames[r.word])
}

// Offsets into the XSAVE layout, from Intel's manual, volume 1, 13.4.
const (
	xsaveStatus = 2
	xsaveTag    = 4
	xsaveMxcsr  = 24
	xsaveInUse  = 512
)

// describeRegisters lists the registers of a processor with the given XCR0 and layout.
func describeRegisters(arch linux.Arch, xcr0 uint64, parts [8]cpu.Part) (all []register) {
	general := func(feature, name, kind string, size int) {
		word := slices.Index(linux.RegNames[:], name)
		if arch == linux.I386 {
			name = strings.NewReplacer("orig_r", "orig_e", "r", "e").Replace(name)
		}
		all = append(all, register{feature, name, kind, size, word, 0, 0})
	}
	word, vectors := int(arch.Word()), arch.Registers()
	saved := func(feature, name, kind string, size, offset, stored int) {
		all = append(all, register{feature, name, kind, size, -1, offset, stored})
	}
	series := func(feature, format, kind string, first, n, size, offset, stride int) {
		for i := range n {
			saved(feature, fmt.Sprintf(format, first+i), kind, size, offset+i*stride, size)
		}
	}
	for n, name := range strings.Fields(generalNames[arch]) {
		switch {
		case name == "rbp" || name == "rsp":
			general("core", name, "data_ptr", word)
		case name == "rip":
			general("core", name, "code_ptr", word)
		case n < arch.Registers():
			general("core", name, fmt.Sprint("int", arch.Bits()), word)
		case name == "eflags":
			general("core", name, "i386_eflags", 4)
		default:
			general("core", name, "int32", 4)
		}
	}
	series("core", "st%d", "i387_ext", 0, 8, 10, parts[cpu.X87].Offset, 16)
	for _, r := range []struct {
		name           string
		offset, stored int
	}{{"fctrl", 0, 2}, {"fstat", xsaveStatus, 2}, {"ftag", xsaveTag, 1}, {"fiseg", 12, 4}, {"fioff", 8, 4},
		{"foseg", 20, 4}, {"fooff", 16, 4}, {"fop", 6, 2}} {
		saved("core", r.name, "int", 4, r.offset, r.stored)
	}
	series("sse", "xmm%d", "vec128", 0, vectors, 16, parts[cpu.SSE].Offset, 16)
	saved("sse", "mxcsr", "int", 4, xsaveMxcsr, 4)
	general("linux", "orig_rax", "int", word)
	if arch == linux.AMD64 {
		general("segments", "fs_base", "int", 8)
		general("segments", "gs_base", "int", 8)
	}
	has := func(bit int) bool { return xcr0>>bit&1 != 0 && parts[bit].Size > 0 }
	if has(cpu.AVX) {
		series("avx", "ymm%dh", "uint128", 0, vectors, 16, parts[cpu.AVX].Offset, 16)
	}
	if has(cpu.ZMMExtra) {
		extra, extras := parts[cpu.ZMMExtra].Offset, 2*vectors-16
		series("avx512", "xmm%d", "vec128", 16, extras, 16, extra, 64)
		series("avx512", "ymm%dh", "uint128", 16, extras, 16, extra+16, 64)
		series("avx512", "k%d", "uint64", 0, 8, 8, parts[cpu.Opmask].Offset, 8)
		series("avx512", "zmm%dh", "v2ui128", 0, vectors, 32, parts[cpu.ZMMHigh].Offset, 32)
		series("avx512", "zmm%dh", "v2ui128", 16, extras, 32, extra+32, 64)
	}
	return all
}

func (r *register) get(regs *linux.Regs, xstate []byte) []byte {
	if r.word >= 0 {
		return le.AppendUint64(nil, regs.Words()[r.word])[:r.size]
	}
	value := make([]byte, r.size)
	switch {
	case r.offset+r.stored > len(xstate):
	case r.offset == xsaveTag:
		le.PutUint16(value, fullTag(xstate))
	default:
		copy(value, xstate[r.offset:][:r.stored])
	}
	return value
}

// set changes regs or xstate, given a value of the register's size.
func (r *register) set(regs *linux.Regs, xstate, value []byte) {
	switch {
	case r.word >= 0:
		var wide [8]byte
		copy(wide[:], value)
		regs.Words()[r.word] = le.Uint64(wide[:])
		return
	case max(r.offset+r.stored, xsaveInUse+1) > len(xstate):
		return
	case r.offset == xsaveTag:
		xstate[xsaveTag] = 0
		for i := range 8 {
			if le.Uint16(value)>>(2*i)&3 != tagEmpty {
				xstate[xsaveTag] |= 1 << i
			}
		}
	default:
		copy(xstate[r.offset:][:r.stored], value)
	}
	// The kernel ignores a register file that is not marked as in use.
	xstate[xsaveInUse] |= 1<<cpu.X87 | 1<<cpu.SSE
	for bit, part := range cpu.Parts() {
		if part.Offset <= r.offset && r.offset < part.Offset+part.Size {
			xstate[xsaveInUse] |= 1 << bit
		}
	}
}

// The x87's tags.
const tagValid, tagZero, tagSpecial, tagEmpty = 0, 1, 2, 3

// fullTag expands XSAVE's one bit per x87 register into the two that debuggers show.
func fullTag(xstate []byte) (word uint16) {
	top := int(le.Uint16(xstate[xsaveStatus:]) >> 11 & 7)
	for i := range 8 {
		value := xstate[cpu.Parts()[cpu.X87].Offset+16*((i-top)&7):]
		fraction, exponent := le.Uint64(value), le.Uint16(value[8:])&0x7fff
		tag := uint16(tagValid)
		switch {
		case xstate[xsaveTag]>>i&1 == 0:
			tag = tagEmpty
		case exponent == 0 && fraction == 0:
			tag = tagZero
		case exponent == 0 || exponent == 0x7fff || fraction>>63 == 0:
			tag = tagSpecial
		}
		word |= tag << (2 * i)
	}
	return word
}

const vectorTypes = `<vector id="v4f" type="ieee_single" count="4"/><vector id="v2d" type="ieee_double" count="2"/>
<vector id="v16i8" type="int8" count="16"/><vector id="v8i16" type="int16" count="8"/>
<vector id="v4i32" type="int32" count="4"/><vector id="v2i64" type="int64" count="2"/>
<union id="vec128"><field name="v4_float" type="v4f"/><field name="v2_double" type="v2d"/>
<field name="v16_int8" type="v16i8"/><field name="v8_int16" type="v8i16"/><field name="v4_int32" type="v4i32"/>
<field name="v2_int64" type="v2i64"/><field name="uint128" type="uint128"/></union>
`

func featureTypes(feature string) string {
	switch feature {
	case "core":
		text := `<flags id="i386_eflags" size="4">`
		for bit, name := range strings.Fields("CF - PF - AF - ZF SF TF IF DF OF - - NT - RF VM AC VIF VIP ID") {
			if name != "-" {
				text += fmt.Sprintf(`<field name="%s" start="%d" end="%d"/>`, name, bit, bit)
			}
		}
		return text + "</flags>\n"
	case "sse":
		return vectorTypes
	case "avx512":
		return vectorTypes + `<vector id="v2ui128" type="uint128" count="2"/>` + "\n"
	}
	return ""
}

// targetDescription returns target.xml and the files that it includes. Delve
// reads no inline feature, and no include once the xi namespace is declared.
func targetDescription(arch linux.Arch, registers []register) map[string]string {
	files, includes := map[string]string{}, ""
	for n, r := range registers {
		name := r.feature + ".xml"
		if files[name] == "" {
			includes += fmt.Sprintf("<xi:include href=%q/>\n", name)
			files[name] = fmt.Sprintf("<feature name=\"org.gnu.gdb.i386.%s\">\n%s", r.feature, featureTypes(r.feature))
		}
		group := ""
		switch {
		case r.name == "mxcsr":
			group = ` group="vector"`
		case r.word < 0 && r.kind == "int":
			group = ` group="float"`
		}
		files[name] += fmt.Sprintf("<reg name=%q bitsize=\"%d\" type=%q regnum=\"%d\"%s/>\n", r.name, 8*r.size, r.kind, n, group)
	}
	for name := range files {
		files[name] += "</feature>\n"
	}
	files["target.xml"] = "<?xml version=\"1.0\"?>\n<!DOCTYPE target SYSTEM \"gdb-target.dtd\">\n<target>\n" +
		"<architecture>" + [...]string{linux.AMD64: "i386:x86-64", linux.I386: "i386"}[arch] + "</architecture>\n<osabi>GNU/Linux</osabi>\n" + includes + "</target>\n"
	return files
}
