package source

import (
	"cmp"
	"debug/elf"
	"debug/gosym"
	"errors"
	"slices"
	"sort"
	"strings"

	"github.com/ianlancetaylor/demangle"
)

// Symbol is a function or a variable in a file's symbol table.
type Symbol struct {
	Name       string // as the linker has it; see Demangle
	Addr, Size uint64
	Func       bool
}

// Demangle gives a C++ or Rust name as its source does, without parameters. Other names are unchanged.
func Demangle(name string) string {
	const longest = 10 // as a power of two
	return demangle.Filter(name, demangle.NoParams, demangle.NoClones, demangle.MaxLength(longest))
}

// Symbols lists the file's symbols by address. Of several at one address, the best known comes last.
func (f *File) Symbols() []Symbol {
	return f.symbols.get(f, func() (list []Symbol, _ error) {
		all, err := f.ELF.Symbols()
		if errors.Is(err, elf.ErrNoSymbols) {
			all, err = f.Debug().Symbols()
		}
		if errors.Is(err, elf.ErrNoSymbols) {
			all, err = f.ELF.DynamicSymbols()
		}
		if err != nil && !errors.Is(err, elf.ErrNoSymbols) {
			return nil, err
		}
		for _, s := range all {
			kind := elf.ST_TYPE(s.Info)
			if isFunc := kind == elf.STT_FUNC || kind == elf.STT_GNU_IFUNC; (isFunc || kind == elf.STT_OBJECT) && s.Section != elf.SHN_UNDEF && s.Section != elf.SHN_ABS {
				name, _, _ := strings.Cut(s.Name, "@GLIBC")
				list = append(list, Symbol{strings.TrimSuffix(name, "@"), s.Value, s.Size, isFunc})
			}
		}
		// An alias such as __libc_write is less familiar than write.
		hidden := func(s Symbol) int { return len(s.Name) - len(strings.TrimLeft(s.Name, "_")) }
		slices.SortFunc(list, func(a, b Symbol) int {
			return cmp.Or(cmp.Compare(a.Addr, b.Addr), cmp.Compare(a.Size, b.Size), hidden(b)-hidden(a), len(b.Name)-len(a.Name), strings.Compare(a.Name, b.Name))
		})
		return list, nil
	})
}

// SymbolAt returns the symbol that covers an address.
func (f *File) SymbolAt(addr uint64) (Symbol, bool) {
	list := f.Symbols()
	i := sort.Search(len(list), func(i int) bool { return list[i].Addr > addr }) - 1
	// Markers with no size may lie within a symbol.
	for i > 0 && list[i].Size == 0 && list[i].Addr != addr {
		i--
	}
	if i < 0 || addr-list[i].Addr >= max(list[i].Size, 1) {
		return Symbol{}, false
	}
	return list[i], true
}

// Lookup finds a symbol by the name that the linker has for it.
func (f *File) Lookup(name string) (Symbol, bool) {
	s, ok := f.byName.get(f, func() (map[string]Symbol, error) {
		all := map[string]Symbol{}
		for _, s := range f.Symbols() {
			all[s.Name] = s
		}
		return all, nil
	})[name]
	return s, ok
}

// goPlace uses the Go runtime's own table, which survives stripping.
func (f *File) goPlace(pc uint64) (p Place) {
	table := f.goTable.get(f, func() (*gosym.Table, error) {
		data, text := sectionData(f.ELF, ".gopclntab"), f.ELF.Section(".text")
		// With cgo, Go's code need not start the section, and nothing here says where it does.
		if data == nil || text == nil || f.ELF.Section(".eh_frame") != nil {
			return nil, nil
		}
		return gosym.NewTable(nil, gosym.NewLineTable(data, text.Addr))
	})
	if table != nil {
		f.Try(func() {
			if file, line, function := table.PCToLine(pc); function != nil {
				p = Place{Function: function.Name, File: file, Line: max(line, 0)}
			}
		})
	}
	return p
}
