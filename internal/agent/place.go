package agent

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// The places for the agent. An executable with a fixed address begins at 4 MiB, and static arrays can take
// all that follows. The low place is not the usual one since small wild pointers must fault, and lld links at 2 MiB.
const (
	UsualBase linux.Addr = 0x70000000
	LowBase   linux.Addr = 0x1b0000
)

func codeFor(base linux.Addr) []byte {
	code := builds[:len(builds)/2]
	if base == LowBase {
		code = builds[len(code):]
	}
	return bytes.TrimRight(code, "\x00")
}

var placing sync.Mutex

// Place sets Base for every process that we trace from now on. None may be alive if that moves it.
func Place(base linux.Addr) error {
	placing.Lock()
	defer placing.Unlock()
	if base != UsualBase && base != LowBase {
		return fmt.Errorf("reprise's code cannot lie at %v", base)
	}
	if base == Base {
		return nil
	}
	shift := base - Base
	for _, a := range []*linux.Addr{&Base, &tables, &known, &watched, &fds, &VectorImage, &ProbeData, &Work, &Strings, &control, &buffer,
		&Stubs, &StubsEnd, &counters, &Scratch, &ScratchEnd, &turn, &End, &Region.Start, &Region.End, &ClockData, &ClockCode, &ClockEnd, &codeList,
		&CallOne, &CallList, &UntracedEnd, &Trap, &Trapped, &callTest, &callReturned, &recallTest, &recallReturned, &recalled,
		&finishFutex, &int80, &entries, &entryTable, &leaveTest, &leaveEnd, &landing, &hold, &holdInt80, &nap, &parkEnd} {
		*a += shift
	}
	Code = codeFor(base)
	return nil
}

// Collides reports whether the executable at path needs the addresses that the agent has now.
func Collides(path string) bool {
	f, err := elf.Open(path)
	if err != nil {
		return false
	}
	defer f.Close() //nolint:errcheck // read-only
	return f.Type == elf.ET_EXEC && slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool {
		return p.Type == elf.PT_LOAD && linux.Span(linux.Addr(p.Vaddr), p.Memsz).Overlaps(Region)
	})
}

// NoRoom explains why MapRegion has failed in a program with these mappings.
func NoRoom(exe string, maps []tracee.Mapping, errno error) error {
	switch {
	case errors.Is(errno, fs.ErrPermission):
		return errors.New(exe + " may not have memory that is both writable and executable, which reprise needs; lift MemoryDenyWriteExecute, PR_SET_MDWE or the security module's rule")
	case !slices.ContainsFunc(maps, func(m tracee.Mapping) bool { return m.Overlaps(Region) }):
		return fmt.Errorf("cannot map reprise's %d KB in %s; raise its limit on memory: %w", Region.Len()>>10, exe, errno)
	case Base == UsualBase:
		return errors.New(exe + " needs the addresses where reprise puts its own code; record with --low-addresses")
	}
	return errors.New(exe + " needs the low addresses where reprise puts its own code; link it with -pie")
}
