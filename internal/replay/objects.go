package replay

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

const objectPrefix = "reprise-object-"

func newMemfd(name string) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("cannot make shared memory: %w", err)
	}
	return os.NewFile(uintptr(fd), name), nil
}

// addObject gives the machine an empty piece of shared memory.
func (m *Machine) addObject(id trace.ObjectID) (*os.File, error) {
	object, err := newMemfd(objectPrefix + strconv.Itoa(int(id)))
	if err == nil {
		m.objects[id] = object
	}
	return object, err
}

// copyData copies all of from but its holes.
func copyData(to, from *os.File) error {
	info, err := from.Stat()
	if err != nil {
		return err
	}
	if err := to.Truncate(info.Size()); err != nil {
		return err
	}
	for end := int64(0); ; {
		start, err := from.Seek(end, unix.SEEK_DATA)
		if err != nil {
			return nil //nolint:nilerr // no data is left
		}
		if end, err = from.Seek(start, unix.SEEK_HOLE); err != nil {
			return err
		}
		if _, err := io.Copy(io.NewOffsetWriter(to, start), io.NewSectionReader(from, start, end-start)); err != nil {
			return err
		}
	}
}

func objectPath(object *os.File) string { return tracee.Tid(os.Getpid()).FdPath(int32(object.Fd())) }

// objectOf says which object a mapping is of, or 0.
func objectOf(m tracee.Mapping) trace.ObjectID {
	name, ok := strings.CutPrefix(m.Name, "/memfd:"+objectPrefix)
	if !ok {
		return 0
	}
	id, _ := strconv.Atoi(strings.TrimSuffix(name, " (deleted)"))
	return trace.ObjectID(id)
}

func (m *Machine) createObject(op *trace.Op) error {
	if object := m.objects[op.Object]; object != nil {
		return object.Truncate(int64(op.Len))
	}
	if len(m.objects) >= m.pruneAt {
		m.pruneObjects()
	}
	object, err := m.addObject(op.Object)
	if err != nil {
		return err
	}
	if op.File == "" {
		return object.Truncate(int64(op.Len))
	}
	path, err := m.path(op.File)
	if err != nil {
		return err
	}
	from, err := os.Open(path)
	if err != nil {
		return err
	}
	defer from.Close() //nolint:errcheck // read-only
	return copyData(object, from)
}

// pruneObjects frees the objects that nothing maps. The recorder never uses such an object again.
func (m *Machine) pruneObjects() {
	mapped := map[trace.ObjectID]bool{}
	for _, s := range m.Spaces {
		mappings, _ := s.live.Tid.Mappings()
		for _, mapping := range mappings {
			mapped[objectOf(mapping)] = true
		}
	}
	for id, object := range m.objects {
		if !mapped[id] {
			_ = object.Close()
			delete(m.objects, id)
		}
	}
	m.pruneAt = 2*len(m.objects) + 32
}

func (m *Machine) object(id trace.ObjectID) (*os.File, error) {
	if object := m.objects[id]; object != nil {
		return object, nil
	}
	return nil, m.damaged("it names shared memory that does not exist")
}

func (m *Machine) writeObject(op *trace.Op) error {
	object, err := m.object(op.Object)
	if err != nil {
		return err
	}
	if len(op.Data) == 0 {
		return unix.Fallocate(int(object.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, int64(op.Offset), int64(op.Len))
	}
	_, err = object.WriteAt(op.Data, int64(op.Offset))
	return err
}

// moveTo maps object in the place of mapping. A private one keeps the pages that it has written.
func (c *layoutChange) moveTo(object *os.File, mapping tracee.Mapping) error {
	if mapping.Shared {
		return c.mapFile(mapping.Range, mapping.Prot, objectPath(object), mapping.Offset, true)
	}
	copied, err := c.mem.Copied(mapping.Range)
	if err != nil {
		return err
	}
	writes := make([][]byte, len(copied))
	for i, part := range copied {
		writes[i] = c.mem.Peek(part.Start, int(part.Len()))
	}
	if err := c.mapFile(mapping.Range, mapping.Prot, objectPath(object), mapping.Offset, false); err != nil {
		return err
	}
	if err := c.flush(); err != nil {
		return err
	}
	for i, part := range copied {
		if err := c.mem.Write(part.Start, writes[i]); err != nil {
			return err
		}
	}
	return nil
}

// unshare gives a forked machine its own copy of each object that its spaces map.
func (m *Machine) unshare(originals map[trace.ObjectID]*os.File) error {
	if len(originals) == 0 {
		return nil
	}
	for id, original := range originals {
		object, err := m.addObject(id)
		if err != nil {
			return err
		}
		if err := copyData(object, original); err != nil {
			return err
		}
	}
	for _, s := range m.Spaces {
		mappings, err := s.live.Tid.Mappings()
		if err != nil {
			return err
		}
		change := layoutChange{process: s.process}
		for _, mapping := range mappings {
			if object := m.objects[objectOf(mapping)]; object != nil {
				if err := change.moveTo(object, mapping); err != nil {
					return err
				}
			}
		}
		if err := change.flush(); err != nil {
			return err
		}
	}
	return nil
}
