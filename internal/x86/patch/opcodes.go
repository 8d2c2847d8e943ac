package patch

// What follows an opcode, after the maps in appendix A of the Intel SDM, volume 2.
const (
	formNone      = '.'
	formInvalid   = 'x'
	formPrefix    = 'p'
	formRex       = 'r'
	formEscape    = '*' // to another map
	formImm8      = 'b'
	formImm16     = 'w'
	formImm       = 'z' // 16 or 32 bits
	formImmFull   = 'v' // 16, 32 or 64 bits
	formEnter     = 'e'
	formAddress   = 'o'
	formFar       = 'f' // an offset and a segment
	formRel8      = 'j'
	formRel32     = 'J'
	formModRM     = 'm'
	formModRMImm8 = 'B'
	formModRM16   = 'W' // ModRM and two bytes
	formModRM32   = 'D' // ModRM and four bytes
	formModRMImm  = 'Z'
	formGroup3    = 'g' // only test has an immediate
	formControl   = 'c' // ModRM that names a register whatever its mod
)

const oneByteForms = "" +
	"mmmmbzxxmmmmbzx*" + // 00
	"mmmmbzxxmmmmbzxx" + // 10
	"mmmmbzpxmmmmbzpx" + // 20
	"mmmmbzpxmmmmbzpx" + // 30
	"rrrrrrrrrrrrrrrr" + // 40
	"................" + // 50
	"xx*mppppzZbB...." + // 60
	"jjjjjjjjjjjjjjjj" + // 70
	"BZxBmmmmmmmmmmm*" + // 80
	"..........x....." + // 90
	"oooo....bz......" + // a0
	"bbbbbbbbvvvvvvvv" + // b0
	"BBw.**BZe.w..bx." + // c0
	"mmmmxxx.mmmmmmmm" + // d0
	"jjjjbbbbJJxj...." + // e0
	"p.pp..gg......mm" //   f0

const twoByteForms = "" +
	"mmmmx.....x.xm.B" + // 00
	"mmmmmmmmmmmmmmmm" + // 10
	"ccccxxxxmmmmmmmm" + // 20
	"......x.*x*xxxxx" + // 30
	"mmmmmmmmmmmmmmmm" + // 40
	"mmmmmmmmmmmmmmmm" + // 50
	"mmmmmmmmmmmmmmmm" + // 60
	"BBBBmmm.mmxxmmmm" + // 70
	"JJJJJJJJJJJJJJJJ" + // 80
	"mmmmmmmmmmmmmmmm" + // 90
	"...mBmmm...mBmmm" + // a0
	"mmmmmmmmmmBmmmmm" + // b0
	"mmBmBBBm........" + // c0
	"mmmmmmmmmmmmmmmm" + // d0
	"mmmmmmmmmmmmmmmm" + // e0
	"mmmmmmmmmmmmmmmm" //   f0

// otherMap stands for every three-byte, VEX, EVEX and XOP opcode. All of them are Plain.
const otherMap = 0xffff

// The bits of a REX prefix.
const (
	rexB = 1 << iota
	rexX
	rexR
	rexW
)

type prefixSet uint8

const (
	prefixOperand prefixSet = 1 << iota
	prefixAddress
	prefixRep
	prefixRepne
	prefixLock
	prefixSegment
	prefixUseless // es, ss, or a REX that the processor ignores
)

var prefixBits = [256]prefixSet{
	0x66: prefixOperand, 0x67: prefixAddress, 0xf3: prefixRep, 0xf2: prefixRepne, 0xf0: prefixLock,
	0x2e: prefixSegment, 0x3e: prefixSegment, 0x64: prefixSegment, 0x65: prefixSegment,
	0x26: prefixUseless, 0x36: prefixUseless,
}

// vectorForm is the form of an opcode in one of the numbered maps of VEX and EVEX.
func vectorForm(number, opcode byte) byte {
	switch number {
	case 1:
		if form := twoByteForms[opcode]; form == formModRMImm8 || opcode == 0x77 {
			return form
		}
		return formModRM
	case 2, 5, 6:
		return formModRM
	case 3:
		return formModRMImm8
	}
	return formInvalid
}

// xopForm is the form of every opcode in an XOP map (AMD64 manual, volume 3, section 1.9).
func xopForm(number byte) byte {
	switch number {
	case 8:
		return formModRMImm8
	case 9:
		return formModRM
	case 10:
		return formModRM32
	}
	return formInvalid
}
