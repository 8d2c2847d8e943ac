package debuginfo

import (
	"cmp"
	"debug/dwarf"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"

	"github.com/go-delve/delve/pkg/dwarf/godwarf"

	"github.com/reprise-dev/reprise/internal/symbols/source"
)

// Location is a line, a function, or an address in the process.
type Location struct {
	File     string
	Line     int
	Function string
	Addr     uint64
}

// InPython reports whether the location is in interpreted code.
func (l Location) InPython() bool { return path.Ext(l.File) == ".py" }

var lineSyntax = regexp.MustCompile(`^(.*[^:]):(\d{1,9})$`)

// ParseLocation reads FILE:LINE, FUNCTION, FILE:FUNCTION or 0xADDRESS.
func ParseLocation(s string) (Location, error) {
	if digits, ok := strings.CutPrefix(strings.TrimPrefix(s, "*"), "0x"); ok {
		if addr, err := strconv.ParseUint(digits, 16, 47); err == nil && addr > 0 {
			return Location{Addr: addr}, nil
		}
	} else if m := lineSyntax.FindStringSubmatch(s); m != nil {
		line, _ := strconv.Atoi(m[2]) // nine digits fit
		return Location{File: path.Clean(m[1]), Line: max(line, 1)}, nil
	} else if file, function, ok := strings.Cut(s, ":"); ok && path.Ext(file) != "" && function != "" && function[0] != ':' {
		return Location{File: path.Clean(file), Function: function}, nil
	} else if strings.Trim(s, "0123456789:. ") != "" {
		return Location{Function: s}, nil
	}
	return Location{}, fmt.Errorf("%q is not a location; give FILE:LINE, a function, or an address such as 0x401136", s)
}

// Site is an instruction, and what is in scope there.
type Site struct {
	*Index
	Addr uint64
	Unit *source.Unit // nil without debug information
	// Frame is the function that has the frame. Scopes holds a function, perhaps inlined, and then its blocks.
	Frame  *godwarf.Tree
	Scopes []*godwarf.Tree
	// Function, Path and Line are for people, and may be empty.
	Function, Path string
	Line           int
	// Loops lists the jumps that lead back to the start of a function. A visit by way of one is no new call.
	Loops []Jump
}

// Sites finds a line or a function in the file, as GDB would for a breakpoint.
func (x *Index) Sites(l Location) (sites []Site) {
	if l.Function == "" {
		return x.lineSites(l)
	}
	sites = x.functionSites(patternOf(l.Function))
	// In Go, a bare name means the main package's if that has one.
	if inMain := func(s Site) bool { return strings.HasPrefix(s.Function, "main.") }; x.IsGo() && slices.ContainsFunc(sites, inMain) {
		sites = slices.DeleteFunc(sites, func(s Site) bool { return !inMain(s) })
	}
	sites = slices.DeleteFunc(sites, func(s Site) bool { return l.File != "" && !isFile(s.Path, l.File) })
	return distinct(sites)
}

func distinct(sites []Site) []Site {
	slices.SortStableFunc(sites, func(a, b Site) int { return cmp.Compare(a.Addr, b.Addr) })
	return slices.CompactFunc(sites, func(a, b Site) bool { return a.Addr == b.Addr })
}

func isFile(full, name string) bool {
	for strings.HasPrefix(name, "../") {
		name = name[len("../"):]
	}
	return full == name || strings.HasSuffix(full, "/"+name)
}

// SiteAt describes any instruction.
func (x *Index) SiteAt(addr uint64) Site {
	s := Site{Index: x, Addr: addr, Unit: x.UnitAt(addr)}
	if s.Unit != nil {
		row := s.Unit.RowAt(addr)
		s.Path, s.Line, s.Frame = row.File, row.Line, s.Unit.FunctionAt(addr)
	}
	if s.Frame != nil {
		s.enter(s.Frame)
		for inner := s.inlined(); inner != nil; inner = s.inlined() {
			s.enter(inner)
		}
	} else if symbol, ok := x.SymbolAt(addr); ok {
		s.Function = source.Demangle(symbol.Name)
	}
	return s
}

func (s *Site) child(scope *godwarf.Tree, tag dwarf.Tag) *godwarf.Tree {
	if i := slices.IndexFunc(scope.Children, func(t *godwarf.Tree) bool { return t.Tag == tag && t.ContainsPC(s.Addr) }); i >= 0 {
		return scope.Children[i]
	}
	return nil
}

// enter makes a function the site's.
func (s *Site) enter(function *godwarf.Tree) {
	s.Function, s.Scopes = source.FunctionName(function), nil
	for scope := function; scope != nil; scope = s.child(scope, dwarf.TagLexDwarfBlock) {
		s.Scopes = append(s.Scopes, scope)
	}
}

