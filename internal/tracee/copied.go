package tracee

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
)

// Copied lists the parts of r, a private mapping of a file, that a write has parted from the file.
func (m *Memory) Copied(r linux.Range) (parts []linux.Range, err error) {
	const present, swapped, ofFile = 1 << 63, 1 << 62, 1 << 61 // from the kernel's pagemap.rst
	pagemap, err := OpenPagemap(m.Via)
	if err != nil {
		return nil, err
	}
	defer pagemap.Close()
	read := func(entries []byte, at linux.Addr) error {
		if n, err := unix.Pread(pagemap.fd, entries, int64(at/linux.PageSize*8)); err != nil {
			return fmt.Errorf("cannot read the page map of thread %d: %w", m.Via, m.Via.Check(err))
		} else if n < len(entries) {
			return ErrGone
		}
		return nil
	}
	buf := make([]byte, 8*8192)
	for at := r.Start; at < r.End; {
		entries := buf[:min(len(buf), int(r.End-at)/linux.PageSize*8)]
		if err := read(entries, at); err != nil {
			return nil, err
		}
		for ; len(entries) > 0; entries, at = entries[8:], at+linux.PageSize {
			if le.Uint64(entries)&swapped != 0 { // or it is only userfaultfd's mark, so bring it in
				m.Peek(at, 1)
				if err := read(entries[:8], at); err != nil {
					return nil, err
				}
			}
			if le.Uint64(entries)&(present|ofFile) != present {
				continue
			}
			if last := len(parts) - 1; last >= 0 && parts[last].End == at {
				parts[last].End += linux.PageSize
			} else {
				parts = append(parts, linux.Span(at, linux.PageSize))
			}
		}
	}
	return parts, nil
}
