package linux

import "golang.org/x/sys/unix"

// This file reads and writes the system call in a thread's registers. A call of i386 comes out as its
// counterpart of x86-64, with the arguments in that one's order, so that the rest of reprise knows one kind of call.

// i386Mark is the upper half of orig_rax while that holds a call of i386. The kernel keeps that fact
// elsewhere, so package tracee adds the mark when it reads registers, and takes it off when it writes them.
const i386Mark = unix.AUDIT_ARCH_I386 << 32

// Mark returns the value of orig_rax for the call that has this number in a's own table.
func (a Arch) Mark(number uint64) uint64 {
	if a == I386 && int64(number) >= 0 {
		return i386Mark | a.Cut(number)
	}
	return number
}

// Number returns the value of orig_rax for the call that x86-64 numbers nr. i386 must have one of the same name.
func (a Arch) Number(nr uint64) uint64 {
	if a == I386 {
		return a.Mark(i386().numbers[table[nr].Name])
	}
	return nr
}

// CallArch is the ABI of the call in the registers.
func (r *Regs) CallArch() Arch {
	if r.OrigRax&^(End32-1) == i386Mark {
		return I386
	}
	return AMD64
}

// Number is orig_rax as the kernel and the program have it.
func (r *Regs) Number() uint64 { return r.CallArch().Cut(r.OrigRax) }

// Call is the number of the call in the registers, in the table of x86-64. See FirstOf386 for those that it lacks.
func (r *Regs) Call() uint32 {
	if r.CallArch() == I386 {
		return r.form().nr
	}
	return uint32(r.OrigRax)
}

// Row returns the most exact row for the call in the registers, or nil if the call is unknown.
func (r *Regs) Row() *Call {
	if r.CallArch() == I386 {
		return r.form().row.exact(r.Args())
	}
	return Lookup(uint64(uint32(r.OrigRax)), r.Args())
}

// Args are the six arguments of a system call.
type Args [6]uint64

// Args returns the arguments of the call in the registers.
func (r *Regs) Args() Args {
	if r.CallArch() == I386 {
		return r.form().widen(r.RawArgs())
	}
	return Args{r.Rdi, r.Rsi, r.Rdx, r.R10, r.R8, r.R9}
}

// SetArgs changes what Args returns.
func (r *Regs) SetArgs(a Args) {
	if r.CallArch() == I386 {
		r.setRawArgs(r.form().narrow(a, r.RawArgs()))
		return
	}
	r.Rdi, r.Rsi, r.Rdx, r.R10, r.R8, r.R9 = a[0], a[1], a[2], a[3], a[4], a[5]
}

// SetArg changes one of the arguments.
func (r *Regs) SetArg(i int, value uint64) {
	args := r.Args()
	args[i] = value
	r.SetArgs(args)
}

// RawArgs returns the arguments as the program has passed them, and as its filters and tracers see them.
func (r *Regs) RawArgs() Args {
	if r.CallArch() == I386 {
		return Args{r.Rbx, r.Rcx, r.Rdx, r.Rsi, r.Rdi, r.Rbp}
	}
	return r.Args()
}

func (r *Regs) setRawArgs(a Args) {
	r.Rbx, r.Rcx, r.Rdx, r.Rsi, r.Rdi, r.Rbp = a[0], a[1], a[2], a[3], a[4], a[5]
}

// RestoreArgs undoes SetArgs and Unpack, given the registers at the entry to the call.
func (r *Regs) RestoreArgs(entry *Regs) {
	if entry.CallArch() == AMD64 {
		r.SetArgs(entry.Args())
		return
	}
	r.setRawArgs(entry.RawArgs())
	if int64(r.OrigRax) >= 0 {
		r.OrigRax = entry.OrigRax
	}
}

// form says how a call of i386 stands to the table of x86-64.
type form struct {
	nr     uint32
	row    *Call
	places []place // of each of the row's arguments
}

// place says which registers hold an argument, counting from ebx.
type place struct {
	low, high int // or nowhere
	pages     bool
	signed    bool
}

