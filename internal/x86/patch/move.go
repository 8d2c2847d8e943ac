package patch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/reprise-dev/reprise/internal/linux"
)

// JmpLen is the length of a jump with a 32-bit displacement.
const JmpLen = 5

var le = binary.LittleEndian

// Moved is code that was rewritten to run at another address.
type Moved struct {
	Code []byte
	Map  []Place // one for each instruction, then one for the end
}

// Place pairs the address of an instruction with that of its copy.
type Place struct{ Old, New linux.Addr }

// Jmp encodes a jump that stands at from. It reports false if to is out of reach.
func Jmp(from, to linux.Addr) ([]byte, bool) {
	rel, ok := displacement(from+JmpLen, to)
	if !ok {
		return nil, false
	}
	return le.AppendUint32([]byte{0xe9}, rel), true
}

func displacement(next, target linux.Addr) (uint32, bool) {
	d := int64(target - next)
	return uint32(d), d == int64(int32(d))
}

// Move rewrites the whole instructions in code, which stand at from, to run at to.
// It appends no jump back. A direct branch to any of the instructions but the first
// goes to its copy; all others keep their target. Calls push their original return
// address. Calls and loop instructions become several instructions, of which only
// the first has a Place.
func (m Mode) Move(code []byte, from, to linux.Addr) (Moved, error) {
	return (&mover{mode: m, to: to}).move(code, from)
}

func (m *mover) move(code []byte, from linux.Addr) (Moved, error) {
	for at := 0; at < len(code); {
		pc := from + linux.Addr(at)
		i, ok := m.mode.Decode(code[at:])
		if !ok {
			return Moved{}, fmt.Errorf("cannot move the code at %v: not a whole instruction", pc)
		}
		m.Map = append(m.Map, Place{pc, m.here()})
		if err := m.add(i, code[at:at+i.Len], pc); err != nil {
			return Moved{}, fmt.Errorf("cannot move the instruction at %v: %w", pc, err)
		}
		at += i.Len
	}
	if err := m.link(); err != nil {
		return Moved{}, fmt.Errorf("cannot move the code at %v to %v: %w", from, m.to, err)
	}
	m.Map = append(m.Map, Place{from + linux.Addr(len(code)), m.here()})
	return m.Moved, nil
}

type mover struct {
	Moved
	mode   Mode
	to     linux.Addr
	fixups []fixup
}

// A fixup is a 32-bit displacement to fill in once every instruction has its place.
type fixup struct {
	at     int
	next   linux.Addr // the end of the instruction that holds it
	target linux.Addr
	branch bool
}

func (m *mover) here() linux.Addr { return m.to + linux.Addr(len(m.Code)) }

func (m *mover) emit(code ...byte) { m.Code = append(m.Code, code...) }

func (m *mover) emitBranch(target linux.Addr, opcode ...byte) {
	m.emit(opcode...)
	m.emit(0, 0, 0, 0)
	m.fixups = append(m.fixups, fixup{len(m.Code) - 4, m.here(), target, true})
}

func (m *mover) add(i Inst, code []byte, pc linux.Addr) error {
	next := pc + linux.Addr(i.Len)
	switch {
	case i.Kind.isSite() || i.Kind == Trap:
		return fmt.Errorf("a %v must run where it stands", i.Kind)
	case i.Kind == Jump:
		m.emitBranch(i.Target(pc), 0xe9)
	case i.Kind == Branch && i.opcode&0xfff0 == 0xe0:
		// loop and jrcxz have no long form: taken, they skip the jump that skips ours.
		m.emit(code[:i.Len-1]...)
		m.emit(2, 0xeb, JmpLen)
		m.emitBranch(i.Target(pc), 0xe9)
	case i.Kind == Branch:
		m.emitBranch(i.Target(pc), 0x0f, 0x80|byte(i.opcode&0xf))
	case i.Kind == Call:
		m.pushAddress(next)
		m.emitBranch(i.Target(pc), 0xe9)
	case i.Kind == CallIndirect:
		return m.addIndirectCall(i, code, next)
	default:
		m.emit(code...)
		m.keepOperand(i, code, next)
	}
	return nil
}

// keepOperand keeps a rip-relative operand on its target. What was just emitted
// must end as the original instruction does, from the displacement on.
func (m *mover) keepOperand(i Inst, code []byte, next linux.Addr) {
	if i.ripAt != 0 {
		target := next + linux.Addr(int32(le.Uint32(code[i.ripAt:])))
		m.fixups = append(m.fixups, fixup{len(m.Code) - i.Len + int(i.ripAt), m.here(), target, false})
	}
}

func (m *mover) pushAddress(a linux.Addr) {
	m.Code = le.AppendUint32(append(m.Code, 0x68), uint32(a))
	if a > math.MaxInt32 && !m.mode.narrow() {
		m.storeOnStack(4, uint32(a>>32))
	}
}

