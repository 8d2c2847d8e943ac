package linux

import (
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// eachRow visits every row and every case of a Mux.
func eachRow(visit func(label string, c *Call)) {
	for _, c := range table {
		if c == nil {
			continue
		}
		visit(c.Name, c)
		if c.Mux != nil {
			for key, exact := range c.Mux.Cases {
				visit(fmt.Sprintf("%s case %#x", c.Name, key), exact)
			}
		}
	}
}

func TestEveryNumberHasItsRow(t *testing.T) {
	dir, err := exec.Command("go", "list", "-f", "{{.Dir}}", "golang.org/x/sys/unix").Output()
	if err != nil {
		t.Fatal(err)
	}
	source, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(dir)), "zsysnum_linux_amd64.go"))
	if err != nil {
		t.Fatal(err)
	}
	numbers := regexp.MustCompile(`SYS_(\w+) += (\d+)`).FindAllStringSubmatch(string(source), -1)
	if len(numbers) == 0 {
		t.Fatal("found no system call numbers in package unix")
	}
	for _, m := range numbers {
		nr, _ := strconv.ParseUint(m[2], 10, 64)
		if got, want := CallName(nr), strings.ToLower(m[1]); got != want {
			t.Errorf("call %d is %s, want %s", nr, got, want)
		}
	}
}

func TestArgumentsExist(t *testing.T) {
	eachRow(func(label string, c *Call) {
		if len(c.Args) > len(Args{}) || strings.Trim(c.Args, "dluxofps") != "" {
			t.Errorf("%s: bad argument letters %q", label, c.Args)
		}
		want := func(what string, i int, letters string) {
			if i >= len(c.Args) || !strings.ContainsRune(letters, rune(c.Args[i])) {
				t.Errorf("%s: %s is argument %d of %q, want one of %q", label, what, i, c.Args, letters)
			}
		}
		for _, o := range c.Out {
			want("an output", o.Arg, "px")
			switch o.Kind {
			case Result, Counted, FdSet, Iovec, Mmsghdr:
				want("a length", o.Len, "dux")
			case Sized:
				want("a length", o.Len, "p")
			}
		}
		if c.Sink != nil {
			want("the sink", c.Sink.Fd, "fs")
			if c.Sink.Offset != 0 {
				want("the offset", c.Sink.Offset, "l")
			}
		}
		if f := c.Flow; f != nil && f.Kind != FlowRandom {
			want("the flow's descriptor", f.Fd, "f")
			if f.Kind != FlowNone && f.Kind != FlowMsghdr {
				want("the flow's count", f.Count, "du")
			}
			if f.Flags != 0 {
				want("the flow's flags", f.Flags, "x")
			}
		}
		if c.Mux != nil {
			want("the selector", c.Mux.Arg, "dxp")
		}
		switch c.Block {
		case BlockRead:
			want("the source", 0, "f")
		case BlockPoll, BlockEpoll:
			want("the timeout", c.Timeout, "d")
		}
	})
}

func TestRowsAreConsistent(t *testing.T) {
	eachRow(func(label string, c *Call) {
		for _, o := range c.Out {
			if (o.Size > 0) != (o.Kind <= Counted) || (o.Find != nil) != (o.Kind == Custom) {
				t.Errorf("%s: malformed output %+v", label, o)
			}
			if o.Kind == Custom && c.Block != BlockNever {
				t.Errorf("%s: blocks with a Custom output", label)
			}
		}
		if c.Block == BlockWrite && c.Sink == nil {
			t.Errorf("%s: BlockWrite with no Sink", label)
		}
		if c.Refuse != 0 && (c.Note == "" || c.Role != RoleNone || len(c.Out) > 0) {
			t.Errorf("%s: a refusal has a Note, and no Role or output", label)
		}
		if c.Mux == nil {
			return
		}
		for key, exact := range c.Mux.Cases {
			if key&^c.Mux.Mask != 0 || exact.Mux != nil || exact.Name != c.Name || exact.Args != c.Args {
				t.Errorf("%s: case %#x is unreachable, nested or shared with another call", label, key)
			}
		}
	})
}

func TestFastRowsSuitTheAgent(t *testing.T) {
	eachRow(func(label string, c *Call) {
		if !c.Fast && c.Setting == 0 {
			return
		}
		if len(c.Out) > 3 || slices.ContainsFunc(c.Out, func(o Out) bool { return o.Kind > Sized || o.Header > 0 }) {
			t.Errorf("%s: outputs are too complex", label)
		}
		if c.Fast && !slices.Contains([]Role{RoleNone, RoleClose, RoleDup, RoleYield, RoleSocketTimeout, RoleRingEnter}, c.Role) || c.Refuse != 0 || c.Opaque {
			t.Errorf("%s: needs the recorder", label)
		}
	})
}

