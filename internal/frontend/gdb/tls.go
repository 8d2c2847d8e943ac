package gdb

import (
	"debug/elf"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/symbols/source"
)

// tlsBlock returns 0 if the thread has no block for the object yet.
func (l loader) tlsBlock(sources *source.Library, mappings []replay.Mapping, pointer, linkMap linux.Addr) linux.Addr {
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
	fieldAt := map[string]linux.Addr{}
	for _, lib := range libraries[1:] {
		file := sources.File(mappingAt(mappings, lib.dynamic).File, lib.name)
		if file.HasTLS() {
			counted++
			if lib.at == linkMap {
				module = counted
			}
		}
		for name, descriptor := range linkMapFields(file) {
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

// linkMapFields locates the descriptors of link_map's fields that glibc keeps for libthread_db.
func linkMapFields(f *source.File) map[string]linux.Addr {
	if f.ELF == nil {
		return nil
	}
	fields := map[string]linux.Addr{}
	f.Try(func() {
		if name, _ := f.ELF.DynString(elf.DT_SONAME); slices.Contains(name, "libc.so.6") {
			symbols, _ := f.ELF.DynamicSymbols()
			for _, symbol := range symbols {
				if field, ok := strings.CutPrefix(symbol.Name, "_thread_db_link_map_"); ok {
					fields[field] = linux.Addr(symbol.Value)
				}
			}
		}
	})
	return fields
}
