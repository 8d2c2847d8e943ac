package tracee

import (
	"os"
	"slices"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
)

func TestMappingsOverAgreesWithTheWholeList(t *testing.T) {
	file, err := os.CreateTemp(t.TempDir(), "with space")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close() //nolint:errcheck // temporary
	data, err := unix.Mmap(int(file.Fd()), linux.PageSize, 4*linux.PageSize, unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Munmap(data) //nolint:errcheck // cannot fail
	if err := unix.Mprotect(data[linux.PageSize:][:linux.PageSize], unix.PROT_READ|unix.PROT_WRITE); err != nil {
		t.Fatal(err)
	}
	self, r := Tid(os.Getpid()), linux.Span(linux.Addr(uintptr(unsafe.Pointer(&data[1]))), 2*linux.PageSize)
	all, _ := self.Mappings()
	want := slices.DeleteFunc(all, func(m Mapping) bool { return !m.Overlaps(r) })
	if got, err := self.MappingsOver(r); err != nil || len(got) != 3 || !slices.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}
