package source

import (
	"debug/dwarf"
	"encoding/binary"

	"github.com/go-delve/delve/pkg/dwarf/op"
)

// VariableAt returns the name and type of the static variable that starts at an address. The type is nil if there is none.
func (f *File) VariableAt(addr uint64) (name string, t dwarf.Type) {
	offset, ok := f.globals.get(f, f.readGlobals)[addr]
	if !ok {
		return "", nil
	}
	data, _ := f.DWARF()       // it has given the offset
	_ = f.Guard(func() error { // Err reports it
		// A definition may leave both to its declaration.
		for r, hops := data.Reader(), 0; ok && hops < 3; hops++ {
			r.Seek(offset)
			e, err := r.Next()
			if e == nil {
				return err
			}
			if name == "" {
				name, _ = e.Val(dwarf.AttrName).(string)
			}
			if at, typed := e.Val(dwarf.AttrType).(dwarf.Offset); typed && t == nil {
				t, _ = data.Type(at) // debug/dwarf lacks some kinds of type, which is not damage
			}
			offset, ok = e.Val(dwarf.AttrSpecification).(dwarf.Offset)
		}
		return nil
	})
	return name, t
}

func (f *File) readGlobals() (map[uint64]dwarf.Offset, error) {
	all := map[uint64]dwarf.Offset{}
	addrs, _ := f.DebugSection("addr") // Err reports damage
	for _, u := range f.Units() {
		base, _ := u.Entry.Val(dwarf.AttrAddrBase).(int64)
		err := u.walk(u.Entry.Offset, func(e *dwarf.Entry) error {
			switch code, _ := e.Val(dwarf.AttrLocation).([]byte); {
			case e.Tag != dwarf.TagVariable || len(code) < 2:
			case op.Opcode(code[0]) == op.DW_OP_addr && len(code) == 9:
				all[le.Uint64(code[1:])] = e.Offset
			case code[0] == opAddrx:
				if index, n := binary.Uvarint(code[1:]); 1+n == len(code) {
					all[le.Uint64(addrs[uint64(base)+8*index:])] = e.Offset
				}
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

// opAddrx is DW_OP_addrx, which Delve lacks.
const opAddrx = 0xa1
