package gdb

import (
	"debug/elf"
	"fmt"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/linux"
)

// tlsAddress finds a thread-local variable, given its offset and its object's link_map.
func (s *session) tlsAddress(f *fields) string {
	t, offset, linkMap := s.thread(f.thread(",")), linux.Addr(f.number(",")), linux.Addr(f.number(""))
	if f.bad {
		return replyMalformed
	}
	if t == nil || t.Regs.FsBase == 0 {
		return replyRefused
	}
	block := s.tlsBlock(linux.Addr(t.Regs.FsBase), linkMap)
	if block == 0 {
		return replyRefused
	}
	return fmt.Sprintf("%x", uint64(block+offset))
}

// tlsBlock returns 0 if the thread has no block for the object yet.
func (s *session) tlsBlock(pointer, linkMap linux.Addr) linux.Addr {
	l := loader{s.view().Space()}
	libraries := l.libraries()
	own, hasOwn := l.segment(elf.PT_TLS)
	if len(libraries) == 0 || libraries[0].at == linkMap {
		// The ABI puts the executable's block just below the thread pointer.
		return pointer - linux.Addr(own.Memsz+-(own.Vaddr+own.Memsz)&(max(own.Align, 1)-1))
	}
	// Without glibc's description of link_map, modules are taken to be numbered in order.
	var module, counted linux.Addr
	if hasOwn {
		counted++
	}
	mappings, fieldAt := s.Timeline.Mappings(), map[string]linux.Addr{}
	for _, lib := range libraries[1:] {
		facts := s.Files.facts(mappingAt(mappings, lib.dynamic).File)
		if facts.hasTLS {
			if counted++; lib.at == linkMap {
				module = counted
			}
		}
		for name, descriptor := range facts.linkMapFields {
			fieldAt[name] = linkMap + l.word(lib.bias+descriptor+4)>>32 // the last of three 32-bit words
		}
	}
	if at, ok := fieldAt["l_tls_offset"]; ok && int64(l.word(at)) > 0 {
		return pointer - l.word(at)
	}
	if at, ok := fieldAt["l_tls_modid"]; ok {
		module = l.word(at)
	}
	vector := l.word(pointer + 8)
	entry, length := vector+16*module, l.word(vector-16)
	if strings.Contains(l.interpreter(), "musl") {
		entry, length = vector+8*module, l.word(vector)
	}
	const unallocated = ^linux.Addr(0)
	if module == 0 || module > length || l.word(entry) == unallocated {
		return 0
	}
	return l.word(entry)
}

// elfFacts is what the server needs to know of one of the trace's files.
type elfFacts struct {
	hasBuildID           bool
	hasTLS, hasDebugLink bool
	// linkMapFields locates the descriptors that glibc keeps for libthread_db.
	linkMapFields map[string]linux.Addr
}

func readFacts(path string) (facts elfFacts) {
	defer func() { _ = recover() }() // debug/elf may panic on a damaged file
	f, err := elf.Open(path)
	if err != nil {
		return facts
	}
	defer f.Close() //nolint:errcheck // read-only
	facts.hasTLS = slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_TLS })
	facts.hasBuildID = f.Section(".note.gnu.build-id") != nil
	facts.hasDebugLink, facts.linkMapFields = f.Section(".gnu_debuglink") != nil, map[string]linux.Addr{}
	if name, _ := f.DynString(elf.DT_SONAME); slices.Contains(name, "libc.so.6") {
		symbols, _ := f.DynamicSymbols()
		for _, symbol := range symbols {
			if field, ok := strings.CutPrefix(symbol.Name, "_thread_db_link_map_"); ok {
				facts.linkMapFields[field] = linux.Addr(symbol.Value)
			}
		}
	}
	return facts
}
