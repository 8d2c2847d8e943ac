package gdb

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"html"
	"math"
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
type loader struct {
	*replay.Space
	sources *source.Library
}

func (in *inferior) loader() loader { return loader{in.Space(), in.Library} }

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

// size is that of a word.
func (l loader) size() linux.Addr { return linux.Addr(l.Arch.Word()) }

// auxiliary looks a key up in the auxiliary vector.
func (l loader) auxiliary(key uint64) linux.Addr {
	for pairs := l.Auxv; len(pairs) >= int(2*l.size()) && l.Arch.Get(pairs, 0) != 0; pairs = pairs[2*l.size():] {
		if l.Arch.Get(pairs, 0) == key {
			return linux.Addr(l.Arch.Get(pairs, 1))
		}
	}
	return 0
}

// headers reads n program headers, or returns nil.
func (l loader) headers(at, n linux.Addr) []elf.Prog64 {
	wide, narrow := make([]elf.Prog64, n), make([]elf.Prog32, n)
	stored := [...]any{linux.AMD64: wide, linux.I386: narrow}[l.Arch]
	if _, err := binary.Decode(l.Peek(at, binary.Size(stored)), le, stored); err != nil {
		return nil
	}
	for i := 0; l.Arch == linux.I386 && i < len(narrow); i++ {
		h := &narrow[i]
		wide[i] = elf.Prog64{Type: h.Type, Off: uint64(h.Off), Vaddr: uint64(h.Vaddr), Memsz: uint64(h.Memsz), Align: uint64(h.Align)}
	}
	return wide
}

// segment finds a program header of the executable, and gives it its address in memory.
func (l loader) segment(kind elf.ProgType) (found elf.Prog64, ok bool) {
	at := l.auxiliary(atPhdr)
	headers := l.headers(at, min(l.auxiliary(atPhnum), maxSegments))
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
	for at := linux.Addr(dynamic.Vaddr); ok && l.word(at) != 0 && uint64(at)-dynamic.Vaddr < 16*maxDynamic; at += 2 * l.size() {
		if l.word(at) == linux.Addr(elf.DT_DEBUG) {
			return at + l.size()
		}
	}
	return 0
}

// debug locates the struct r_debug. If the loader was run as the program, it is found by name.
func (l loader) debug() linux.Addr {
	if slot := l.debugSlot(); slot != 0 {
		return l.word(slot)
	}
	const atEntry = 9
	file := l.sources.File(l.File, l.Exe)
	if _, dynamic := l.segment(elf.PT_DYNAMIC); dynamic && file.ELF != nil {
		if symbol, ok := file.Lookup("_r_debug"); ok {
			return l.auxiliary(atEntry) + linux.Addr(symbol.Addr-file.ELF.Entry)
		}
	}
	return 0
}

// libraries lists the loaded objects, the executable first.
func (l loader) libraries() (list []library) {
	for at := l.word(l.debug() + l.size()); at != 0 && len(list) < maxLibraries; at = l.word(at + 3*l.size()) {
		list = append(list, library{at, l.word(at), l.word(at + 2*l.size()), l.text(l.word(at + l.size()))})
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
	// When the loader was run as the program, the real program is listed as a library.
	own, _ := l.segment(elf.PT_DYNAMIC)
	main := libraries[max(slices.IndexFunc(libraries, func(lib library) bool { return lib.dynamic == linux.Addr(own.Vaddr) }), 0)]
	text := fmt.Appendf(nil, `<library-list-svr4 version="1.0" main-lm="%v">`, main.at)
	for _, lib := range libraries {
		if path := lib.path(files, mappings); path != "" && lib != main {
			text = fmt.Appendf(text, `<library name="%s" lm="%v" l_addr="%v" l_ld="%v" lmid="%v"/>`,
				html.EscapeString(path), lib.at, lib.bias, lib.dynamic, namespace)
		}
	}
	return append(text, "</library-list-svr4>"...)
}

// path returns "" for a library that has no file.
func (lib library) path(files *Files, mappings []replay.Mapping) string {
	if m := mappingAt(mappings, lib.dynamic); m.File != "" && m.Name != "[vdso]" {
		return files.Path(m.File, cmp.Or(lib.name, m.Name), m.Name)
	}
	return ""
}

// redirectNames amends the data that n bytes at a have given. A GDB that reads no XML walks the loader's list
// itself, and would open today's files. So each link_map that it reads has its name moved to made-up
// addresses, in the half of the address space that no program has, where the recorded file's path is.
func (l loader) redirectNames(files *Files, mappings func() []replay.Mapping, a linux.Addr, n int, data []byte) []byte {
	const linkMapSize, names = 40, linux.Addr(0xffff_c000_0000_0000)
	index, offset := uint64(a-names)/unix.PathMax, int((a-names)%unix.PathMax)
	if len(data) != linkMapSize && index >= maxLibraries {
		return data
	}
	libraries := l.libraries()
	if index < uint64(len(libraries)) {
		name := make([]byte, unix.PathMax)
		copy(name, libraries[index].path(files, mappings()))
		return name[offset:min(offset+n, len(name))]
	}
	if i := slices.IndexFunc(libraries, func(lib library) bool { return lib.at == a }); i > 0 && libraries[i].path(files, mappings()) != "" {
		le.PutUint64(data[8:], uint64(names)+uint64(i)*unix.PathMax)
	}
	return data
}

// tlsBlock returns 0 if the thread has no block for the object yet.
func (l loader) tlsBlock(mappings []replay.Mapping, pointer, linkMap linux.Addr) linux.Addr {
	libraries := l.libraries()
	own, hasOwn := l.segment(elf.PT_TLS)
	if len(libraries) == 0 || libraries[0].at == linkMap && hasOwn {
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
		file := l.sources.File(mappingAt(mappings, lib.dynamic).File, lib.name)
		if file.HasTLS() {
			counted++
			if lib.at == linkMap {
				module = counted
			}
		}
		for name, descriptor := range linkMapFields(file) {
			offset, _ := linux.I386.Load(l, lib.bias+descriptor+8) // the last of three 32-bit words
			fieldAt[name] = linkMap + linux.Addr(offset)
		}
	}
	if at, ok := fieldAt["l_tls_offset"]; ok && l.Arch.Signed(uint64(l.word(at))) > 0 {
		return pointer - l.word(at)
	}
	if at, ok := fieldAt["l_tls_modid"]; ok {
		module = l.word(at)
	}
	vector := l.word(pointer + l.size())
	entry, length := vector+2*l.size()*module, l.word(vector-2*l.size())
	if strings.Contains(l.interpreter(), "musl") {
		entry, length = vector+l.size()*module, l.word(vector)
	}
	unallocated := linux.Addr(l.Arch.Cut(math.MaxUint64))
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
