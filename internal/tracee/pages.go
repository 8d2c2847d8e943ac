package tracee

import (
	"cmp"
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
)

// Pagemap tells which pages of an address space exist, or were written.
type Pagemap struct {
	fd  int
	tid Tid
	// NoScan avoids the PAGEMAP_SCAN ioctl, which kernels before 6.7 lack.
	NoScan bool
}

// OpenPagemap opens the page map of the address space that tid is in now.
func OpenPagemap(tid Tid) (*Pagemap, error) {
	fd, err := open(tid.Path("pagemap"), unix.O_RDONLY)
	return &Pagemap{fd: fd, tid: tid}, tid.Check(err)
}

// Close releases the descriptor.
func (p *Pagemap) Close() { _ = unix.Close(p.fd) }

// From <linux/fs.h>.
const (
	pagemapScan  = 0xc0606610
	pageWritten  = 1 << 1
	pagePresent  = 1 << 3
	pageSwapped  = 1 << 4
	pageGuards   = 1 << 8
	scanProtects = 1 << 0
)

func (p *Pagemap) scan(pages []linux.Addr, r linux.Range, flags, required uint64) ([]linux.Addr, error) {
	found := make([][3]linux.Addr, 256)
	for r.Start < r.End {
		arg := [12]uint64{0: 96, 1: flags, 2: uint64(r.Start), 3: uint64(r.End),
			5: uint64(uintptr(unsafe.Pointer(&found[0]))), 6: uint64(len(found)),
			9: required, 10: pagePresent | pageSwapped, 11: required}
		n, _, e := unix.RawSyscall(unix.SYS_IOCTL, uintptr(p.fd), pagemapScan, uintptr(unsafe.Pointer(&arg)))
		runtime.KeepAlive(found)
		if e != 0 {
			return pages, e
		}
		for _, f := range found[:n] {
			for a := f[0]; a < f[1]; a += linux.PageSize {
				pages = append(pages, a)
			}
		}
		r.Start = linux.Addr(arg[4])
	}
	return pages, nil
}

// Written appends the pages in r that were written since the last call, and
// protects them again. r must be registered with an asynchronous userfaultfd.
func (p *Pagemap) Written(pages []linux.Addr, r linux.Range) ([]linux.Addr, error) {
	pages, err := p.scan(pages, r, scanProtects, pageWritten)
	return pages, p.tid.Check(err)
}

// Guards lists the pages in r that MADV_GUARD_INSTALL has made fault. A kernel before 6.15 does not say.
func (p *Pagemap) Guards(r linux.Range) []linux.Addr {
	pages, _ := p.scan(nil, r, 0, pageGuards)
	return pages
}

// MostListed is the largest range whose pages are listed without PAGEMAP_SCAN. A sanitizer's terabytes would take minutes.
const MostListed = 64 << 30

// Resident appends the pages in r that have ever been touched.
func (p *Pagemap) Resident(pages []linux.Addr, r linux.Range) []linux.Addr {
	if !p.NoScan {
		if all, err := p.scan(pages, r, 0, 0); err == nil {
			return all
		}
		p.NoScan = true
	}
	if r.Len() > MostListed {
		return pages
	}
	_ = p.eachEntry(r, func(at linux.Addr, entry uint64) error { // fails only by a death
		if entry&(entryPresent|entrySwapped) != 0 {
			pages = append(pages, at)
		}
		return nil
	})
	return pages
}

// Bits of a page's entry, from the kernel's pagemap.rst.
const entryPresent, entrySwapped, entryOfFile = 1 << 63, 1 << 62, 1 << 61

// eachEntry calls visit with the entry of each page in r.
func (p *Pagemap) eachEntry(r linux.Range, visit func(at linux.Addr, entry uint64) error) error {
	buf := make([]byte, min(r.Len()/linux.PageSize, 8192)*8)
	for at := r.Start; at < r.End; {
		n, err := unix.Pread(p.fd, buf[:min(len(buf), int(r.End-at)/linux.PageSize*8)], int64(at/linux.PageSize*8))
		if err != nil || n == 0 {
			return fmt.Errorf("cannot read the page map of thread %d: %w", p.tid, p.tid.Check(cmp.Or(err, ErrGone)))
		}
		for i := 0; i < n; i, at = i+8, at+linux.PageSize {
			if err := visit(at, le.Uint64(buf[i:])); err != nil {
				return err
			}
		}
	}
	return nil
}

// Copied lists the parts of r, a private mapping of a file, that have been copied on write.
func (m *Memory) Copied(r linux.Range) (parts []linux.Range, err error) {
	pagemap, err := OpenPagemap(m.Via)
	if err != nil {
		return nil, err
	}
	defer pagemap.Close()
	note := func(at linux.Addr, entry uint64) error {
		if entry&(entryPresent|entryOfFile) != entryPresent {
			return nil
		}
		if last := len(parts) - 1; last >= 0 && parts[last].End == at {
			parts[last].End += linux.PageSize
		} else {
			parts = append(parts, linux.Span(at, linux.PageSize))
		}
		return nil
	}
	err = pagemap.eachEntry(r, func(at linux.Addr, entry uint64) error {
		if entry&entrySwapped == 0 {
			return note(at, entry)
		}
		// A userfaultfd marker looks like a swapped page, so bring the page in and look again.
		m.Peek(at, 1)
		return pagemap.eachEntry(linux.Span(at, linux.PageSize), note)
	})
	return parts, err
}
