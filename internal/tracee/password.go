package tracee

import (
	"math/rand/v2"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
)

// Password lets a system call that has it as its sixth argument pass our filter, from any
// address. It is random and never shown to the program, and valid as the offset of an mmap.
type Password uint64

// NewPassword picks one.
func NewPassword() Password { return Password(rand.Uint64()&^(linux.PageSize-1) | 1<<62) }

// Admit puts the test for the password before a filter.
func (p Password) Admit(filter []unix.SockFilter) []unix.SockFilter {
	const sixth = 56 // in struct seccomp_data
	return slices.Concat([]unix.SockFilter{
		{Code: load, K: sixth + 4},
		{Code: jump | unix.BPF_JEQ, K: uint32(p >> 32), Jf: 3},
		{Code: load, K: sixth},
		{Code: jump | unix.BPF_JEQ, K: uint32(p), Jf: 1},
		{Code: ret, K: unix.SECCOMP_RET_ALLOW},
	}, filter)
}
