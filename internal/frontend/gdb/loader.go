package gdb

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"html"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/symbols/source"
)

// Keys of the auxiliary vector, from <elf.h>.
const atPhdr, atPhnum, atBase = 3, 5, 7

// The program may have damaged the loader's lists, so every walk is bounded.
const maxLibraries, maxDynamic, maxSegments = 8192, 512, 256

// loader reads the dynamic loader's data in a process.
type loader struct{ *replay.Space }

// library is a struct link_map, from <link.h>.
type library struct {
	at, bias, dynamic linux.Addr
	name              string
}

// word returns 0 for what cannot be read.
func (l loader) word(a linux.Addr) linux.Addr {
	value, _ := source.Word(l, a)
	return linux.Addr(value)
}

func (l loader) text(a linux.Addr) string {
	text, _, _ := bytes.Cut(l.Peek(a, unix.PathMax), []byte{0})
	return string(text)
}

func lookUp(pairs []byte, key uint64) linux.Addr {
	for ; len(pairs) >= 16 && le.Uint64(pairs) != 0; pairs = pairs[16:] {
		if le.Uint64(pairs) == key {
			return linux.Addr(le.Uint64(pairs[8:]))
		}
	}
	return 0
}

// segment finds a program header of the executable, and gives it its address in memory.
func (l loader) segment(kind elf.ProgType) (found elf.Prog64, ok bool) {
	at, headers := lookUp(l.Auxv, atPhdr), make([]elf.Prog64, min(lookUp(l.Auxv, atPhnum), maxSegments))
	if _, err := binary.Decode(l.Peek(at, binary.Size(headers)), le, headers); err != nil {
		return found, false
	}
	var bias uint64
	for _, h := range slices.Backward(headers) {
		switch {
		case h.Type == uint32(kind):
			found, ok = h, true
		case h.Type == uint32(elf.PT_PHDR):
			bias = uint64(at) - h.Vaddr
		case h.Type == uint32(elf.PT_LOAD) && h.Off == 0: // static programs have no PT_PHDR
			bias = uint64(at.PageDown()) - h.Vaddr
		}
	}
	found.Vaddr += bias
	return found, ok
}

func (l loader) interpreter() string {
	if h, ok := l.segment(elf.PT_INTERP); ok {
		return l.text(linux.Addr(h.Vaddr))
	}
	return ""
}

// debugSlot locates the executable's pointer to the loader's struct r_debug, or returns 0.
func (l loader) debugSlot() linux.Addr {
	dynamic, ok := l.segment(elf.PT_DYNAMIC)
	for at := linux.Addr(dynamic.Vaddr); ok && l.word(at) != 0 && uint64(at)-dynamic.Vaddr < 16*maxDynamic; at += 16 {
		if l.word(at) == linux.Addr(elf.DT_DEBUG) {
			return at + 8
		}
	}
	return 0
}

func (l loader) debug() linux.Addr { return l.word(l.debugSlot()) }

// libraries lists the loaded objects, the executable first.
func (l loader) libraries() (list []library) {
	for at := l.word(l.debug() + 8); at != 0 && len(list) < maxLibraries; at = l.word(at + 24) {
		list = append(list, library{at, l.word(at), l.word(at + 16), l.text(l.word(at + 8))})
	}
	return list
}

func mappingAt(mappings []replay.Mapping, a linux.Addr) replay.Mapping {
	if i := slices.IndexFunc(mappings, func(m replay.Mapping) bool { return m.Contains(a) }); i >= 0 {
		return mappings[i]
	}
	return replay.Mapping{}
}

// libraryList names each library by a path that holds its recorded contents.
func (l loader) libraryList(files *Files, mappings []replay.Mapping) []byte {
	libraries, namespace := l.libraries(), l.debug()
	if len(libraries) == 0 {
		return []byte(`<library-list-svr4 version="1.0"/>`)
	}
	text := fmt.Appendf(nil, `<library-list-svr4 version="1.0" main-lm="%v">`, libraries[0].at)
	for _, lib := range libraries[1:] {
		if m := mappingAt(mappings, lib.dynamic); m.File != "" && m.Name != "[vdso]" {
			text = fmt.Appendf(text, `<library name="%s" lm="%v" l_addr="%v" l_ld="%v" lmid="%v"/>`,
				html.EscapeString(files.Path(m.File, lib.name, m.Name)), lib.at, lib.bias, lib.dynamic, namespace)
		}
	}
	return append(text, "</library-list-svr4>"...)
}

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
