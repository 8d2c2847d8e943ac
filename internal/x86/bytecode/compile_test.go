package bytecode

import "testing"

func FuzzConditions(f *testing.F) {
	f.Add([]byte{Reg, 0, 6, Const8, 0xe8, Ext, 8, 0x02, 0x1a, IfGoto, 0, 15, Const8, 0, End})
	f.Fuzz(func(t *testing.T, bytecode []byte) { Compile(0x401000, [][]byte{bytecode, bytecode}) })
}

func TestUnsoundConditionsAreLeftToTheCaller(t *testing.T) {
	for name, bytecode := range map[string][]byte{
		"loop":              {Goto, 0, 0},
		"underflow":         {Pop, Const8, 0, End},
		"no end":            {Const8, 0},
		"cut short":         {Const32, 0},
		"into an operand":   {Goto, 0, 4, Const8, 0, End},
		"depths that clash": {Const8, 0, IfGoto, 0, 7, Const8, 0, End},
		"vector register":   {Reg, 0, 40, End},
		"trace variable":    {0x2c, 0, 1, End},
	} {
		if Compile(0, [][]byte{{Const8, 0, End}, bytecode}) != nil {
			t.Errorf("%s: compiled", name)
		}
	}
}
