package tracee

import (
	"errors"

	"golang.org/x/sys/unix"
)

// Rights is a thread's PKRU register, which has two bits for each protection key: one denies any access, and one writes.
type Rights uint32

// The extremes.
const AllRights, NoRights Rights = 0, 0x55555555

// Allow adds all rights to the pages with a key.
func (r Rights) Allow(key uint) Rights { return r &^ (3 << (2 * key)) }

// Deny takes them away.
func (r Rights) Deny(key uint) Rights { return r | 1<<(2*key) }

// DenyWrites takes away only the right to write.
func (r Rights) DenyWrites(key uint) Rights { return r | 2<<(2*key) }

// EnableRights says where PKRU lies in an XSAVE image, which SetRights needs to know.
func (tr *Tracer) EnableRights(offset int) { tr.rightsOffset = offset }

// HeedsRights reports whether SetRights has any effect. Some kernels from Linux 5.14 to 6.1 ignore it.
func (t *Thread) HeedsRights() (bool, error) {
	if err := t.SetRights(NoRights); err != nil {
		return false, err
	}
	state, err := t.Xstate()
	if err != nil {
		return false, err
	}
	return Rights(le.Uint32(state[t.tracer.rightsOffset:])) == NoRights, t.SetRights(AllRights)
}

// Rights returns what SetRights has last given the thread, or AllRights.
func (t *Thread) Rights() Rights { return t.rights }

// ForgetRights is told that the kernel has replaced the thread's rights, as it does for a signal handler.
func (t *Thread) ForgetRights() { t.rights, t.rightsKnown = AllRights, false }

// SetRights writes PKRU.
func (t *Thread) SetRights(r Rights) error {
	const inUseAt, keysBit = 512, 9
	if t.rightsKnown && t.rights == r {
		return nil
	}
	state, err := t.Xstate()
	if err != nil {
		return err
	}
	le.PutUint32(state[t.tracer.rightsOffset:], uint32(r))
	state[inUseAt+keysBit/8] |= 1 << (keysBit % 8)
	t.rights, t.rightsKnown = r, true
	return t.SetXstate(state)
}

// ReplayableXstate is Xstate, without any rights that SetRights has taken away.
func (t *Thread) ReplayableXstate() ([]byte, error) {
	state, err := t.Xstate()
	if err == nil && t.rights != AllRights {
		le.PutUint32(state[t.tracer.rightsOffset:], uint32(AllRights))
	}
	return state, err
}

// WithAllRights calls f with the thread's rights lifted, if SetRights has taken any away.
func (t *Thread) WithAllRights(f func() error) error {
	rights := t.rights
	if rights == AllRights {
		return f()
	}
	if err := t.SetRights(AllRights); err != nil {
		return err
	}
	err := f()
	if restoring := t.SetRights(rights); restoring != nil {
		return errors.Join(restoring, err)
	}
	return err
}

// Key returns the protection key that has denied an access, if that is what the signal is for.
func (s *Siginfo) Key() (key uint, denied bool) {
	const keyError, keyAt = 4, 32 // SEGV_PKUERR, and si_pkey
	if s.Signal() != unix.SIGSEGV || s.Code() != keyError {
		return 0, false
	}
	return uint(le.Uint32(s[keyAt:])), true
}
