package sites

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// fileSites is what needs patching in one file. A patch costs each process a
// copy of its page, and most of a C library's sites are never reached. So a
// system call's site gets its detour when it is first used, and from then on
// in every process as soon as the file is mapped.
type fileSites struct {
	eager []patch.Site // by offset
	lazy  []patch.Site
}

// newFileSites divides sites. One can wait only if its detour replaces a single
// instruction, since no thread or signal frame can then be in the middle of it.
func newFileSites(sites []patch.Site) *fileSites {
	f := &fileSites{}
	for _, site := range sites {
		if first, _ := patch.Decode(site.Code); site.Kind == patch.Syscall && first.Len == site.Cover {
			f.lazy = append(f.lazy, site)
		} else {
			f.eager = append(f.eager, site)
		}
	}
	return f
}

func byEnd(site patch.Site, end uint64) int {
	return cmp.Compare(site.Offset+uint64(len(site.Code)), end)
}

// code is an executable mapping of a file.
type code struct {
	mapping trace.Op
	sites   *fileSites
}

func (c code) span() linux.Range { return linux.Span(c.mapping.Addr, c.mapping.Len) }

// sitesOf lists the instructions of interest in a file, which is scanned once and for all.
func (p *Patcher) sitesOf(id trace.FileID) *fileSites {
	if known := p.files[id]; known != nil {
		return known
	}
	scan := func() []byte { return patch.EncodeSites(scanFile(p.out.Path(id))) }
	sites, err := patch.DecodeSites(p.out.Derived(id, fmt.Sprintf("sites%d", patch.ScanVersion), scan))
	if err != nil {
		sites, _ = patch.DecodeSites(scan())
	}
	sites = slices.DeleteFunc(sites, func(s patch.Site) bool { return !p.detours(&s) && p.processor.Replacement(&s) == nil })
	p.files[id] = newFileSites(sites)
	return p.files[id]
}

func scanFile(path string) (sites []patch.Site) {
	withContents(path, func(data []byte) {
		sites = patch.Scan(data)
		for i := range sites {
			sites[i].Code = bytes.Clone(sites[i].Code)
		}
	})
	return sites
}

// withContents calls use with a file's contents, if it can be mapped.
func withContents(path string, use func(data []byte)) {
	f, err := os.Open(path)
	if err != nil {
		return
	}
	defer f.Close() //nolint:errcheck // read-only
	size, _ := f.Seek(0, unix.SEEK_END)
	if data, err := unix.Mmap(int(f.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_PRIVATE); err == nil {
		use(data)
		_ = unix.Munmap(data) // cannot fail
	}
}