// inlined returns the function that the site's own has inlined at its address, if any.
func (s *Site) inlined() *godwarf.Tree {
	for _, scope := range s.Scopes {
		if inner := s.child(scope, dwarf.TagInlinedSubroutine); inner != nil {
			return inner
		}
	}
	return nil
}

func (x *Index) functionSites(p pattern) (sites []Site) {
	for _, u := range x.readAll() {
		for _, e := range x.namesIn(u).code {
			name, linkage := x.nameOf(e.Offset)
			// Rust puts methods in namespaces such as {impl#0}, and only the linkage name has their type.
			isMethod := strings.Contains(name, "{impl") && strings.Contains(name, p.last) && p.matches(source.Demangle(linkage))
			if !isMethod && !p.matches(name) && linkage != p.name {
				continue
			}
			if s, ok := x.entrySite(e, x.data().Ranges(e)); ok {
				sites = append(sites, s)
			}
		}
	}
	for _, symbol := range x.Symbols() {
		if !symbol.Func || !strings.Contains(symbol.Name, p.last) || symbol.Name != p.name && !p.matches(source.Demangle(symbol.Name)) {
			continue
		}
		// Functions with debug information were matched above, unless the name is only an alias.
		if s := x.SiteAt(symbol.Addr); s.Frame == nil && (symbol.Name == p.name || !continues(symbol.Name)) {
			s.findLoops(symbol.Addr, [][2]uint64{{symbol.Addr, symbol.Addr + symbol.Size}})
			sites = append(sites, s)
		} else if s.Frame != nil && len(sites) == 0 && symbol.Name == p.name {
			s.enter(s.Frame)
			s = s.pastPrologue()
			s.findLoops(symbol.Addr, s.Frame.Ranges)
			sites = append(sites, s)
		}
	}
	return sites
}

// entrySite returns the site at which a function, or an inlined copy, begins.
func (x *Index) entrySite(e *dwarf.Entry, ranges [][2]uint64) (Site, bool) {
	addr, ok := e.Val(dwarf.AttrEntrypc).(uint64)
	if !ok && len(ranges) > 0 {
		addr = ranges[0][0]
	}
	s := x.SiteAt(addr)
	if s.Frame == nil {
		return s, false // the linker dropped it
	}
	function := find(s.Frame, e.Offset)
	if function == nil {
		return s, false // the linker kept another unit's copy
	}
	if s.isPiece(function) {
		return s, false
	}
	s.enter(function)
	if function == s.Frame {
		s = s.pastPrologue()
		s.findLoops(addr, s.Frame.Ranges)
	}
	if call, _ := number(function, dwarf.AttrCallLine); s.Line == 0 || s.Line == int(call) || s.inlined() != nil {
		// The row at this address may be a caller's or a callee's.
		if name, line := x.Declaration(function); name != "" && line > 0 {
			s.Path, s.Line = name, line
		}
	}
	return s, true
}

func find(t *godwarf.Tree, offset dwarf.Offset) *godwarf.Tree {
	for t != nil && t.Offset != offset {
		t = childTowards(t, offset)
	}
	return t
}

// childTowards returns the child that is an entry or has it below, or nil.
func childTowards(t *godwarf.Tree, offset dwarf.Offset) *godwarf.Tree {
	if i := sort.Search(len(t.Children), func(i int) bool { return t.Children[i].Offset > offset }); i > 0 {
		return t.Children[i-1]
	}
	return nil
}

// pastPrologue moves a site from its function's first instruction to where the arguments are in place.
func (s Site) pastPrologue() Site {
	rows := s.Unit.Rows()
	rows = rows[sort.Search(len(rows), func(i int) bool { return rows[i].Addr >= s.Addr }):]
	if end := slices.IndexFunc(rows, func(r source.Row) bool { return !s.Frame.ContainsPC(r.Addr) }); end >= 0 {
		rows = rows[:end]
	}
	i := slices.IndexFunc(rows, func(r source.Row) bool { return r.PrologueEnd })
	if i < 0 && !s.optimised(rows) {
		i = slices.IndexFunc(rows, func(r source.Row) bool { return r.Addr > s.Addr && r.Stmt && r.Line > 0 })
	}
	if i >= 0 {
		s.Addr, s.Path, s.Line = rows[i].Addr, rows[i].File, rows[i].Line
		s.enter(s.Frame)
	}
	return s
}

// optimised reports whether GCC tracks the function's variables from its first instruction on.
func (s *Site) optimised(rows []source.Row) bool {
	lines := 0
	for _, row := range rows {
		if row.Addr == s.Addr && row.Line > 0 {
			lines++
		}
	}
	return lines > 1 || slices.ContainsFunc(s.Frame.Children, func(t *godwarf.Tree) bool {
		code, single := t.Val(dwarf.AttrLocation).([]byte)
		return t.Tag == dwarf.TagFormalParameter && (!single || inRegister(code))
	})
}

