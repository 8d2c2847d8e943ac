// Package python reads the frames and objects of CPython 3.11 to 3.13 from a process. It needs no debug
// information: each minor version has fixed layouts, and the interpreter exports the few symbols that lead to them.
//
// Memory may hold anything, so what reads it panics with an error that Try returns.
package python

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	"github.com/reprise-dev/reprise/internal/linux"
)

var le = binary.LittleEndian

type failure struct{ error }

// Fail ends a call of Try with an error.
func Fail(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }

// Try runs code that reads objects or frames.
func Try(read func()) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case failure:
			err = cause.error
		default:
			panic(cause)
		}
	}()
	read()
	return nil
}

// layout has the offsets that differ between versions, named after the fields in CPython's Include/internal.
type layout struct {
	interpreters, nextInterpreter, threads, sysDict uint64
	currentFrame, innerFrame                        uint64
	code, previous, globals, locals, owner          uint64 // in a frame
	firstLine, firstTraceable, instructions         uint64 // in a code object
	ascii, compact                                  uint64 // the sizes of a string's headers
	cachedKeys                                      uint64
}

var layouts = map[int]layout{
	11: {interpreters: 40, threads: 16, sysDict: 904, currentFrame: 56, innerFrame: 8, code: 32, previous: 48, globals: 8, locals: 24, owner: 69,
		firstLine: 72, firstTraceable: 168, instructions: 184, ascii: 48, compact: 72, cachedKeys: 872},
	12: {interpreters: 40, threads: 72, sysDict: 352, currentFrame: 56, previous: 8, globals: 24, locals: 40, owner: 70,
		firstLine: 68, firstTraceable: 176, instructions: 192, ascii: 40, compact: 56, cachedKeys: 880},
	// The runtime itself gives the offsets of interpreters and within them.
	13: {currentFrame: 72, previous: 8, globals: 24, locals: 40, owner: 70,
		firstLine: 68, firstTraceable: 184, instructions: 200, ascii: 40, compact: 56, cachedKeys: 880},
}

// Build is a file that holds the interpreter: python3, or libpython.
type Build struct {
	// Err says why it cannot be read.
	Err error

	file    *elf.File
	minor   int
	runtime uint64
	eval    elf.Symbol
	layout
	dispatcher func() (*dispatcher, error)
}

const evalName = "_PyEval_EvalFrameDefault"

// Recognise returns nil for any other file.
func Recognise(f *elf.File) *Build {
	names, symbols := f.Section(".dynstr"), f.DynamicSymbols
	if names == nil {
		names, symbols = f.Section(".strtab"), f.Symbols
	}
	if names == nil || f.Section(".go.buildinfo") != nil {
		return nil
	}
	if all, err := names.Data(); err != nil || !bytes.Contains(all, []byte(evalName)) {
		return nil
	}
	list, _ := symbols() // With none, it is no interpreter.
	defined := map[string]elf.Symbol{}
	for _, s := range list {
		if s.Section != elf.SHN_UNDEF {
			defined[s.Name] = s
		}
	}
	b := &Build{file: f, eval: defined[evalName], runtime: defined["_PyRuntime"].Value}
	if b.eval.Value == 0 {
		return nil
	}
	if version := b.contents(defined["Py_Version"].Value, 4); len(version) == 4 && version[3] == 3 {
		b.minor = int(version[2])
	}
	b.dispatcher = sync.OnceValues(b.findDispatcher)
	var known bool
	b.layout, known = layouts[b.minor]
	if f.Class == elf.ELFCLASS32 {
		b.Err = errors.New("a 32-bit CPython is not read by its own lines; record with a 64-bit one")
	} else if !known {
		b.Err = errors.New("only CPython 3.11 to 3.13 is read by its own lines; record with one of those")
	} else if defined["_Py_DecRefShared"].Value != 0 {
		b.Err = errors.New("a free-threaded CPython is not read by its own lines; record with the usual build")
	}
	return b
}

// contents reads the file by addresses.
func (b *Build) contents(addr, n uint64) []byte {
	for _, p := range b.file.Progs {
		if p.Type == elf.PT_LOAD && addr-p.Vaddr < p.Filesz && addr != 0 {
			data := make([]byte, min(n, p.Filesz, 1<<20))
			read, _ := p.ReadAt(data, int64(addr-p.Vaddr)) // What was read is still right.
			return data[:read]
		}
	}
	return nil
}

// Process is the interpreter in a process that stands still.
type Process struct {
	*Build
	mem   linux.Memory
	bias  uint64
	codes map[uint64]*Code
}

// In prepares to read a process in which the file is loaded with a bias.
func (b *Build) In(mem linux.Memory, bias uint64) *Process {
	return &Process{b, linux.Cached(mem), bias, map[uint64]*Code{}}
}

func (p *Process) read(addr, n uint64) []byte {
	const largest = 1 << 26
	data := p.mem.Peek(linux.Addr(addr), int(min(n, largest)))
	if uint64(len(data)) < n {
		Fail("cannot read %#x", addr+uint64(len(data)))
	}
	return data
}

func (p *Process) word(addr uint64) uint64 { return le.Uint64(p.read(addr, 8)) }
func (p *Process) int32(addr uint64) int   { return int(int32(le.Uint32(p.read(addr, 4)))) }
func (p *Process) byte(addr uint64) byte   { return p.read(addr, 1)[0] }

// object returns what a pointer in memory leads to.
func (p *Process) object(addr uint64) Object { return Object{p, p.word(addr)} }

// longestChain bounds a list that damage has made circular.
const longestChain = 1 << 20

// chain lists the nodes of a linked list.
func (p *Process) chain(first, next uint64) (nodes []uint64) {
	for node := first; node != 0; node = p.word(node + next) {
		if nodes = append(nodes, node); len(nodes) > longestChain {
			Fail("the list at %#x has no end", first)
		}
	}
	return nodes
}

// offsets completes the layout, from _Py_DebugOffsets.
func (p *Process) offsets() layout {
	l, start := p.layout, p.runtime+p.bias
	if p.minor >= 13 {
		l.interpreters, l.nextInterpreter, l.threads, l.sysDict = p.word(start+40), p.word(start+64), p.word(start+72), p.word(start+96)
	}
	return l
}

// interpreterList has the main interpreter last.
func (p *Process) interpreterList() []uint64 {
	l := p.offsets()
	return p.chain(p.word(p.runtime+p.bias+l.interpreters), l.nextInterpreter)
}
