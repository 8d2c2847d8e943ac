package sharing

import (
	"bytes"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/symbols/source"
)

const int3 = 0xcc

// traps is the breakpoints in one replayed space. Unlike probes they stay in place between runs, so there can be thousands.
type traps struct {
	space   *replay.Space
	program *source.Program
	code    []mappedCode
	all     map[linux.Addr]*trap
	// lifted lists the traps that are out of the way for now, and resting those that wait for another thread or goroutine.
	lifted, resting []*trap
}

type mappedCode struct {
	replay.Mapping
	file *file
}

func (c *mappedCode) address(offset linux.Addr) linux.Addr {
	return c.Start + offset - linux.Addr(c.Offset)
}

// trap is on a function's first instruction, or on a site, or on both.
type trap struct {
	at       linux.Addr
	original byte
	set      bool
	code     *mappedCode
	entry    *function
	site     *Site
}

func (ts *traps) planted(a linux.Addr) bool { return ts.all[a] != nil && ts.all[a].set }

// write sets or clears some traps. A failure leaves a replay that diverges, which ends the survey.
func (ts *traps) write(set bool, list ...*trap) {
	batch := ts.space.Raw().Batch()
	for _, t := range list {
		if t.set == set || set && ts.all[t.at] != t {
			continue
		}
		t.set = set
		if set {
			batch.Write(t.at, []byte{int3})
		} else {
			batch.Write(t.at, []byte{t.original})
		}
	}
	_ = batch.Flush()
}

// within lists the traps in r.
func (ts *traps) within(r linux.Range) (list []*trap) {
	if !slices.ContainsFunc(ts.code, func(c mappedCode) bool { return c.Overlaps(r) }) {
		return nil
	}
	if r.Len() < linux.PageSize {
		for a := r.Start; a < r.End; a++ {
			if t := ts.all[a]; t != nil {
				list = append(list, t)
			}
		}
		return list
	}
	for a, t := range ts.all {
		if r.Contains(a) {
			list = append(list, t)
		}
	}
	slices.SortFunc(list, func(a, b *trap) int { return int(a.at - b.at) })
	return list
}

// lift takes the traps in r out of the way until restore.
func (ts *traps) lift(r linux.Range) {
	list := slices.DeleteFunc(ts.within(r), func(t *trap) bool { return !t.set })
	ts.write(false, list...)
	ts.lifted = append(ts.lifted, list...)
}

func (ts *traps) restore() {
	ts.write(true, ts.lifted...)
	ts.lifted = ts.lifted[:0]
}

// wake sets the resting traps again.
func (ts *traps) wake() {
	ts.lifted, ts.resting = append(ts.lifted, ts.resting...), ts.resting[:0]
}

// remove drops the traps in r for good.
func (ts *traps) remove(r linux.Range) {
	list := ts.within(r)
	ts.write(false, list...)
	for _, t := range list {
		delete(ts.all, t.at)
	}
}

// add makes a trap on an instruction of n bytes, unless the recorder or the program has patched it. live holds the code from start on.
func (ts *traps) add(c *mappedCode, offset linux.Addr, n int, live []byte, start linux.Addr) *trap {
	at := c.address(offset)
	if t := ts.all[at]; t != nil {
		return t
	}
	if !c.Contains(at) || int(at-start)+n > len(live) || !bytes.HasPrefix(c.file.data[offset:], live[at-start:][:n]) {
		return nil
	}
	ts.all[at] = &trap{at: at, original: c.file.data[offset], code: c}
	return ts.all[at]
}

// addSites makes traps for the sites of a function. They are set by the next restore.
func (ts *traps) addSites(c *mappedCode, fn *function) {
	if len(fn.sites) == 0 {
		return
	}
	start := c.address(fn.Start)
	live := ts.space.Raw().Peek(start, int(fn.Len()))
	for _, site := range fn.sites {
		if t := ts.add(c, linux.Addr(site.Offset), site.inst.Shape.Len, live, start); t != nil {
			t.site, ts.lifted = site, append(ts.lifted, t)
		}
	}
}

// cover makes traps in the code that has none yet: on the sites of functions that have been entered, and on the entries of the rest.
func (ts *traps) cover(s *surveyor, mappings []replay.Mapping) {
	ts.program = s.library.Program(mappings, ts.space)
	for _, m := range mappings {
		if m.Prot != unix.PROT_READ|unix.PROT_EXEC || m.Shared || m.File == "" || runtimeFile().MatchString(path.Base(m.Name)) ||
			slices.ContainsFunc(ts.code, func(c mappedCode) bool { return c.Overlaps(m.Range) && c.File == m.File }) {
			continue
		}
		if s.files[m.File] == nil {
			s.files[m.File] = readFile(s.trace, m.File)
		}
		s.Go = s.Go || s.library.File(m.File, m.Name).IsGo()
		c, live := &mappedCode{m, s.files[m.File]}, ts.space.Raw().Peek(m.Start, int(m.Len()))
		ts.code = append(ts.code, *c)
		for _, fn := range c.file.functions {
			if fn.entered {
				ts.addSites(c, fn)
			} else if t := ts.add(c, fn.Start, 1, live, m.Start); t != nil {
				t.entry, ts.lifted = fn, append(ts.lifted, t)
			}
		}
	}
}

// enter notes that a thread runs a function.
func (ts *traps) enter(c *mappedCode, fn *function) {
	if !fn.entered {
		fn.entered, fn.sites = true, c.file.findSites(fn, ts.program, c.address(fn.Start))
	}
	ts.addSites(c, fn)
}

// enterCallers enters the functions that a thread is in already, which are those that its stack points into.
func (ts *traps) enterCallers(regs *linux.Regs) {
	const deepest = 64 << 10
	arch := ts.space.Arch
	stack := arch.Append(ts.space.Peek(linux.Addr(regs.Rsp&^(arch.Word()-1)), deepest), regs.Rip)
	for ; uint64(len(stack)) >= arch.Word(); stack = stack[arch.Word():] {
		for i, a := 0, linux.Addr(arch.Get(stack, 0)); i < len(ts.code); i++ {
			c := &ts.code[i]
			if fn := c.file.functionAt(a - c.address(0)); c.Contains(a) && fn != nil && !fn.entered {
				ts.enter(c, fn)
			}
		}
	}
}