// lineSites finds the first statement of a line in each block, or else of the next line that has any.
func (x *Index) lineSites(l Location) (sites []Site) {
	var found []source.Row
	for _, u := range x.Units() {
		file, wanted := "", false
		for _, row := range u.Rows() {
			if row.File != file {
				file, wanted = row.File, isFile(row.File, l.File)
			}
			if !wanted || !row.Stmt || row.Line < l.Line || len(found) > 0 && row.Line > found[0].Line {
				continue
			}
			if len(found) > 0 && row.Line < found[0].Line {
				found = nil
			}
			found = append(found, row)
		}
	}
	seen := map[*godwarf.Tree]bool{}
	for _, row := range found {
		s := x.SiteAt(row.Addr)
		if s.Frame != nil {
			block := s.block()
			if seen[block] {
				continue
			}
			seen[block] = true
			s.enterOwner(row)
			if entry := s.Frame.Val(dwarf.AttrLowpc); entry == row.Addr && s.Scopes[0] == s.Frame {
				s = s.pastPrologue()
				if s.Addr != row.Addr {
					row.File, row.Line = s.Path, s.Line
				}
			}
		}
		s.Path, s.Line = row.File, row.Line
		sites = append(sites, s)
	}
	return distinct(sites)
}

// block returns the innermost scope that declares anything, or else the function.
func (s *Site) block() *godwarf.Tree {
	for _, scope := range slices.Backward(s.Scopes[1:]) {
		if slices.ContainsFunc(scope.Children, func(t *godwarf.Tree) bool { return t.Tag == dwarf.TagVariable }) {
			return scope
		}
	}
	return s.Scopes[0]
}

// enterOwner picks, of the functions inlined in each other here, the one whose source holds a row.
func (s *Site) enterOwner(row source.Row) {
	owner, nearest := s.Scopes[0], 0
	for function := s.Frame; function != nil; function = s.inlined() {
		s.enter(function)
		if file, line := s.Declaration(function); file == row.File && nearest <= line && line <= row.Line {
			owner, nearest = function, line
		}
	}
	s.enter(owner)
}

// NotFound explains why none of the files has a location. The first of them is the program.
func NotFound(l Location, files []*Index) error {
	var candidates []string
	last := 0
	for _, x := range files {
		x.Try(func() {
			if l.Function != "" {
				candidates = append(candidates, x.functionNames()...)
				return
			}
			for _, u := range x.Units() {
				for _, row := range u.Rows() {
					if n := len(candidates); n == 0 || candidates[n-1] != row.File {
						candidates = append(candidates, row.File)
					}
					if row.Stmt && row.Line > last && isFile(row.File, l.File) {
						last = row.Line
					}
				}
			}
		})
		if err := x.Err(); err != nil && x == files[0] {
			return err
		}
	}
	slices.Sort(candidates)
	candidates = slices.Compact(candidates)
	message := fmt.Sprintf("the program has no source file %q%s", l.File, Suggest(l.File, candidates))
	switch {
	case l.Function != "" && l.File != "":
		message = fmt.Sprintf("the program has no function %q in a file %q%s", l.Function, l.File, Suggest(l.Function, candidates))
	case l.Function != "":
		message = fmt.Sprintf("the program has no function %q%s", l.Function, Suggest(l.Function, candidates))
	case last > 0:
		message = fmt.Sprintf("%s has no code at or after line %d; did you mean %[1]s:%[3]d?", l.File, l.Line, last)
	}
	if len(files) > 0 && len(files[0].Units()) == 0 {
		message += " (" + files[0].HowToGetMore() + ")"
	} else if len(files) > 0 && files[0].Missing() != "" {
		message += " (" + files[0].Missing() + ")"
	}
	return errors.New(message)
}

// HowToGetMore tells the user that the file has no debug information, and what to do.
func (x *Index) HowToGetMore() string {
	remedy := "build it with -g and record again, or install its debug package"
	if x.IsGo() {
		remedy = source.GoRemedy
	}
	return fmt.Sprintf("%s has no debug information; %s", path.Base(x.Name), remedy)
}

func (x *Index) functionNames() (list []string) {
	for _, u := range x.readAll() {
		for _, e := range x.namesIn(u).code {
			name, _ := x.nameOf(e.Offset)
			list = append(list, name)
		}
	}
	for _, symbol := range x.Symbols() {
		if symbol.Func && x.UnitAt(symbol.Addr) == nil {
			list = append(list, source.Demangle(symbol.Name))
		}
	}
	return list
}
