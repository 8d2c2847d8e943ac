// Package ledger is where a recorder notes what it has done to the processes that are to outlive it, so that a
// rescuer can undo that. It lies in memory that both share, and is whole at whatever instant the recorder dies.
package ledger

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The memory holds the offset at which the log ends, and then two halves. The log lies in one, and a later entry
// with the same key replaces an earlier. When most are dead, the rest are copied to the other half.
const (
	logsAt     = 4096
	halfSize   = 256 << 20 // only what is used takes memory
	leastWaste = 256 << 10
)

type key struct{ table, id uint32 }

// header begins an entry, and size bytes follow it. Both are multiples of 8.
type header struct {
	key
	size uint64
}

const headerSize = int(unsafe.Sizeof(header{}))

// Ledger has one writer.
type Ledger struct {
	File *os.File

	memory     []byte
	start, end int
	entries    map[key][]byte // with their headers
	live       int
	together   bool // entries are being put that must appear at once
	err        error
}

// Create makes an empty ledger.
func Create() (*Ledger, error) {
	fd, err := unix.MemfdCreate("ledger", unix.MFD_CLOEXEC)
	if err == nil {
		err = unix.Ftruncate(fd, logsAt+2*halfSize)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot make memory to share with the rescuer: %w", err)
	}
	return Open(os.NewFile(uintptr(fd), "ledger"))
}

// Open reads a ledger as it is now.
func Open(file *os.File) (*Ledger, error) {
	memory, err := unix.Mmap(int(file.Fd()), 0, logsAt+2*halfSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("cannot map the memory that is shared with the rescuer: %w", err)
	}
	l := &Ledger{File: file, memory: memory, start: logsAt, entries: map[key][]byte{}}
	l.end = max(int(l.published().Load()), logsAt)
	if l.end > logsAt+halfSize {
		l.start += halfSize
	}
	for at := l.start; at < l.end; {
		entry := l.entryAt(at)
		l.index(entry)
		at += len(entry)
	}
	return l, nil
}

// Err reports that the ledger is full, and so no longer true.
func (l *Ledger) Err() error { return l.err }

func (l *Ledger) published() *atomic.Uint64 { return (*atomic.Uint64)(unsafe.Pointer(&l.memory[0])) }

func headerOf(entry []byte) *header { return (*header)(unsafe.Pointer(&entry[0])) }

func padded(n int) int { return (n + 7) &^ 7 }

func (l *Ledger) entryAt(at int) []byte {
	return l.memory[at:][:headerSize+padded(int(headerOf(l.memory[at:]).size))]
}

func (l *Ledger) index(entry []byte) {
	h := headerOf(entry)
	l.live -= len(l.entries[h.key])
	if h.size == 0 {
		delete(l.entries, h.key)
		return
	}
	l.entries[h.key] = entry
	l.live += len(entry)
}

func (l *Ledger) put(k key, value []byte) {
	if len(value) == 0 && l.entries[k] == nil {
		return
	}
	l.compact()
	if l.end+headerSize+padded(len(value)) >= l.start+halfSize {
		l.err = errors.New("there is too much to note for the rescuer; record with --tied")
		return
	}
	*headerOf(l.memory[l.end:]) = header{k, uint64(len(value))}
	entry := l.entryAt(l.end)
	copy(entry[headerSize:], value)
	l.end += len(entry)
	l.index(entry)
	if !l.together {
		l.published().Store(uint64(l.end))
	}
}

// Together has the changes that f makes appear at once.
func (l *Ledger) Together(f func()) {
	l.compact()
	l.together = true
	f()
	l.together = false
	if l.end > l.start {
		l.published().Store(uint64(l.end))
	}
}

// compact moves the log to the other half, if most of it is dead.
func (l *Ledger) compact() {
	if l.end-l.start <= 2*l.live+leastWaste || l.together {
		return
	}
	l.start = logsAt + (l.start-logsAt+halfSize)%(2*halfSize)
	l.end = l.start
	for k, entry := range l.entries {
		l.entries[k] = l.memory[l.end:][:len(entry)]
		l.end += copy(l.memory[l.end:], entry)
	}
	if l.live > 0 { // an empty second half would look like a full first one
		l.published().Store(uint64(l.end))
	}
}

// Table holds a list of T for each id. T must hold no pointer.
type Table[ID ~int32 | ~uint32, T any] uint32

// Put replaces a list, all at once.
func (t Table[ID, T]) Put(l *Ledger, id ID, list []T) {
	var item T
	l.put(key{uint32(t), uint32(id)}, unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(list))), len(list)*int(unsafe.Sizeof(item))))
}

// Set is Put for a list of one.
func (t Table[ID, T]) Set(l *Ledger, id ID, item *T) { t.Put(l, id, unsafe.Slice(item, 1)) }

// List returns a copy of a list.
func (t Table[ID, T]) List(l *Ledger, id ID) []T {
	entry := l.entries[key{uint32(t), uint32(id)}]
	if entry == nil {
		return nil
	}
	var item T
	return slices.Clone(unsafe.Slice((*T)(unsafe.Pointer(&entry[headerSize])), headerOf(entry).size/uint64(unsafe.Sizeof(item))))
}

// Get is List for a list of one, and reports whether there is one.
func (t Table[ID, T]) Get(l *Ledger, id ID) (item T, ok bool) {
	if list := t.List(l, id); list != nil {
		return list[0], true
	}
	return item, false
}

// IDs lists the ids that have a list, in order.
func (t Table[ID, T]) IDs(l *Ledger) (ids []ID) {
	for k := range l.entries {
		if k.table == uint32(t) {
			ids = append(ids, ID(k.id))
		}
	}
	slices.Sort(ids)
	return ids
}