func TestLookup(t *testing.T) {
	const junk = 0xdead << 32 // an int argument leaves the top of its register undefined
	type summary struct {
		Fast   bool
		Block  Block
		Role   Role
		Refuse syscall.Errno
	}
	for _, test := range []struct {
		nr   uint64
		args Args
		want summary
	}{
		{unix.SYS_FUTEX, Args{1: futexWaitBitset | futexPrivate | futexClockRealtime}, summary{Fast: true, Block: BlockAlways}},
		{unix.SYS_FUTEX, Args{1: futexWake | futexPrivate}, summary{Fast: true}},
		{unix.SYS_FUTEX, Args{1: futexLockPI2 + 1}, summary{Refuse: unix.ENOSYS}},
		{unix.SYS_IOCTL, Args{1: junk | unix.TCGETS}, summary{Fast: true}},
		{unix.SYS_FCNTL, Args{1: 9999}, summary{Refuse: unix.EINVAL}},
		{unix.SYS_MADVISE, Args{2: unix.MADV_DONTNEED}, summary{Role: RoleMadvise}},
		{unix.SYS_RT_SIGACTION, Args{uint64(unix.SIGSEGV)}, summary{Role: RoleSigaction}},
		{unix.SYS_RT_SIGACTION, Args{uint64(unix.SIGINT)}, summary{Fast: true}},
		{unix.SYS_RECVFROM, Args{3: unix.MSG_PEEK}, summary{Fast: true, Block: BlockRead}},
		{unix.SYS_RECVFROM, Args{3: unix.MSG_PEEK | unix.MSG_WAITALL}, summary{Fast: true, Block: BlockRead}},
		{unix.SYS_RECVFROM, Args{3: unix.MSG_TRUNC | unix.MSG_WAITALL}, summary{Block: BlockAlways}},
		{unix.SYS_EPOLL_PWAIT, Args{}, summary{Fast: true, Block: BlockEpoll}},
		{unix.SYS_EPOLL_PWAIT, Args{4: 0x1000}, summary{Block: BlockEpoll}},
	} {
		c := Lookup(test.nr, test.args)
		if got := (summary{c.Fast, c.Block, c.Role, c.Refuse}); got != test.want {
			t.Errorf("%s: got %+v, want %+v", FormatCall(test.nr, test.args, nil), got, test.want)
		}
	}
	for _, nr := range []uint64{400, NumCalls, ^uint64(0)} {
		if c := Lookup(nr, Args{}); c != nil {
			t.Errorf("call %d is %s, want no row", nr, c.Name)
		}
	}
}

// words is a process whose only memory is these words, at address wordsAt.
type words []uint64

const wordsAt = 0x1000

func (w words) Peek(a Addr, n int) []byte {
	all, _ := binary.Append(nil, binary.LittleEndian, []uint64(w))
	if a < wordsAt || a-wordsAt >= Addr(len(all)) {
		return nil
	}
	rest := all[a-wordsAt:]
	return rest[:min(n, len(rest))]
}

func TestCustomOutputs(t *testing.T) {
	const other = 0x9000
	for _, test := range []struct {
		nr     uint64
		args   Args
		memory words
		want   []Range
	}{
		{unix.SYS_MINCORE, Args{0, PageSize + 1, other}, nil, []Range{Span(other, 2)}},
		{unix.SYS_NAME_TO_HANDLE_AT, Args{2: wordsAt}, words{128}, []Range{Span(wordsAt, 136)}},
		{unix.SYS_GETXATTRAT, Args{4: wordsAt}, words{other, 7}, []Range{Span(other, 7)}},
		{unix.SYS_GETXATTRAT, Args{4: other}, nil, nil},
		{unix.SYS_GETSOCKOPT, Args{0, unix.SOL_SOCKET, unix.SO_GET_FILTER, other, wordsAt}, words{3}, []Range{Span(other, 24)}},
		{unix.SYS_GETSOCKOPT, Args{0, unix.SOL_IPV6, unix.IPV6_V6ONLY, other, wordsAt}, words{4}, []Range{Span(other, 4)}},
		{unix.SYS_GETSOCKOPT, Args{0, unix.SOL_IP, bridgeEntries, wordsAt}, words{5: 300, 12: 2, 13: other, 14: 2 * other},
			[]Range{Span(2*other, 300), Span(other, 32)}},
		{unix.SYS_IOCTL, Args{0, fsFiemap, wordsAt}, words{3: 2}, []Range{Span(wordsAt, 144)}},
		{unix.SYS_IOCTL, Args{0, unix.FIDEDUPERANGE, wordsAt}, words{2: 2}, []Range{Span(wordsAt, 88)}},
		{unix.SYS_IOCTL, Args{0, unix.SIOCGIFCONF, wordsAt}, words{80, other}, []Range{Span(wordsAt, 16), Span(other, 80)}},
		{unix.SYS_IOCTL, Args{0, unix.SIOCGIFCONF, wordsAt}, words{80, 0}, []Range{Span(wordsAt, 16)}},
		{unix.SYS_IOCTL, Args{0, unix.SIOCETHTOOL, wordsAt}, words{2: wordsAt + 40, 5: unix.ETHTOOL_GSTATS | 1000<<32},
			[]Range{Span(wordsAt, 40), Span(wordsAt+40, 8008)}},
	} {
		if got := Lookup(test.nr, test.args).Out[0].Find(test.memory, test.args); !slices.Equal(got, test.want) {
			t.Errorf("%s: got %v, want %v", FormatCall(test.nr, test.args, nil), got, test.want)
		}
	}
}
