package moment

import (
	"slices"
	"unsafe"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// Hash is the hash of a page's contents.
func Hash(data []byte) uint64 { return xxh3.Hash(data) }

// HashPages hashes those of the listed pages that can be read.
func HashPages(mem *tracee.Memory, list []linux.Addr) []trace.Page {
	pages := make([]trace.Page, 0, len(list))
	mem.Pages(list, func(i int, data []byte) { pages = append(pages, trace.Page{Addr: list[i], Hash: Hash(data)}) })
	return pages
}

// writable lists the program's writable mappings.
func writable(tid tracee.Tid, ours []linux.Range) ([]linux.Range, error) {
	maps, err := tid.Mappings()
	var ranges []linux.Range
	for _, m := range maps {
		if m.Prot&unix.PROT_WRITE == 0 {
			continue
		}
		// The kernel may have merged a neighbour with the agent's mapping.
		if m.Start < agent.Base {
			ranges = append(ranges, linux.Range{Start: m.Start, End: min(m.End, agent.Base)})
		}
		if m.End > agent.End {
			ranges = append(ranges, linux.Range{Start: max(m.Start, agent.End), End: m.End})
		}
	}
	for _, r := range ours {
		ranges = linux.Without(ranges, r)
	}
	return ranges, err
}

// HasUnlisted reports whether Resident leaves out a mapping, for its size.
func HasUnlisted(tid tracee.Tid) bool {
	if tracee.CanScanPages() {
		return false
	}
	ranges, _ := writable(tid, nil) // a death shows up as a stop
	return slices.ContainsFunc(ranges, func(r linux.Range) bool { return r.Len() > tracee.MostListed })
}

// Resident lists every writable page that the program has touched, outside the ranges that are ours.
func Resident(tid tracee.Tid, ours ...linux.Range) ([]linux.Addr, error) {
	ranges, err := writable(tid, ours)
	if err != nil {
		return nil, err
	}
	pagemap, err := tracee.OpenPagemap(tid)
	if err != nil {
		return nil, err
	}
	defer pagemap.Close()
	var pages []linux.Addr
	// One look serves for many small mappings that lie close together.
	const widestGap, widest = 16 * linux.PageSize, 1 << 30
	for len(ranges) > 0 {
		n := 1
		for n < len(ranges) && ranges[n].Start-ranges[n-1].End <= widestGap && ranges[n].End-ranges[0].Start <= widest {
			n++
		}
		near := ranges[:n]
		for _, page := range pagemap.Resident(nil, linux.Range{Start: near[0].Start, End: near[n-1].End}) {
			for page >= near[0].End {
				near = near[1:]
			}
			if page >= near[0].Start {
				pages = append(pages, page)
			}
		}
		ranges = ranges[n:]
	}
	return pages, nil
}

// From <linux/userfaultfd.h>.
const (
	uffdUserModeOnly = 1
	uffdVersion      = 0xaa
	uffdAsync        = 1<<15 | 1<<13 // UFFD_FEATURE_WP_ASYNC, UFFD_FEATURE_WP_UNPOPULATED
	uffdAPI          = 0xc018aa3f
	uffdRegister     = 0xc020aa00
	uffdModeProtect  = 2
)

func uffdControl(fd int, request uintptr, arg [4]uint64) bool {
	_, _, e := unix.RawSyscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(&arg)))
	return e == 0
}

// CanTrackWrites reports whether this machine lets us learn which pages were written.
func CanTrackWrites() bool {
	fd, _, e := unix.RawSyscall(unix.SYS_USERFAULTFD, unix.O_CLOEXEC|uffdUserModeOnly, 0, 0)
	if e != 0 {
		return false
	}
	defer unix.Close(int(fd)) //nolint:errcheck // a probe
	return uffdControl(int(fd), uffdAPI, [4]uint64{uffdVersion, uffdAsync})
}

// openTracker makes a userfaultfd for the thread's address space, and moves
// it to us so that the program has no extra descriptor. It returns -1 on failure.
func openTracker(t *tracee.Thread, pid tracee.Tid, mem *tracee.Memory, regs *linux.Regs) int {
	control := agent.Control{Mem: mem}
	theirs, err := control.Inject(t, regs, agent.Call{Nr: unix.SYS_USERFAULTFD, Args: linux.Args{unix.O_CLOEXEC | uffdUserModeOnly}})
	if err != nil {
		return -1
	}
	defer control.Inject(t, regs, agent.Call{Nr: unix.SYS_CLOSE, Args: linux.Args{theirs}}) //nolint:errcheck // fails only by death
	pidfd, err := unix.PidfdOpen(int(pid), 0)
	if err != nil {
		return -1
	}
	defer unix.Close(pidfd) //nolint:errcheck // nothing is lost
	fd, err := unix.PidfdGetfd(pidfd, int(theirs), 0)
	if err != nil {
		return -1
	}
	if !uffdControl(fd, uffdAPI, [4]uint64{uffdVersion, uffdAsync}) {
		_ = unix.Close(fd)
		return -1
	}
	return fd
}

// pageScan finds written pages while the address space's layout stands still.
type pageScan struct {
	mem       *tracee.Memory
	pagemap   *tracee.Pagemap
	tracked   []linux.Range
	untracked []linux.Range
	whole     []linux.Range // untracked as it was, if its holes have been left out
	hashes    map[linux.Addr]uint64
}

// holds reports whether an address is writable.
func (s *pageScan) holds(a linux.Addr) bool {
	at := linux.Span(a, 1)
	return slices.ContainsFunc(s.tracked, at.Overlaps) || slices.ContainsFunc(s.untracked, at.Overlaps)
}

// written returns the tracked pages that were written since anyone last asked.
func (s *pageScan) written() (pages []linux.Addr) {
	for _, r := range s.tracked {
		var err error
		if pages, err = s.pagemap.Written(pages, r); err != nil {
			pages = s.pagemap.Resident(pages, r)
		}
	}
	return pages
}

// narrow cuts the tracked ranges down to where these pages lie, and returns
// the old ones. Looking through a gigabyte takes a millisecond.
func (s *pageScan) narrow(pages []linux.Addr) (old []linux.Range) {
	const gap = 4 << 20
	old, s.tracked = s.tracked, nil
	for _, r := range old {
		for first := len(s.tracked); len(pages) > 0 && r.Contains(pages[0]); pages = pages[1:] {
			end := min(pages[0]+gap, r.End)
			if last := len(s.tracked) - 1; last >= first && pages[0] <= s.tracked[last].End {
				s.tracked[last].End = end
			} else {
				s.tracked = append(s.tracked, linux.Range{Start: pages[0], End: end})
			}
		}
	}
	return old
}

// resident returns untracked pages, any of which may have been written: all, or at least enough.
func (s *pageScan) resident(enough int) (pages []linux.Addr) {
	const piece = 256 << 20
	for _, r := range s.untracked {
		for step := linux.Addr(piece); r.Start < r.End && len(pages) < enough; step *= 2 {
			part := linux.Range{Start: r.Start, End: min(r.End, r.Start+step)}
			pages, r.Start = s.pagemap.Resident(pages, part), part.End
		}
	}
	return pages
}

// changed returns the untracked pages whose hashes differ from those at the last call.
func (s *pageScan) changed() (pages []linux.Addr) {
	list := s.resident(maxCompared)
	for _, p := range HashPages(s.mem, list[:min(len(list), maxCompared)]) {
		if s.hashes[p.Addr] != p.Hash {
			s.hashes[p.Addr] = p.Hash
			pages = append(pages, p.Addr)
		}
	}
	return pages
}
