package python

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/x86/bytecode"
)

// Breakpoint finds the passes of a line, which are those that sys.settrace reports, or the calls of a function.
//
// It traps the handler of RESUME, to see each module's code as it starts. That holds the code of its functions, which
// says at which instructions the line can begin. It then traps the handlers of those, with tests for their places.
type Breakpoint struct {
	// File is the end of a path. With a Function there is no Line.
	File, Function string
	Line           int
	// Seen says that code of the file has run, and Found that some has the line or the function. Next is a later line that has code.
	Seen, Found bool
	Next        int

	*dispatcher
	plans map[identity]plan
	// Late says that modules had started before the search did. Functions are then looked at too, except the known ones.
	Late  bool
	known []*Code
}

// identity tells code objects apart by their contents, since their addresses are used again.
type identity struct {
	file, name, table string
	firstLine, size   int
}

func (c *Code) identity() identity {
	return identity{c.File, c.Name, string(c.table), c.firstLine, c.size}
}

// plan has the instructions at which a pass may begin, by their indexes.
type plan map[int]mark

type mark struct {
	*instruction
	// after, if not negative, is the only instruction from which a pass begins here.
	after int
}

// Start prepares the breakpoint for an interpreter, which may be running already.
func (b *Breakpoint) Start(p *Process) error {
	if p.Err != nil {
		return p.Err
	}
	d, err := p.dispatcher()
	if err != nil {
		return err
	} else if d != b.dispatcher {
		b.dispatcher, b.plans = d, map[identity]plan{}
	}
	var threads []uint64
	b.known = nil
	// Where the file has only just been mapped, the runtime's data cannot be read yet.
	b.Late = Try(func() { threads = p.threads() }) == nil && len(threads) > 0
	return Try(func() {
		for _, thread := range threads {
			for _, f := range p.framesOf(thread) {
				b.learn(p, f.Code)
			}
		}
	})
}

func (b *Breakpoint) inFile(c *Code) bool {
	name := path.Clean(c.File)
	return name == b.File || strings.HasSuffix(name, "/"+b.File)
}

// learn plans for a code object and those within it. It reports whether that needs new traps.
func (b *Breakpoint) learn(p *Process, c *Code) (changed bool) {
	if _, done := b.plans[c.identity()]; done || !b.inFile(c) {
		return false
	}
	marks := b.planFor(p, c)
	b.plans[c.identity()], b.Seen, b.Found, changed = marks, true, b.Found || len(marks) > 0, len(marks) > 0
	for constant := range p.object(c.addr + codeConstants).elements() {
		if constant.TypeName() == "code" {
			changed = b.learn(p, p.codeAt(constant.addr)) || changed
		}
	}
	return changed
}

func (b *Breakpoint) planFor(p *Process, c *Code) plan {
	if b.Function != "" && !strings.HasSuffix("."+c.Name, "."+b.Function) {
		return nil
	}
	has := b.Function != ""
	for _, line := range c.spans {
		if has = has || line == b.Line; line > b.Line && (b.Next == 0 || line < b.Next) {
			b.Next = line
		}
	}
	if !has {
		return nil
	}
	steps, marks, entered := p.steps(c), plan{}, p.handlers(c)
	for _, s := range steps {
		if s.target >= 0 && (s.line != b.Line || s.jump < 0) {
			entered = append(entered, s.target)
		}
	}
	is := func(s step, names ...string) bool { return slices.Contains(names, s.name) }
	for i := 1; i < len(steps); i++ {
		s, before := steps[i], steps[i-1]
		switch {
		case before.index == c.firstTraceable && (b.Function != "" || s.line == b.Line):
		case b.Function != "" || s.line != b.Line || before.index < c.firstTraceable || is(s, "RESUME", "END_FOR", "END_SEND", "END_ASYNC_FOR"):
			continue
		case before.line == b.Line && !slices.Contains(entered, s.index):
			continue
		}
		marks[s.index] = mark{s.instruction, -1}
		// Before 3.13, one handler may run two of these. The second is then harmless, or is the line's only one.
		if _, marked := marks[s.index+1]; b.minor < 13 && i+1 < len(steps) && !marked && before.line != b.Line &&
			is(before, "LOAD_FAST", "LOAD_CONST", "STORE_FAST") && is(s, "LOAD_FAST", "LOAD_CONST", "STORE_FAST") {
			marks[s.index+1] = mark{steps[i+1].instruction, before.index}
		}
	}
	return marks
}

