package tracee

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
)

// From <linux/fs.h>. The lowest three flags are PROT_READ, PROT_WRITE and PROT_EXEC.
const (
	procmapQueryRequest = 0xc0686611
	queryShared         = 0x08
	queryOrNext         = 0x10
)

// procmapQuery is struct procmap_query.
type procmapQuery struct {
	size, flags                     uint64
	addr, start, end                linux.Addr
	vmaFlags, pageSize, offset, ino uint64
	major, minor, nameSize, _       uint32
	name                            *byte
	_                               uint64
}

// MappingsOver lists the mappings that overlap r. From Linux 6.11 on, the others cost nothing.
func (tid Tid) MappingsOver(r linux.Range) ([]Mapping, error) {
	if maps, ok := tid.queryMappings(r); ok {
		return maps, nil
	}
	maps, err := tid.Mappings()
	return slices.DeleteFunc(maps, func(m Mapping) bool { return !m.Overlaps(r) }), err
}

// MappedInode is what /proc/pid/maps shows for a file, which need not be what stat does.
func MappedInode(path string) (Inode, error) {
	fd, err := open(path, unix.O_RDONLY)
	if err != nil {
		return Inode{}, err
	}
	defer unix.Close(fd) //nolint:errcheck // read-only
	page, err := unix.Mmap(fd, 0, linux.PageSize, unix.PROT_READ, unix.MAP_PRIVATE)
	if err != nil {
		return Inode{}, err
	}
	defer unix.Munmap(page) //nolint:errcheck // cannot fail
	maps, err := Tid(unix.Getpid()).MappingsOver(linux.Span(linux.Addr(uintptr(unsafe.Pointer(&page[0]))), 1))
	if len(maps) == 0 {
		return Inode{}, cmp.Or(err, error(unix.ENOENT))
	}
	return maps[0].Inode, nil
}

// FindMapped returns a path by which we can open the regular file behind one of the thread's mappings, or "".
func (tid Tid) FindMapped(m Mapping) (path string, st unix.Stat_t) {
	root, _ := Readlink(tid.Path("root"))
	paths := []string{tid.Path(fmt.Sprintf("map_files/%x-%x", uint64(m.Start), uint64(m.End))), // only with privileges
		tid.Path("root") + strings.TrimPrefix(m.Name, strings.TrimSuffix(root, "/")), m.Name, tid.Path("exe")}
	isIt := func(path string) bool {
		if Stat(path, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
			return false
		}
		shown, err := MappedInode(path)
		return err == nil && shown == m.Inode
	}
	if i := slices.IndexFunc(paths, isIt); i >= 0 {
		return paths[i], st
	}
	if !strings.HasPrefix(m.Name, "/dev/zero") && !strings.HasPrefix(m.Name, "/SYSV") { // those never have a descriptor
		fds, _ := tid.List("fd")
		for _, fd := range fds {
			if name, _ := Readlink(tid.FdPath(int32(fd))); name == m.Name && isIt(tid.FdPath(int32(fd))) {
				return tid.FdPath(int32(fd)), st
			}
		}
	}
	return "", unix.Stat_t{}
}

func (tid Tid) queryMappings(r linux.Range) (maps []Mapping, ok bool) {
	fd, err := open(tid.Path("maps"), unix.O_RDONLY)
	if err != nil {
		return nil, false
	}
	defer unix.Close(fd) //nolint:errcheck // read-only
	var name [unix.PathMax]byte
	for at := r.Start; at < r.End; {
		q := procmapQuery{size: uint64(unsafe.Sizeof(procmapQuery{})), flags: queryOrNext, addr: at, nameSize: unix.PathMax, name: &name[0]}
		_, _, e := unix.RawSyscall(unix.SYS_IOCTL, uintptr(fd), procmapQueryRequest, uintptr(unsafe.Pointer(&q)))
		if e != 0 || q.start >= r.End {
			return maps, e == 0 || e == unix.ENOENT
		}
		maps = append(maps, Mapping{Range: linux.Range{Start: q.start, End: q.end}, Prot: uint32(q.vmaFlags % queryShared), Shared: q.vmaFlags&queryShared != 0,
			Offset: q.offset, Inode: Inode{unix.Mkdev(q.major, q.minor), q.ino}, Name: string(name[:max(q.nameSize, 1)-1])})
		at = q.end
	}
	return maps, true
}
