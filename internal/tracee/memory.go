package tracee

import (
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
)

// Memory is a traced address space. Reads and writes ignore page protections.
type Memory struct {
	fd int
	// Via is a thread that lives in this address space.
	Via Tid
	// Ours lists what the tracer has mapped for itself outside the agent's region, by address.
	Ours []linux.Range
}

// bulk is the size above which process_vm_readv, which copies once, beats /proc/pid/mem.
const bulk = 8 << 10

// OpenMemory opens the address space that tid is in now.
func OpenMemory(tid Tid) (*Memory, error) {
	fd, err := open(tid.Path("mem"), unix.O_RDWR)
	if err != nil {
		return nil, fmt.Errorf("cannot open the memory of process %d: %w", tid, tid.Check(err))
	}
	return &Memory{fd: fd, Via: tid}, nil
}

// Close releases the descriptor.
func (m *Memory) Close() {
	_ = unix.Close(m.fd)
	m.fd = -1
}

type remoteIovec struct {
	base linux.Addr
	len  uint64
}

// direct calls process_vm_readv or process_vm_writev. A filter may deny those, and so does the kernel once the tracee has changed its ids.
func (m *Memory) direct(nr uintptr, b []byte, remote []remoteIovec) (done int, denied bool) {
	local := unix.Iovec{Base: &b[0], Len: uint64(len(b))}
	n, _, e := unix.RawSyscall6(nr, uintptr(m.Via), uintptr(unsafe.Pointer(&local)), 1,
		uintptr(unsafe.Pointer(&remote[0])), uintptr(len(remote)), 0)
	runtime.KeepAlive(b)
	if e != 0 {
		return 0, e == unix.EPERM || e == unix.EACCES || e == unix.ENOSYS
	}
	return int(n), false
}

func (m *Memory) transfer(directNr, fileNr uintptr, a linux.Addr, b []byte) (done int, err error) {
	if len(b) > bulk {
		done, _ = m.direct(directNr, b, []remoteIovec{{a, uint64(len(b))}})
	}
	for done < len(b) {
		at := a + linux.Addr(done)
		n, _, e := unix.RawSyscall6(fileNr, uintptr(m.fd), uintptr(unsafe.Pointer(&b[done])), uintptr(len(b)-done), uintptr(at), 0, 0)
		switch {
		case e != 0:
			return done, fmt.Errorf("memory at %v: %w", at, e)
		case n == 0:
			return done, fmt.Errorf("memory at %v: %w", at, ErrGone) // no thread has the address space any more
		}
		done += int(n)
	}
	return done, nil
}

// Read fills b from address a.
func (m *Memory) Read(a linux.Addr, b []byte) error {
	_, err := m.transfer(unix.SYS_PROCESS_VM_READV, unix.SYS_PREAD64, a, b)
	return err
}

// Peek returns the readable prefix of the n bytes at a.
func (m *Memory) Peek(a linux.Addr, n int) []byte { return m.Append(nil, a, n) }

// Append adds to b what Peek returns.
func (m *Memory) Append(b []byte, a linux.Addr, n int) []byte {
	// n may be absurd, so memory is spent only on bytes that exist.
	for have := 0; have < n; {
		end := len(b)
		b = append(b, make([]byte, min(n-have, max(have, 1<<20)))...)
		got, err := m.transfer(unix.SYS_PROCESS_VM_READV, unix.SYS_PREAD64, a+linux.Addr(have), b[end:])
		if err != nil {
			return b[:end+got]
		}
		have += got
	}
	return b
}

// Word reads eight bytes, and reports whether it could.
func (m *Memory) Word(a linux.Addr) (uint64, bool) {
	var b [8]byte
	err := m.Read(a, b[:])
	return le.Uint64(b[:]), err == nil
}

// Write stores b at address a.
func (m *Memory) Write(a linux.Addr, b []byte) error {
	_, err := m.transfer(unix.SYS_PROCESS_VM_WRITEV, unix.SYS_PWRITE64, a, b)
	return err
}

