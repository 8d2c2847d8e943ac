package python

import (
	"embed"
	"fmt"
	"strconv"
	"strings"
	"sync"
)

// These offsets in a code object are the same in all versions.
const (
	codeConstants, codeHandlers, codeFlags = 24, 40, 48
	codeNames, codeKinds                   = 96, 104
	codeFile, codeName, codeLines          = 112, 128, 136

	flagOptimized = 1 // It is a function's, and not a module's or a class's.
)

// Code is a compiled function, class body or module. Its instructions are counted in words of two bytes.
type Code struct {
	File, Name string

	addr, start                     uint64
	size, firstLine, firstTraceable int
	isFunction                      bool
	variables                       []string
	kinds, table                    []byte
}

func (p *Process) codeAt(addr uint64) *Code {
	if c := p.codes[addr]; c != nil {
		return c
	}
	o := Object{p, addr}
	if o.TypeName() != "code" {
		Fail("there is no code object at %#x", addr)
	}
	c := &Code{File: p.object(addr + codeFile).text(longestName), Name: p.object(addr + codeName).text(longestName),
		addr: addr, start: addr + p.instructions, size: int(o.size()), firstLine: p.int32(addr + p.firstLine), firstTraceable: p.int32(addr + p.firstTraceable),
		isFunction: p.int32(addr+codeFlags)&flagOptimized != 0, kinds: p.object(addr + codeKinds).bytes(), table: p.object(addr + codeLines).bytes()}
	for name := range p.object(addr + codeNames).elements() {
		c.variables = append(c.variables, name.text(longestName))
	}
	if len(c.kinds) < len(c.variables) {
		Fail("the code object at %#x is damaged", addr)
	}
	p.codes[addr] = c
	return c
}

func (c *Code) indexOf(instruction uint64) int { return int(int64(instruction-c.start) / 2) }

// spans reads the table that CPython's Objects/locations.md describes. A line is 0 for what has none.
func (c *Code) spans(yield func(words, line int) bool) {
	const oneLine, noColumns, long, none, startsEntry = 10, 13, 14, 15, 0x80
	line := c.firstLine
	for i, first := range c.table {
		if first&startsEntry == 0 {
			continue
		}
		kind := int(first >> 3 & 15)
		if kind == noColumns || kind == long {
			n := 0
			for j, more := 0, true; more && i+1+j < len(c.table) && j < 6; j++ {
				n, more = n|int(c.table[i+1+j]&63)<<(6*j), c.table[i+1+j]&64 != 0
			}
			line += (n >> 1) * (1 - 2*(n&1))
		} else if kind >= oneLine && kind != none {
			line += kind - oneLine
		}
		shown := line
		if kind == none {
			shown = 0
		}
		if !yield(int(first&7)+1, shown) {
			return
		}
	}
}

func (c *Code) lineOf(index int) int {
	for words, line := range c.spans {
		if index -= words; index < 0 {
			return line
		}
	}
	return 0
}

//go:embed opcodes/*.txt
var tables embed.FS

// instruction is one of the bytecode's. The interpreter rewrites it as it runs, to any of its forms.
type instruction struct {
	name         string
	caches, jump int
	forms        []byte
}

type instructionSet struct {
	byForm [256]*instruction
	byName map[string]*instruction
}

var instructionSets = sync.OnceValue(func() map[int]*instructionSet {
	sets := map[int]*instructionSet{}
	for minor := range layouts {
		set := &instructionSet{byName: map[string]*instruction{}}
		text, _ := tables.ReadFile(fmt.Sprintf("opcodes/3.%d.txt", minor)) // Each version has one.
		for line := range strings.Lines(string(text)) {
			words := strings.Fields(line)
			number := func(word string) int {
				n, _ := strconv.Atoi(word) // A test checks the table.
				return n
			}
			in := &instruction{name: words[0], caches: number(words[1]), jump: number(words[2])}
			for _, word := range words[3:] {
				in.forms, set.byForm[number(word)] = append(in.forms, byte(number(word))), in
			}
			set.byName[in.name] = in
		}
		sets[minor] = set
	}
	return sets
})

// step is an instruction in its place.
type step struct {
	*instruction
	index, line int
	target      int // of a jump, or else -1
}

// steps decodes a code object.
func (p *Process) steps(c *Code) (list []step) {
	var lines []int
	for words, line := range c.spans {
		for range words {
			lines = append(lines, line)
		}
	}
	words, argument := p.read(c.start, 2*uint64(c.size)), 0
	for i := 0; i < min(c.size, len(lines)); {
		in := instructionSets()[p.minor].byForm[words[2*i]]
		if in == nil || in.name == "ENTER_EXECUTOR" {
			Fail("a tracer or the JIT had rewritten %s when the search began; search from the start of the run, without the JIT", c.Name)
		}
		argument |= int(words[2*i+1])
		s := step{in, i, lines[i], -1}
		if i += 1 + in.caches; in.jump != 0 {
			s.target = i + in.jump*argument
		}
		if argument <<= 8; in.name != "EXTENDED_ARG" {
			argument = 0
		}
		list = append(list, s)
	}
	return list
}

// handlers lists the instructions to which exceptions lead. The table has four numbers for each, the third of which is that.
func (p *Process) handlers(c *Code) (targets []int) {
	n, count := 0, 0
	for _, b := range p.object(c.addr + codeHandlers).bytes() {
		if n = n<<6 | int(b&63); b&64 != 0 {
			continue
		}
		if count%4 == 2 {
			targets = append(targets, n)
		}
		n, count = 0, count+1
	}
	return targets
}
