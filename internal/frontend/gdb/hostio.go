package gdb

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Failures, with the errno values of GDB's File-I/O protocol.
const (
	noSuchFile   = "F-1,2"
	badFile      = "F-1,9"
	invalid      = "F-1,16"
	tooManyFiles = "F-1,18"
	readOnly     = "F-1,1e"
)

const maxOpenFiles = 8192

type openFile struct {
	*io.SectionReader
	file *os.File // nil for text that we made up
}

// openFiles is indexed by descriptor.
type openFiles struct{ open []openFile }

func (o *openFiles) closeFiles() {
	for fd := range o.open {
		o.closeFile(fd)
	}
}

func (o *openFiles) closeFile(fd int) {
	_ = o.open[fd].file.Close() // read-only, or nil
	o.open[fd] = openFile{}
}

// fileOperation handles vFile.
func (c *connection) fileOperation(f *fields) string {
	operation := f.text(":")
	switch operation {
	case "setfs":
		return "F0"
	case "open":
		return c.openFile(f)
	case "readlink":
		if target := (procfs{c.Session}).link(string(f.hex(","))); target != "" {
			return fmt.Sprintf("F%x;%s", len(target), escape([]byte(target)))
		}
		return noSuchFile
	case "pread", "fstat", "close":
	default:
		return replyUnknown
	}
	fd := f.number(",")
	if f.bad || fd >= uint64(len(c.open)) || c.open[fd].SectionReader == nil {
		return badFile
	}
	var data []byte
	switch operation {
	case "close":
		c.closeFile(int(fd))
		return "F0"
	case "fstat":
		const size, modeAt, sizeAt = 64, 8, 28 // the protocol's struct stat
		data = make([]byte, size)
		binary.BigEndian.PutUint32(data[modeAt:], 0o100500)
		binary.BigEndian.PutUint64(data[sizeAt:], uint64(c.open[fd].Size()))
	default:
		data = make([]byte, min(f.number(","), maxPacket/2))
		n, _ := c.open[fd].ReadAt(data, int64(f.number("")))
		data = data[:n]
		if f.bad {
			return invalid
		}
	}
	return fmt.Sprintf("F%x;%s", len(data), escape(data))
}

func (c *connection) openFile(f *fields) string {
	name, flags := string(f.hex(",")), f.number(",")
	fd := slices.IndexFunc(c.open, func(o openFile) bool { return o.SectionReader == nil })
	switch {
	case f.bad:
		return invalid
	case flags != 0:
		return readOnly
	case fd < 0 && len(c.open) == maxOpenFiles:
		return tooManyFiles
	case fd < 0:
		fd, c.open = len(c.open), append(c.open, openFile{})
	}
	if text, ok := (procfs{c.Session}).file(name); ok {
		c.open[fd].SectionReader = io.NewSectionReader(bytes.NewReader(text), 0, int64(len(text)))
		return fmt.Sprintf("F%x", fd)
	}
	path, err := c.Trace.Path(c.fileNamed(name))
	if err != nil {
		return noSuchFile
	}
	file, err := os.Open(path)
	if err != nil {
		return noSuchFile
	}
	size, _ := file.Seek(0, io.SeekEnd) // a regular file
	c.open[fd] = openFile{io.NewSectionReader(file, 0, size), file}
	return fmt.Sprintf("F%x", fd)
}

// fileNamed returns the recorded file that a debugger means by name, or "".
func (c *connection) fileNamed(name string) trace.FileID {
	l, mappings := c.loader(), c.Mappings()
	if id, ok := c.Files.given[name]; ok {
		return id
	}
	if id := c.Files.tree.Beside(name); id != "" {
		return id
	}
	if name == l.interpreter() {
		return mappingAt(mappings, l.auxiliary(atBase)).File
	}
	if i := slices.IndexFunc(mappings, func(m replay.Mapping) bool { return m.Name == name }); i >= 0 {
		return mappings[i].File
	}
	return ""
}