const nowhere = -1

func (r *Regs) form() *form {
	all := i386()
	switch number := r.Number(); {
	case number == sysIPC && all.ipc[uint16(r.Rbx)] != nil && !r.packsMessage():
		return all.ipc[uint16(r.Rbx)]
	case number < NumCalls && all.forms[number] != nil:
		return all.forms[number]
	default:
		return &form{nr: FirstOf386 + uint32(min(number, NumCalls)), places: placesOf("", "")}
	}
}

func (f *form) widen(raw Args) (args Args) {
	for i, p := range f.places {
		if p.low == nowhere {
			continue
		}
		args[i] = I386.Cut(raw[p.low])
		switch {
		case p.high != nowhere:
			args[i] |= raw[p.high] << 32
		case p.pages:
			args[i] *= PageSize
		case p.signed:
			args[i] = uint64(I386.Signed(args[i]))
		}
	}
	return args
}

// narrow undoes widen. Registers whose arguments have not changed stay as they are.
func (f *form) narrow(args, raw Args) Args {
	old := f.widen(raw)
	for i, p := range f.places {
		switch {
		case p.low == nowhere || args[i] == old[i]:
		case p.high != nowhere:
			raw[p.low], raw[p.high] = I386.Cut(args[i]), args[i]>>32
		case p.pages:
			raw[p.low] = args[i] / PageSize
		default:
			raw[p.low] = I386.Cut(args[i])
		}
	}
	return raw
}

// The calls of i386 that take arguments in memory.
const sysOldSelect, sysOldMmap, sysSocketcall, sysIPC = 82, 90, 102, 117

// socketcalls gives, for each operation of socketcall, the call that does the same, and how many arguments the operation has.
var socketcalls = [...]struct {
	name string
	args int
}{1: {"socket", 3}, {"bind", 3}, {"connect", 3}, {"listen", 2}, {"accept4", 3}, {"getsockname", 3}, {"getpeername", 3},
	{"socketpair", 4}, {"sendto", 4}, {"recvfrom", 4}, {"sendto", 6}, {"recvfrom", 6}, {"shutdown", 2}, {"setsockopt", 5},
	{"getsockopt", 5}, {"sendmsg", 3}, {"recvmsg", 3}, {"accept4", 4}, {"recvmmsg", 5}, {"sendmmsg", 4}}

// packsMessage reports whether a call of ipc is version 0 of msgrcv, whose buffer and type lie in memory.
func (r *Regs) packsMessage() bool { return uint32(r.Rbx) == ipcMsgrcv }

// Unpack replaces a call of i386 that has its arguments in memory by one that does the same
// with them in registers, and reports whether it did. One that it leaves alone is bound to fail.
func (r *Regs) Unpack(m Memory) bool {
	if r.CallArch() != I386 {
		return false
	}
	var args Args
	read := func(at uint64, n int) bool {
		b := m.Peek(Addr(I386.Cut(at)), 4*n)
		for i := range len(b) / 4 {
			args[i] = I386.Get(b, i)
		}
		return len(b) == 4*n
	}
	var name string
	switch number, op := r.Number(), I386.Cut(r.Rbx); {
	case number == sysSocketcall && op > 0 && op < uint64(len(socketcalls)) && read(r.Rcx, socketcalls[op].args):
		name = socketcalls[op].name
	case number == sysOldSelect && read(r.Rbx, 5):
		name = "_newselect"
	case number == sysOldMmap && read(r.Rbx, 6) && args[5]%PageSize == 0:
		name, args[5] = "mmap2", args[5]/PageSize
	case number == sysIPC && r.packsMessage() && read(r.Rdi, 2):
		const versionOne = 1 << 16
		name, args = "ipc", Args{ipcMsgrcv | versionOne, r.Rcx, r.Rdx, r.Rsi, args[0], args[1]}
	default:
		return false
	}
	r.OrigRax = I386.Mark(i386().numbers[name])
	r.setRawArgs(args)
	return true
}
