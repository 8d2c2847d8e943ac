package gdb

import (
	"fmt"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/safetext"
)

// forLLDB hides one of LLDB's extensions from Delve, which would take us for LLDB's own server.
func forLLDB(h handler) handler {
	return func(c *connection, f *fields) string {
		if c.client != clientLLDB {
			return replyUnknown
		}
		return h(c, f)
	}
}

func (c *connection) listThreadsInStops(*fields) string {
	c.listThreads = true
	return replyOK
}

func (c *connection) lldbName(t *replay.Thread) string {
	return "hexname:" + toHex(safetext.Text(nameOf(c.Space(), t))) + ";"
}

func (c *connection) processInfo(*fields) string {
	triple := [...]string{linux.AMD64: "x86_64", linux.I386: "i386"}[c.arch()] + "-pc-linux-gnu"
	return fmt.Sprintf("pid:%x;triple:%s;ostype:linux;endian:little;ptrsize:%d;", c.Process().Pid, toHex(triple), c.arch().Word())
}

// loaderInfo keeps LLDB from taking the library list's main-lm for this address.
func (c *connection) loaderInfo(*fields) string {
	if at := c.loader().debugSlot(); at != 0 {
		return fmt.Sprintf("%x", uint64(at))
	}
	return replyRefused
}

func (c *connection) regionInfo(f *fields) string {
	a := linux.Addr(f.number(""))
	if f.bad {
		return replyMalformed
	}
	mappings, end := c.Mappings(), ^linux.Addr(0)
	for _, b := range c.blocks {
		mappings = append(mappings, replay.Mapping{Range: b.Range, Prot: readWriteExec})
	}
	for _, m := range mappings {
		if m.Contains(a) {
			return fmt.Sprintf("start:%x;size:%x;permissions:%s;name:%s;",
				uint64(m.Start), m.Len(), strings.ReplaceAll(permissions(m.Prot), "-", ""), toHex(m.Name))
		}
		if m.Start > a {
			end = min(end, m.Start)
		}
	}
	return fmt.Sprintf("start:%x;size:%x;", uint64(a), uint64(end-a))
}

// The debugger's own blocks lie at addresses that programs seldom use.
const spareStart, spareEnd linux.Addr = 0x76000000, 0x78000000

// allocation handles _M and _m.
func (c *connection) allocation(f *fields) string {
	var allocate bool
	f.rest, allocate = strings.CutPrefix(f.rest, "M")
	if !allocate {
		f.text("m")
		a := linux.Addr(f.number(""))
		if f.bad {
			return replyMalformed
		}
		c.blocks = slices.DeleteFunc(c.blocks, func(b *block) bool { return b.Start == a && !b.mapped })
		return replyOK
	}
	size, at := f.number(","), spareStart
	if n := len(c.blocks); n > 0 {
		at = c.blocks[n-1].End
	}
	if f.bad || size == 0 || size > uint64(spareEnd-at) {
		return replyRefused
	}
	r := linux.Range{Start: at, End: (at + linux.Addr(size)).PageUp()}
	c.blocks = append(c.blocks, &block{Range: r, data: make([]byte, r.Len())})
	return fmt.Sprintf("%x", uint64(at))
}

func (c *connection) saveRegisters(*fields) string {
	c.lastSaved++
	id := fmt.Sprint(c.lastSaved)
	c.saved[id], c.begun = c.registerValues(c.registers()), 1
	return id
}

func (c *connection) restoreRegisters(f *fields) string {
	id := f.text(";")
	defer delete(c.saved, id)
	return c.setRegisters(c.registers(), c.saved[id])
}