// Traps gives the addresses in the file at which to call Visit, each with tests of which one must hold.
func (b *Breakpoint) Traps() map[uint64][][]byte {
	traps := map[uint64][][]byte{}
	add := func(opcodes []byte, tests func(code, next formula) [][]byte) {
		done := map[uint64]bool{}
		for _, opcode := range opcodes {
			handler := b.table[opcode]
			if in := b.inputsOf(handler); !done[handler] {
				done[handler], traps[handler] = true, append(traps[handler], tests(in.frame.formula().load(bytecode.Ref64, b.code), in.next.formula())...)
			}
		}
	}
	// Under a tracer, such as coverage.py, one of these opcodes comes before the instruction's own.
	traced := map[int][]byte{11: {255}, 12: {253, 254}, 13: {247, 254}}[b.minor]
	add(instructionSets()[b.minor].byName["RESUME"].forms, b.newCodeTests)
	for _, id := range slices.SortedFunc(maps.Keys(b.plans), func(x, y identity) int { return strings.Compare(x.table, y.table) }) {
		for _, index := range slices.Sorted(maps.Keys(b.plans[id])) {
			add(slices.Concat(b.plans[id][index].forms, traced), func(code, next formula) [][]byte {
				return [][]byte{all(next.then(bytecode.Sub, code).equals(number(b.instructions+2*uint64(index))),
					code.load(bytecode.Ref32, b.firstLine).equals(number(id.firstLine)), code.load(bytecode.Ref64, objectSize).equals(number(id.size)))}
			})
		}
	}
	return traps
}

func (b *Breakpoint) newCodeTests(code, _ formula) [][]byte {
	tests := [][]byte{all(code.load(bytecode.Ref32, codeFlags).then(bytecode.BitAnd, number(flagOptimized)).not())}
	if !b.Late {
		return tests
	}
	// Only the end of the file's name is compared here, and only if that is plain ASCII.
	var ending [8]byte
	n := copy(ending[:], b.File[max(len(b.File)-8, 0):])
	file := code.load(bytecode.Ref64, codeFile)
	last := file.then(bytecode.Add, file.load(bytecode.Ref64, objectSize)).load(bytecode.Ref64, b.ascii-8).then(bytecode.RshUnsigned, number(64-8*n))
	plain := file.load(bytecode.Ref8, stringState).then(bytecode.BitAnd, number(stringCompact|stringASCII)).equals(number(stringCompact | stringASCII))
	parts := []formula{last.equals(number(le.Uint64(ending[:]))).then(bytecode.BitOr, plain.not())}
	for _, c := range b.known {
		parts = append(parts, code.equals(number(c.addr)).then(bytecode.BitAnd, code.load(bytecode.Ref64, objectSize).equals(number(c.size))).not())
	}
	return append(tests, all(parts...))
}

// Visit looks at a thread that has stopped at a trap. It says whether a pass begins, and whether Traps has changed.
func (b *Breakpoint) Visit(p *Process, handler uint64, regs Registers) (f Frame, passes, changed bool) {
	in := b.inputsOf(handler)
	f, last := p.frameAt(p.valueOf(in.frame, regs))
	index := f.indexOf(p.valueOf(in.next, regs))
	if index < 0 || index >= f.size {
		Fail("%v", errNoTable)
	}
	changed = b.learn(p, f.Code)
	if b.Late && f.isFunction && !slices.ContainsFunc(b.known, func(c *Code) bool { return c.addr == f.Code.addr && c.size == f.size }) {
		b.known, changed = append(b.known, f.Code), true
	}
	m, marked := b.plans[f.identity()][index]
	switch {
	case !marked || last == index: // An instruction that has just been rewritten is dispatched again.
	case m.after >= 0:
		passes = last == m.after
	case b.Function != "":
		passes = last == f.firstTraceable
	default:
		passes = f.Line != b.Line || last > index && m.name != "SEND" || last == f.firstTraceable
	}
	f.Line = b.Line
	if b.Function != "" {
		f.Line = f.firstLine
	}
	return f, passes, changed
}
