package insn

import "testing"

func TestIsDead(t *testing.T) {
	for _, c := range []struct {
		name, code string
		dead       bool
	}{
		{"ret", "\xc3", true},
		{"xor %edx, %edx; syscall", "\x31\xd2\x0f\x05", true},
		{"mov $1, %dl; syscall", "\xb2\x01\x0f\x05", false},
		{"syscall", "\x0f\x05\xc3", false},
		{"mov (%rdx), %rdx", "\x48\x8b\x12\xc3", false},
		{"div %ecx", "\xf7\xf1\xc3", false},
		{"a read on one of two paths", "\x74\x01\xc3\x89\xd0\xc3", false},
		{"a loop with no read", "\xff\xc8\x75\xfc\xc3", true},
		{"jmp *%rax", "\xff\xe0", false},
		{"code that cannot be read", "\x90", false},
	} {
		if got := IsDead(function(c.code), base, RDX); got != c.dead {
			t.Errorf("%s: rdx is dead: %v", c.name, got)
		}
	}
}
