package agent

import (
	"math/bits"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
)

// Deferred is a successful call that changed the address space, or set up a thread. The agent made
// it with no stop, and left the tracer all that it needs to record it later as
// if it had been traced. Replay does stop there.
type Deferred struct {
	Entry  linux.Regs // as a tracer would have seen them, but for the segments
	Result uint64
	File   Stamp // of the file that it mapped
}

const (
	deferredNr   = 0xfe00
	deferredSize = 16 + 8*(17+4)
	numKnown     = 512
)

// deferrable gives, for each role that can be deferred, the bits of its
// arguments that must be clear. The tracer must see shared memory at once, and new
// code too, unless it is known to hold no site: see KnowSiteless.
var deferrable = map[linux.Role]map[int]uint32{
	linux.RoleMmap:     {2: ^uint32(unix.PROT_READ | unix.PROT_WRITE | unix.PROT_EXEC), 3: unix.MAP_SHARED | unix.MAP_DROPPABLE | unix.MAP_GROWSDOWN},
	linux.RoleMprotect: {2: ^uint32(unix.PROT_READ | unix.PROT_WRITE)},
	linux.RoleMunmap:   {},
	linux.RoleMadvise:  {},
	linux.RoleBrk:      {},

	linux.RoleSetFS:      {},
	linux.RoleTidAddress: {},
}

func deferredRule(c *linux.Call) (r rule, ok bool) {
	guards, ok := deferrable[c.Role]
	if !ok {
		return r, false
	}
	r[0], r[3] = ruleDeferred, byte(len(c.Args))
	if c.Role == linux.RoleSetFS || c.Role == linux.RoleTidAddress { // other threads' events may depend on these
		r[0] = ruleDeferredAlone
	}
	for arg := range 6 {
		if mask, guarded := guards[arg]; guarded {
			r[8+8*r[7]+1] = byte(arg)
			le.PutUint32(r[8+8*r[7]+4:], mask)
			r[7]++
		}
	}
	return r, true
}

// CutDeferred splits records at the first deferred call. If there is none, d is nil and before is all of them.
func CutDeferred(records []byte) (before []byte, count uint32, d *Deferred, after []byte) {
	for after = records; len(after) > 0; after, count = after[le.Uint32(after):], count+1 {
		if le.Uint16(after[4:]) != deferredNr || le.Uint32(after) != deferredSize {
			continue
		}
		d = &Deferred{Result: le.Uint64(after[8:])}
		rest, noCall := readFrame(&d.Entry, after[16:]), -int64(unix.ENOSYS)
		regs := &d.Entry
		regs.Rip, regs.FsBase, regs.GsBase, d.File = le.Uint64(rest)+2, le.Uint64(rest[8:]), le.Uint64(rest[16:]), Stamp(le.Uint64(rest[24:]))
		regs.OrigRax, regs.Rax, regs.Rcx, regs.R11 = regs.Rax, uint64(noCall), regs.Rip, regs.Eflags
		return records[:len(records)-len(after)], count, d, after[deferredSize:]
	}
	return records, count, nil, nil
}

// canDefer reports whether the agent can read fs_base, which every event holds.
var canDefer = sync.OnceValue(func() bool {
	const hwcap2, fsgsbase = 26, 1 << 1 // AT_HWCAP2, HWCAP2_FSGSBASE
	auxv, _ := unix.Auxv()
	for _, entry := range auxv {
		if entry[0] == hwcap2 {
			return entry[1]&fsgsbase != 0
		}
	}
	return false
})

// Stamp stands for one version of one file.
type Stamp uint64

// mayHaveSites is set in every stamp. Known clears it for a file whose code needs no patch.
const mayHaveSites Stamp = 2

// StampOf is stamp in c/record.c.
func StampOf(st *unix.Stat_t) (h Stamp) {
	for _, v := range []int64{int64(st.Dev), int64(st.Ino), st.Size, st.Mtim.Sec, st.Mtim.Nsec, st.Ctim.Sec, st.Ctim.Nsec} {
		h = Stamp(bits.RotateLeft64(uint64(h)^uint64(v), 29) * 0x9e3779b97f4a7c15)
	}
	return h | 1 | mayHaveSites
}

// Known is a cache of the files that the trace has copies of. The agent can defer private mappings of those.
type Known [8 * numKnown]byte

func (s Stamp) slot() uint64 { return 8 * uint64(s>>55) }

// All yields the stamps in k.
func (k *Known) All(yield func(Stamp) bool) {
	for slot := range slices.Chunk(k[:], 8) {
		if s := Stamp(le.Uint64(slot)); s != 0 && !yield(s|mayHaveSites) {
			return
		}
	}
}

// Know adds a file to k, and to this agent's copy.
func (c Control) Know(k *Known, s Stamp) error {
	le.PutUint64(k[s.slot():], uint64(s))
	return c.Mem.Write(known+linux.Addr(s.slot()), k[s.slot():][:8])
}

// KnowSiteless lets the agent map a file of k as code, too.
func (c Control) KnowSiteless(k *Known, s Stamp) error {
	if Stamp(le.Uint64(k[s.slot():])) != s {
		return nil
	}
	return c.Know(k, s&^mayHaveSites)
}

// KnowAll gives a new agent its copy of k.
func (c Control) KnowAll(k *Known) error { return c.Mem.Write(known, k[:]) }
