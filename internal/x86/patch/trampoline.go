package patch

import (
	"bytes"

	"github.com/reprise-dev/reprise/internal/linux"
)

// glibc's lazy-binding trampolines save the vector registers at 0x40(%rsp). What xsave writes there depends on
// which registers the processor considers in use, and so on timing. This file rewrites them to go by the values.
const (
	xsave  = "\x0f\xae\x64\x24\x40"
	xsavec = "\x0f\xc7\x64\x24\x40"
	xrstor = "\x0f\xae\x6c\x24\x40"

	jumpToR11 = "\x41\xff\xe3"
	// savesOperands stores rcx, rdx, rsi and rdi, which our code may then use.
	savesOperands = "\x48\x89\x4c\x24\x08\x48\x89\x54\x24\x10\x48\x89\x74\x24\x18\x48\x89\x7c\x24\x20"
)

// Half is the part of a trampoline that a site is, if any. Such a site begins where xsave's mask is set.
type Half uint8

// The halves.
const (
	Saves Half = iota + 1
	Restores
)

// VectorSave says which registers a rewritten trampoline keeps.
type VectorSave struct {
	Mask uint32     // bits of XCR0
	Size uint32     // of their standard XSAVE image
	Via  linux.Addr // that many bytes below 2 GiB, which begin as zeros and are no part of the program's state
}

// Rewrite returns the code that replaces all of a trampoline's site. No other thread may run in the middle of it.
func (v VectorSave) Rewrite(s *Site) []byte {
	if s.Trampoline == Restores {
		return append(le.AppendUint32([]byte{0xb8}, v.Mask), s.Code[5:]...)
	}
	const nop = 0x90
	code := v.save()
	return append(code, bytes.Repeat([]byte{nop}, len(s.Code)-len(code))...)
}

// Begins returns the length of the code that saves, if code begins like it, and otherwise 0.
func (v VectorSave) Begins(code []byte) int {
	if save := v.save(); bytes.HasPrefix(code, save[:JmpLen]) {
		return len(save)
	}
	return 0
}

// save marks the upper lanes as in use only if they hold something, since restoring them slows SSE code down.
func (v VectorSave) save() (code []byte) {
	const mxcsrMaskAt, upperAt, onlySSE = 28, 576, 2
	load := func(opcode byte, value uint32) { code = le.AppendUint32(append(code, opcode), value) }
	load(0xbe, uint32(v.Via))                       // mov $via, %esi
	load(0xb8, v.Mask)                              // mov $mask, %eax
	code = append(code, 0x99, 0x0f, 0xae, 0x26)     // cdq; xsave (%rsi)
	load(0xbf, uint32(v.Via)+upperAt)               // mov $upper, %edi
	load(0xb9, (v.Size-upperAt)/8)                  // mov $words, %ecx
	code = append(code, 0x92, 0xf3, 0x48, 0xaf)     // xchg %eax, %edx; repe scasq
	code = append(code, 0x75, 0x02, 0xb2, onlySSE)  // jne on; mov $onlySSE, %dl
	code = append(code, 0x89, 0x96, 0, 2, 0, 0)     // mov %edx, 512(%rsi): the registers in use
	code = append(code, 0x89, 0x46, mxcsrMaskAt)    // mov %eax, 28(%rsi): this field differs by vendor
	code = append(code, 0x48, 0x8d, 0x7c, 0x24, 64) // lea 0x40(%rsp), %rdi
	load(0xb9, v.Size/8)                            // mov $words, %ecx
	return append(code, 0xf3, 0x48, 0xa5)           // rep movsq
}

// trampoline returns the sites that save and restore, by their last steps, if f has just one such pair.
func (f *function) trampoline() map[int]Site {
	var pair []int
	for n := range f.steps {
		s := &f.steps[n]
		if (s.opcode == 0x0fae || s.opcode == 0x0fc7) && !s.direct() && s.digit() >= 4 {
			pair = append(pair, n)
		}
	}
	if !f.known || len(pair) != 2 {
		return nil
	}
	first, last := &f.steps[pair[0]], &f.steps[pair[1]]
	save, restore := f.fromMask(pair[0], Saves), f.fromMask(pair[1], Restores)
	// The TLS descriptor helpers have this shape too, but return, and need all of xsave.
	if code := string(f.bytes(first)); code != xsave && code != xsavec || string(f.bytes(last)) != xrstor ||
		len(save.Code) < len(VectorSave{}.save()) || restore.Code == nil ||
		!bytes.Contains(f.data[:first.at], []byte(savesOperands)) || !bytes.Contains(f.data[last.end():], []byte(jumpToR11)) {
		return nil
	}
	return map[int]Site{pair[0]: save, pair[1]: restore}
}

// fromMask returns the site from mov $imm,%eax; xor %edx,%edx to step n, if
// nothing lies between but the stores of rdx that clear the xsave header.
func (f *function) fromMask(n int, half Half) Site {
	const rdx = 2
	last := &f.steps[n]
	for n--; n > 0; n-- {
		s, start := &f.steps[n], f.steps[n-1].at
		if s.opcode == 0x89 && !s.direct() && s.reg() == rdx {
			continue
		}
		if string(f.bytes(s)) != "\x31\xd2" || f.data[start] != 0xb8 {
			break
		}
		return Site{Offset: f.offset + uint64(start), Code: bytes.Clone(f.data[start:last.end()]), At: last.at - start, Nr: -1, Trampoline: half}
	}
	return Site{}
}
