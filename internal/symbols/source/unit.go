package source

import (
	"cmp"
	"debug/dwarf"
	"errors"
	"io"
	"path"
	"slices"
	"sort"

	"github.com/go-delve/delve/pkg/dwarf/godwarf"

	"github.com/reprise-dev/reprise/internal/symbols/joined"
)

// Unit is a unit of the debug information, with its lines and functions.
type Unit struct {
	*joined.Unit

	file      *File
	lines     lazy[lineTable]
	functions lazy[spans[*lazyFunction]]
}

// Row is a row of a line table. It applies up to the next row's address.
type Row struct {
	Addr        uint64
	File        string
	Line        int // 0 where no line applies, as after the end of a sequence
	Stmt        bool
	PrologueEnd bool
	// Continues is set if it only starts another block of the row before's line. GDB takes the two for one.
	Continues bool
}

type lineTable struct {
	rows  []Row
	files []string
}

type lazyFunction struct {
	offset dwarf.Offset
	tree   lazy[*godwarf.Tree]
}

type unitIndex struct {
	all    []*Unit
	byAddr spans[*Unit]
	every  map[*joined.Unit]*Unit // has type units and partial ones too
}

// spans finds things by address.
type spans[T any] []span[T]

type span[T any] struct {
	start, end uint64
	value      T
}

func (s *spans[T]) add(ranges [][2]uint64, value T) {
	for _, r := range ranges {
		if r[0] < r[1] && !discarded(r[0]) {
			*s = append(*s, span[T]{r[0], r[1], value})
		}
	}
}

// discarded recognises where linkers put the debug information of code that they dropped.
func discarded(addr uint64) bool { return addr <= 1 }

func (s spans[T]) sort() {
	slices.SortStableFunc(s, func(a, b span[T]) int { return cmp.Compare(a.start, b.start) })
}

func (s spans[T]) at(addr uint64) (value T) {
	if i := sort.Search(len(s), func(i int) bool { return s[i].start > addr }) - 1; i >= 0 && addr < s[i].end {
		return s[i].value
	}
	return value
}

// Units lists the file's compilation units.
func (f *File) Units() []*Unit { return f.index().all }

// UnitAt returns the unit whose code is at pc, or nil.
func (f *File) UnitAt(pc uint64) *Unit { return f.index().byAddr.at(pc) }

// UnitOf returns the unit that holds an entry.
func (f *File) UnitOf(entry dwarf.Offset) *Unit { return f.index().unit(f, f.data.value.UnitOf(entry)) }

// TypeUnits lists the type units of a file whose compilation units have been read.
func (f *File) TypeUnits() (list []*Unit) {
	if len(f.Units()) > 0 {
		for _, u := range f.data.value.TypeUnits() {
			list = append(list, f.index().unit(f, u))
		}
	}
	return list
}

func (index unitIndex) unit(f *File, u *joined.Unit) *Unit {
	if index.every[u] == nil {
		index.every[u] = &Unit{Unit: u, file: f}
	}
	return index.every[u]
}

func (f *File) index() unitIndex {
	return f.units.get(f, func() (index unitIndex, _ error) {
		data, _ := f.DWARF() // Err reports damage
		if data == nil {
			return index, nil
		}
		index.every = map[*joined.Unit]*Unit{}
		for _, u := range data.Compiled {
			index.all = append(index.all, index.unit(f, u))
			index.byAddr.add(data.Ranges(u.Entry), index.unit(f, u))
		}
		index.byAddr.sort()
		return index, nil
	})
}

// Declaration says where a function or a variable is declared.
func (f *File) Declaration(t *godwarf.Tree) (path string, line int) {
	file, known := t.Val(dwarf.AttrDeclFile).(int64)
	n, _ := t.Val(dwarf.AttrDeclLine).(int64)
	if known {
		path = f.index().unit(f, f.data.value.UnitWith(t, dwarf.AttrDeclFile)).FileName(file)
	}
	return path, int(n)
}

// Rows returns the unit's line table, by address.
func (u *Unit) Rows() []Row { return u.table().rows }

// FileName resolves an attribute such as DW_AT_call_file.
func (u *Unit) FileName(index int64) string {
	if files := u.table().files; index >= 0 && index < int64(len(files)) {
		return files[index]
	}
	return ""
}

func (u *Unit) table() lineTable {
	return u.lines.get(u.file, func() (t lineTable, _ error) {
		r, err := u.Lines()
		if r == nil {
			return t, err
		}
		dir, _ := u.Entry.Val(dwarf.AttrCompDir).(string)
		names := map[*dwarf.LineFile]string{nil: ""}
		name := func(file *dwarf.LineFile) string {
			if _, ok := names[file]; !ok {
				// DWARF 5 has relative folders, which debug/dwarf leaves so.
				names[file] = path.Clean(file.Name)
				if !path.IsAbs(file.Name) && path.IsAbs(dir) {
					names[file] = path.Join(dir, file.Name)
				}
			}
			return names[file]
		}
		var sequences [][]Row
		var rows []Row
		for e, discriminated := new(dwarf.LineEntry), false; ; {
			if err := r.Next(e); errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return t, err
			}
			if !e.EndSequence {
				sameLine := len(rows) > 0 && rows[len(rows)-1].Line == e.Line && rows[len(rows)-1].File == name(e.File)
				discriminated = discriminated && sameLine || e.Discriminator != 0
				rows = append(rows, Row{e.Address, name(e.File), e.Line, e.IsStmt, e.PrologueEnd, sameLine && discriminated})
				continue
			}
			if len(rows) > 0 && !discarded(rows[0].Addr) {
				sequences = append(sequences, append(rows, Row{Addr: e.Address}))
			}
			rows = nil
		}
		slices.SortStableFunc(sequences, func(a, b []Row) int { return cmp.Compare(a[0].Addr, b[0].Addr) })
		t.rows = slices.Concat(sequences...)
		for _, file := range r.Files() {
			t.files = append(t.files, name(file))
		}
		return t, nil
	})
}

// RowAt returns the row that the instruction at pc belongs to.
func (u *Unit) RowAt(pc uint64) Row {
	rows := u.Rows()
	if i := sort.Search(len(rows), func(i int) bool { return rows[i].Addr > pc }) - 1; i >= 0 {
		return rows[i]
	}
	return Row{}
}

// FunctionAt returns the subprogram whose code is at pc, or nil. Its ranges have no bias.
func (u *Unit) FunctionAt(pc uint64) *godwarf.Tree {
	function := u.functions.get(u.file, u.readFunctions).at(pc)
	if function == nil {
		return nil
	}
	return function.tree.get(u.file, func() (*godwarf.Tree, error) {
		return u.file.data.value.Tree(function.offset), nil
	})
}

func (u *Unit) readFunctions() (list spans[*lazyFunction], _ error) {
	data := u.file.data.value
	r := data.Reader(u.Root().Offset)
	for e, depth := r.Next(), 0; e != nil; e = r.Next() {
		if e.Tag == dwarf.TagSubprogram {
			list.add(data.Ranges(e), &lazyFunction{offset: e.Offset})
		}
		if e.Children {
			depth++
		} else if e.Tag == 0 {
			depth--
		}
		if depth <= 0 {
			break
		}
	}
	list.sort()
	return list, nil
}