// storeOnStack emits movl $value, offset(%rsp).
func (m *mover) storeOnStack(offset byte, value uint32) {
	m.Code = le.AppendUint32(append(m.Code, 0xc7, 0x44, 0x24, offset), value)
}

func (m *mover) addIndirectCall(i Inst, code []byte, next linux.Addr) error {
	const rsp, jmpDigit, pushDigit = 4, 4, 6
	if i.operandSize() == 2 || i.prefixes&prefixLock != 0 || m.mode.narrow() && i.prefixes&prefixAddress != 0 {
		return errors.New("the call has a prefix that changes its meaning")
	}
	operand := code[i.opcodeAt+2:]
	emit := func(digit, modrm byte, rest []byte) {
		for _, p := range code[:i.opcodeAt] {
			if p == 0x64 || p == 0x65 || p == 0x67 {
				m.emit(p)
			}
		}
		if i.rex != 0 {
			m.emit(i.rex)
		}
		m.emit(0xff, modrm&^0x38|digit<<3)
		m.emit(rest...)
		m.keepOperand(i, code, next)
	}
	if i.direct() {
		if i.rm() == rsp {
			return errors.New("the call's target is the stack pointer")
		}
		m.pushAddress(next)
		emit(jmpDigit, i.modrm, nil)
		return nil
	}

	// Pushing the operand first makes a bad pointer fault before anything has changed.
	emit(pushDigit, i.modrm, operand)
	m.storeOnStack(0, uint32(next))
	word := int64(linux.Arch(m.mode).Word())
	if !m.mode.narrow() {
		m.storeOnStack(4, uint32(next>>32))
	}
	if i.modrm&7 != 4 || operand[0]&7 != rsp || i.rex&rexB != 0 {
		emit(jmpDigit, i.modrm, operand)
		return nil
	}
	sib, offset := operand[0], signed(operand[1:])
	indexed := sib>>3&7 != 4 || i.rex&rexX != 0
	if !indexed && -2*word < offset && offset < 0 {
		return errors.New("the call's operand lies where its return address goes")
	}
	if offset+word > math.MaxInt32 {
		return errors.New("the call's operand is too far up the stack")
	}
	emit(jmpDigit, 0x84, le.AppendUint32([]byte{sib}, uint32(offset+word)))
	return nil
}

// signed reads a displacement of 0, 1 or 4 bytes.
func signed(b []byte) int64 {
	switch len(b) {
	case 1:
		return int64(int8(b[0]))
	case 4:
		return int64(int32(le.Uint32(b)))
	}
	return 0
}

func (m *mover) link() error {
	for _, f := range m.fixups {
		target := f.target
		for _, p := range m.Map[1:] {
			if f.branch && p.Old == f.target {
				target = p.New
			}
		}
		rel, ok := displacement(f.next, target)
		if !ok && !m.mode.narrow() { // 32-bit addresses wrap round
			return fmt.Errorf("%v is out of reach", target)
		}
		le.PutUint32(m.Code[f.at:], rel)
	}
	return nil
}

// Movable reports whether an instruction can run from a copy.
func Movable(inst Inst) bool {
	switch inst.Kind {
	case Plain, Jump, Branch, Call, JumpIndirect, CallIndirect, Return, Xgetbv:
		return true
	}
	return false
}

// Span is what a jump at the start of some code displaces.
type Span struct {
	Len      int   // bytes of instructions to move
	Interior []int // offsets within the jump where other code may enter
}

// Displaced works out the Span of code, and reports whether a jump can go there.
func (m Mode) Displaced(code []byte) (s Span, ok bool) {
	for s.Len < JmpLen {
		if s.Len > 0 {
			s.Interior = append(s.Interior, s.Len)
		}
		inst, ok := m.Decode(code[s.Len:])
		if !ok || !Movable(inst) {
			return s, false
		}
		s.Len += inst.Len
		switch inst.Kind {
		case Call, CallIndirect:
			return s, s.Len >= JmpLen // or every return would trap
		case Jump, JumpIndirect, Return:
			for offset := s.Len; offset < JmpLen; offset++ { // what follows may not be code
				s.Interior = append(s.Interior, offset)
			}
			return s, len(code) >= JmpLen
		}
	}
	return s, true
}

// MayBranchTo reports whether any bytes of code read as a direct jump or branch to the given offset in it.
// It does not know where instructions begin, so it can take data for a branch.
func MayBranchTo(code []byte, target int) bool {
	for i, op := range code {
		switch rest := code[i+1:]; {
		case op&0xf0 == 0x70 || op&0xfc == 0xe0 || op == 0xeb:
			if len(rest) >= 1 && i+2+int(int8(rest[0])) == target {
				return true
			}
		case op == 0xe9 || op&0xf0 == 0x80 && i > 0 && code[i-1] == 0x0f:
			if len(rest) >= 4 && i+5+int(int32(le.Uint32(rest))) == target {
				return true
			}
		}
	}
	return false
}