// Store writes as the kernel would, obeying page protections, and returns how much it wrote.
func (m *Memory) Store(a linux.Addr, b []byte) int {
	if len(b) == 0 {
		return 0
	}
	done, denied := m.direct(unix.SYS_PROCESS_VM_WRITEV, b, []remoteIovec{{a, uint64(len(b))}})
	if denied {
		done, _ = m.transfer(unix.SYS_PROCESS_VM_WRITEV, unix.SYS_PWRITE64, a, b[:m.writable(a, len(b))])
	}
	return done
}

// writable says how many of the n bytes at a the program could write.
func (m *Memory) writable(a linux.Addr, n int) int {
	maps, err := m.Via.MappingsOver(linux.Span(a, uint64(n)))
	if err != nil { // it is dead, or we are locked out and have said so
		return n
	}
	end := a
	for _, mapping := range maps {
		if mapping.Contains(end) && mapping.Prot&unix.PROT_WRITE != 0 {
			end = mapping.End
		}
	}
	return min(n, int(end-a))
}

// Pages calls visit with the contents of each readable page in the list. The slice is reused.
func (m *Memory) Pages(pages []linux.Addr, visit func(i int, data []byte)) {
	const batch = 64
	buf := make([]byte, min(len(pages), batch)*linux.PageSize)
	remote := make([]remoteIovec, 0, batch)
	for i := 0; i < len(pages); {
		n := min(len(pages)-i, batch)
		remote = remote[:0]
		for _, p := range pages[i : i+n] {
			if last := len(remote) - 1; last >= 0 && remote[last].base+linux.Addr(remote[last].len) == p {
				remote[last].len += linux.PageSize
			} else {
				remote = append(remote, remoteIovec{p, linux.PageSize})
			}
		}
		got, denied := m.direct(unix.SYS_PROCESS_VM_READV, buf[:n*linux.PageSize], remote)
		if denied {
			n = int(remote[0].len / linux.PageSize)
			got, _ = m.transfer(unix.SYS_PROCESS_VM_READV, unix.SYS_PREAD64, pages[i], buf[:remote[0].len])
		}
		got /= linux.PageSize
		for k := range got {
			visit(i+k, buf[k*linux.PageSize:][:linux.PageSize])
		}
		i += got
		if got < n {
			if m.Read(pages[i], buf[:linux.PageSize]) == nil {
				visit(i, buf[:linux.PageSize])
			}
			i++
		}
	}
}

// ReadPages copies the listed pages end to end into buf, with zeros for those that cannot be read.
func (m *Memory) ReadPages(pages []linux.Addr, buf []byte) {
	clear(buf)
	m.Pages(pages, func(i int, data []byte) { copy(buf[i*linux.PageSize:], data) })
}

// Batch joins writes that lie close together, such as a library's patches, into one.
type Batch struct {
	mem     *Memory
	at      linux.Addr
	pending [][]byte
	offsets []int
	size    int
	err     error
}

// Batch starts a batch of writes. Nothing else may change the memory until Flush.
func (m *Memory) Batch() *Batch { return &Batch{mem: m} }

// Write stores data, which must stay unchanged, by the next Flush.
func (b *Batch) Write(a linux.Addr, data []byte) {
	if len(b.pending) > 0 && (a < b.at || a.PageDown() != b.at.PageDown()) {
		b.err = b.Flush()
	}
	if len(b.pending) == 0 {
		b.at, b.size = a.PageDown(), 0
	}
	offset := int(a - b.at)
	b.pending, b.offsets, b.size = append(b.pending, data), append(b.offsets, offset), max(b.size, offset+len(data))
}

// Flush makes the writes, and returns the first error of any.
func (b *Batch) Flush() error {
	pending, offsets := b.pending, b.offsets
	b.pending, b.offsets = pending[:0], offsets[:0]
	if b.err != nil || len(pending) == 0 {
		return b.err
	}
	if len(pending) <= 2 {
		for i, data := range pending {
			if err := b.mem.Write(b.at+linux.Addr(offsets[i]), data); err != nil {
				return err
			}
		}
		return nil
	}
	joined := make([]byte, b.size)
	if err := b.mem.Read(b.at, joined); err != nil {
		return err
	}
	for i, data := range pending {
		copy(joined[offsets[i]:], data)
	}
	return b.mem.Write(b.at, joined)
}
