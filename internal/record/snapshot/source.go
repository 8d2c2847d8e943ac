package snapshot

import (
	"errors"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// piece is how much of an address space is listed at a time.
const piece = 256 << 20

var errSparse = errors.New("before Linux 6.7, the pages of so large an address space cannot be listed")

// Source is the memory of one space, which must stand still until Done, or until Switch.
type Source struct {
	image   trace.Image
	regions []region
	space   *tracee.Memory // the recorder's own, for use only while the snapshot is described
	live    []tracee.Mapping
	done    atomic.Bool

	mu      sync.Mutex
	via     tracee.Tid
	mem     *tracee.Memory // opened when first needed, as there may be thousands
	pagemap *tracee.Pagemap
}

// Done reports whether the space's private memory has been read.
func (s *Source) Done() bool { return s.done.Load() }

// Switch has the rest of the private memory read from a fork.
func (s *Source) Switch(fork tracee.Tid) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.close()
	s.via = fork
}

func (s *Source) close() {
	if s.mem != nil {
		s.mem.Close()
		s.pagemap.Close()
		s.mem = nil
	}
}

// closeFiles closes the descriptors until they are next needed.
func (s *Source) closeFiles() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.close()
}

func (s *Source) finish() {
	s.closeFiles()
	s.done.Store(true)
}

// use calls f with the memory open, and keeps Switch out meanwhile.
func (s *Source) use(f func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mem == nil {
		mem, err := tracee.OpenMemory(s.via)
		if err != nil {
			return err
		}
		pagemap, err := tracee.OpenPagemap(s.via)
		if err != nil {
			mem.Close()
			return err
		}
		s.mem, s.pagemap = mem, pagemap
	}
	if err := f(); err != nil {
		return err
	}
	// Pages that could not be read are skipped, which is wrong if the process has been killed.
	return s.mem.Read(agent.Base, make([]byte, 1))
}

// read gives b the listed pages, under their addresses plus shift.
func (s *Source) read(b *batcher, pages []linux.Addr, shift linux.Addr, keepZero bool) error {
	for len(pages) > 0 {
		n := 1
		for n < len(pages) && sameGroup(pages[0]+shift, pages[n]+shift) {
			n++
		}
		if err := b.beginGroup(pages[0] + shift); err != nil {
			return err
		}
		err := s.use(func() error {
			s.mem.Pages(pages[:n], func(i int, data []byte) {
				if keepZero || !isZero(data) {
					b.add(pages[i]+shift, data)
				}
			})
			return nil
		})
		if err != nil {
			return err
		}
		pages = pages[n:]
	}
	return nil
}

func pagesOf(pages []linux.Addr, r linux.Range) []linux.Addr {
	for at := r.Start; at < r.End; at += linux.PageSize {
		pages = append(pages, at)
	}
	return pages
}

// eachPiece calls f for one part of r after another, until it fails.
func eachPiece(r linux.Range, f func(linux.Range) error) error {
	for at := r.Start; at < r.End; at += piece {
		if err := f(linux.Range{Start: at, End: min(at+piece, r.End)}); err != nil {
			return err
		}
	}
	return nil
}

// followsFile reports whether a mapping shows a file's contents where it has not been written.
func followsFile(m *tracee.Mapping) bool {
	return m.Inode.Ino != 0 && m.Name != "/dev/zero" && !strings.HasPrefix(m.Name, "/anon_hugepage")
}

// readPrivate gives b the pages that replay would not get from mapping the regions. It works in two passes.
// With following set, it takes those that are anonymous in replay but map a file here. Others can
// change such pages even in a fork, so they are read first. The second pass takes the rest.
func (s *Source) readPrivate(b *batcher, following bool) error {
	if s.live == nil {
		if err := s.use(func() (err error) { s.live, err = s.via.Mappings(); return err }); err != nil {
			return err
		}
	}
	var atlas Atlas
	for _, g := range s.regions {
		atlas.regions.Load(g.End, g)
	}
	stubs := linux.Range{Start: agent.Stubs, End: agent.StubsEnd}
	atlas.replace(stubs, region{Range: stubs})
	for _, m := range s.live {
		for _, g := range atlas.parts(m.Range) {
			if g.object != 0 && !g.private || g.file != "" && m.Shared || following != (g.anonymous() && followsFile(&m)) {
				continue
			}
			if err := eachPiece(g.Range, func(r linux.Range) error { return s.readPiece(b, &m, &g, r) }); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Source) readPiece(b *batcher, m *tracee.Mapping, g *region, r linux.Range) error {
	var pages []linux.Addr
	err := s.use(func() error {
		switch {
		case !g.anonymous():
			copied, err := s.mem.Copied(r)
			for _, part := range copied {
				pages = pagesOf(pages, part)
			}
			return err
		case followsFile(m) || m.Name == "[vdso]":
			pages = pagesOf(nil, r)
		default:
			pages = s.pagemap.Resident(nil, r)
			if s.pagemap.NoScan && g.Len() > tracee.MostListed {
				return errSparse
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return s.read(b, pages, 0, !g.anonymous())
}
