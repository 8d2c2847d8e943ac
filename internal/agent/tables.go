package agent

import (
	"cmp"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
)

// rule is struct rule in c/record.c.
type rule [40]byte

// The kinds of rule, which are its first byte. Its third is the timeout argument of a
// fast call, the argument that must be null in a query, and the error of a refusal.
const (
	ruleFast = iota + 1
	ruleDeferred
	ruleDeferredAlone // only while no other thread is in the domain
	ruleQuery
	ruleRefused
	ruleTimed // only once the agent times its calls on sockets
)

// Tables is the part of the system call table that the agent needs, and the answers to cpuid.
type Tables []byte

// Limits sends calls to the tracer that the agent could have recorded.
type Limits struct {
	LongestFileRead uint32 // 0 means as long as fits
	TraceOpens      bool
	// Detachable has the tracer see each change to a signal's action or to the mask, and gives rdtsc its real value.
	Detachable bool
}

// offIndex locates the rule numbers in struct tables.
const offIndex = 24

// NewTables lays out struct tables of c/record.c.
func NewTables(leaves []trace.Leaf, limits Limits) Tables {
	rules := []rule{{}}
	numbers := map[rule]int{{}: 0}
	number := func(r rule) int {
		if _, ok := numbers[r]; !ok {
			numbers[r] = len(rules)
			rules = append(rules, r)
		}
		return numbers[r]
	}
	out := make([]byte, offIndex+2*linux.NumCalls)
	le.PutUint32(out[16:], cmp.Or(limits.LongestFileRead, bufferSize))
	if canDefer() {
		out[20] = 1
	}
	if limits.Detachable {
		out[21] = 1
	}
	var cases []byte
	for nr := range uint64(linux.NumCalls) {
		row := linux.Row(nr)
		if row == nil || limits.TraceOpens && (nr == unix.SYS_OPEN || nr == unix.SYS_OPENAT) ||
			limits.Detachable && (nr == unix.SYS_RT_SIGACTION || nr == unix.SYS_RT_SIGPROCMASK) {
			continue
		}
		r := ruleFor(row)
		if mux := row.Mux; mux != nil {
			otherwise, first := r, len(cases)/8
			for _, value := range slices.Sorted(maps.Keys(mux.Cases)) {
				if c := ruleFor(mux.Cases[value]); c != otherwise {
					cases = le.AppendUint32(le.AppendUint32(cases, value), uint32(number(c)))
				}
			}
			r[32], r[33] = byte(mux.Arg), byte(len(cases)/8-first)
			le.PutUint16(r[34:], uint16(first))
			le.PutUint32(r[36:], mux.Mask)
		}
		le.PutUint16(out[offIndex+2*nr:], uint16(number(r)))
	}
	le.PutUint32(out, uint32(len(out)))
	for _, r := range rules {
		out = append(out, r[:]...)
	}
	le.PutUint32(out[4:], uint32(len(out)))
	out = append(out, cases...)
	le.PutUint32(out[8:], uint32(len(out)))
	le.PutUint32(out[12:], uint32(len(leaves)))
	for _, l := range leaves {
		for _, v := range []uint32{l.Leaf, l.Subleaf, l.Eax, l.Ebx, l.Ecx, l.Edx} {
			out = le.AppendUint32(out, v)
		}
	}
	return out
}

func ruleFor(c *linux.Call) (r rule) {
	if deferred, ok := deferredRule(c); ok && canDefer() {
		return deferred
	}
	if !c.Fast && c.Setting == 0 && !absent(c) {
		return r
	}
	const none = 0xff
	r = rule{ruleFast, byte(c.Block), none, byte(len(c.Args)), none, none, 0, byte(len(c.Out))}
	if c.Setting != 0 {
		r[0], r[2] = ruleQuery, byte(c.Setting)
	} else if absent(c) {
		r[0], r[2] = ruleRefused, byte(c.Refuse)
	} else if c.Role == linux.RoleSocketTimeout {
		r[0] = ruleTimed
	} else if c.HasTimeout() {
		r[2] = byte(c.Timeout)
	}
	if c.Sink != nil {
		r[4] = byte(c.Sink.Fd)
	}
	if fd, ok := FreedArgument(c); ok {
		r[5] = byte(fd)
	}
	for i, letter := range c.Args {
		if letter == 's' {
			r[6] |= 1 << i
		}
	}
	for i, o := range c.Out {
		b := r[8+8*i:]
		b[0], b[1], b[2] = byte(o.Kind), byte(o.Arg), byte(o.Len)
		if o.Always {
			b[3] = 1
		}
		le.PutUint32(b[4:], uint32(o.Size))
	}
	return r
}

// absent reports whether c fails as on a kernel that lacks it, which the agent can say itself.
func absent(c *linux.Call) bool { return c.Refuse == unix.ENOSYS && c.Mux == nil }

// MayServe reports whether the agent could ever record a call with this number.
func MayServe(nr uint64) bool {
	row := linux.Row(nr)
	return row != nil && (row.Fast || row.Mux != nil || absent(row) || deferrable[row.Role] != nil)
}

// FreedArgument says which argument of c is a descriptor that the call closes.
func FreedArgument(c *linux.Call) (int, bool) {
	switch c.Role {
	case linux.RoleClose:
		return 0, true
	case linux.RoleDup:
		return 1, true
	}
	return 0, false
}

// Install writes the agent into its newly mapped memory.
func (c Control) Install(t Tables) error {
	if err := c.Mem.Write(Base, Code); err != nil {
		return err
	}
	return c.Mem.Write(tables, t)
}

// Decline has a recording agent leave more calls to the tracer, until the next exec.
func (c Control) Decline(chosen func(nr uint32) bool) error {
	index := make([]byte, 2*linux.NumCalls)
	if err := c.Mem.Read(tables+offIndex, index); err != nil {
		return err
	}
	for nr := range uint32(linux.NumCalls) {
		if chosen(nr) {
			le.PutUint16(index[2*nr:], 0)
		}
	}
	return c.Mem.Write(tables+offIndex, index)
}
