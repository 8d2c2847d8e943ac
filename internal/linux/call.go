package linux

import (
	"syscall"
	"time"
)

// Call is one row of the system call table.
type Call struct {
	Name string
	// Args has one letter per argument: d int, l long, u unsigned long, x hex,
	// o octal, f descriptor, p pointer, s path or other C string.
	Args string
	// Out lists the memory that the kernel may write.
	Out []Out
	// Block says whether the call can wait for another thread or process.
	Block Block
	// Timeout is the argument that holds a relative timeout: in milliseconds under
	// BlockEpoll and BlockPoll, and as a pointer if Timespec is set.
	Timeout  int
	Timespec bool
	// Mask is set if the call can wait under a signal mask of its own.
	Mask *WaitMask
	// Sink is set if the call writes to, or resizes, the file behind a descriptor.
	Sink *Sink
	// Flow is set if a wake-up can cut the call short.
	Flow *Flow
	// Fast lets the agent record the call with no stop. Such a call has at most
	// three outputs, all of kind Fixed, Result, Counted or Sized, and no Role but RoleClose, RoleDup, RoleYield, RoleSocketTimeout or RoleRingEnter.
	Fast bool
	// Setting, if not 0, is the argument that points to a new setting. While it
	// is null the call only asks for the old one, and is Fast whatever its Role.
	Setting int
	// Role selects work that the recorder does beyond copying outputs.
	Role Role
	// Refuse, if not zero, is the error that the program gets without the call being made.
	Refuse syscall.Errno
	// Mux selects a more specific row by the value of one argument.
	Mux *Mux
	// Discards is set if the result may count bytes that the kernel has not written.
	Discards bool
	// Opaque marks a request whose outputs are unknown; the recorder looks for changed memory.
	Opaque bool
	// Arch is the ABI of the structures that the call reads and writes. ShortTime says that a timespec has 32-bit fields.
	Arch      Arch
	ShortTime bool
	// Note states a limit, or the reason for a refusal, for the manual.
	Note string
}

// HasTimeout reports whether Timeout is in use.
func (c *Call) HasTimeout() bool { return c.Timespec || c.Block == BlockEpoll || c.Block == BlockPoll }

// TimeoutIn reads the relative timeout of a call with these arguments, and reports whether there is one that can run out.
func (c *Call) TimeoutIn(mem Memory, args Args) (time.Duration, bool) {
	const mostSeconds = 1 << 32 // beyond this, nanoseconds overflow and nobody waits
	if !c.Timespec {
		millis := int32(args[c.Timeout])
		return time.Duration(millis) * time.Millisecond, c.HasTimeout() && millis > 0
	}
	fields := c.TimeFields()
	b := mem.Peek(Addr(args[c.Timeout]), int(2*fields.Word()))
	if uint64(len(b)) < 2*fields.Word() || fields.Get(b, 0) >= mostSeconds {
		return 0, false
	}
	return time.Duration(fields.Get(b, 0))*time.Second + time.Duration(c.Arch.Cut(fields.Get(b, 1))), true
}

// TimeoutOf returns the timespec for a timeout, or else the argument, which is never shorter.
func (c *Call) TimeoutOf(d time.Duration) (timespec []byte, millis uint64) {
	if d = max(d, 0); c.Timespec {
		return c.TimeFields().Append(nil, uint64(d/time.Second), uint64(d%time.Second)), 0
	}
	return nil, uint64((d + time.Millisecond - 1) / time.Millisecond)
}

// TimeFields is the architecture whose words make up the call's timespec.
func (c *Call) TimeFields() Arch {
	if c.ShortTime {
		return I386
	}
	return AMD64
}

// Mux describes a call such as ioctl, whose behaviour depends on an argument.
// The row that holds the Mux applies when no case does.
type Mux struct {
	Arg   int
	Mask  uint32
	Cases map[uint32]*Call
}

// Block says when a call can wait indefinitely.
type Block uint8

// The ways to block.
const (
	BlockNever  Block = iota
	BlockAlways       // waiting is its purpose: futex, nanosleep, wait4, flock
	BlockRarely       // open of a FIFO, close of a lingering socket, fsync
	BlockRead         // until the descriptor in argument 0 is readable
	BlockWrite        // until the Sink's descriptor is writable
	BlockEpoll        // unless the int in argument Timeout is 0; an empty result writes nothing
	BlockPoll         // unless the int in argument Timeout is 0
)

// Out describes memory that a call writes through argument Arg. A null pointer writes nothing.
type Out struct {
	Kind OutKind
	Arg  int
	Size int // bytes, or bytes per element
	Len  int // the argument that bounds the output
	// Header is the number of bytes of a Result output that precede those that are counted.
	Header int
	// Always is set if the call can write this output and still fail.
	Always bool
	// Find lists the ranges of a Custom output. It runs before the call.
	Find func(m Memory, args Args) []Range
}

// OutKind says how the size of an output is found.
type OutKind uint8

// The kinds of output.
const (
	Fixed   OutKind = iota // Size bytes
	Result                 // result elements of Size bytes, and at most argument Len of them
	Counted                // argument Len elements of Size bytes
	Sized                  // up to the socklen_t that argument Len points to, which is an output too
	FdSet                  // an fd_set of as many bits as argument Len says
	Iovec                  // result bytes, scattered over argument Len iovecs
	Msghdr                 // what recvmsg writes
	Mmsghdr                // what recvmmsg writes, for at most argument Len messages
	Custom                 // what Find says; no other thread runs during the call
)

// Memory reads a traced process. It returns the readable prefix of the range.
type Memory interface {
	Peek(a Addr, n int) []byte
}

// WaitMask says that a call has such a mask if an argument is not 0, or, if Indirect, the word that it points to.
type WaitMask struct {
	Arg              int
	Indirect, Always bool
}

// Sink describes a call that changes a file.
type Sink struct {
	Fd   int // argument holding the descriptor, or the path under SinkPath
	Kind SinkKind
	// Offset is the argument holding the file offset, or 0 if the call uses the descriptor's.
	Offset int
}

// SinkKind says where the written bytes come from.
type SinkKind uint8

// The kinds of sink. The first three find their data in argument 1, and its count in argument 2.
const (
	SinkBuffer SinkKind = iota
	SinkIovec
	SinkMsghdr
	SinkKernel // from another descriptor, never passing through the process
	SinkResize // ftruncate, fallocate, cloning: any byte may change
	SinkPath   // truncate, and open with O_TRUNC
)

// Role names work that only the recorder can do.
type Role uint8

// The roles.
const (
	RoleNone           Role = iota
	RoleMmap                // mmap
	RoleMunmap              // munmap
	RoleMprotect            // mprotect
	RoleMremap              // mremap
	RoleMadvise             // advice that drops contents: DONTNEED, DONTNEED_LOCKED, REMOVE
	RoleForkAdvice          // MADV_WIPEONFORK
	RolePopulate            // mlock and its like, and MADV_POPULATE_WRITE
	RoleBrk                 // brk
	RoleShmat               // shmat
	RoleShmdt               // shmdt
	RoleClone               // clone, fork, vfork
	RoleExec                // execve, execveat
	RoleExit                // exit, exit_group
	RoleSigreturn           // rt_sigreturn
	RoleSigaction           // rt_sigaction for SIGILL, SIGSEGV, SIGTRAP and SIGSYS, whose handlers our own traps can reset
	RoleContinue            // sends SIGCONT
	RoleTidAddress          // set_tid_address
	RoleSetFS               // ARCH_SET_FS
	RoleSetName             // PR_SET_NAME
	RoleClose               // close: frees the descriptor in argument 0
	RoleDup                 // dup2, dup3: replaces the descriptor in argument 1
	RoleDescriptors         // close_range, unshare: may change any descriptor
	RoleYield               // sched_yield
	RoleStackLimit          // setrlimit and prlimit64 for RLIMIT_STACK
	RoleGetAffinity         // sched_getaffinity
	RoleSetAffinity         // sched_setaffinity
	RolePoke                // process_vm_writev
	RoleShmget              // shmget of a private segment
	RoleFilter              // installs a seccomp filter
	RoleStrictMode          // enters seccomp's strict mode
	RoleConfinement         // PR_GET_SECCOMP, and getting or setting no_new_privs, which would show our filter
	RoleDumpable            // PR_GET_DUMPABLE, PR_SET_DUMPABLE
	RolePtrace              // ptrace
	RoleWait                // waitid, which a tracer may call
	RolePriorityLock        // FUTEX_LOCK_PI, FUTEX_LOCK_PI2, FUTEX_TRYLOCK_PI
	RolePriorityUnlock      // FUTEX_UNLOCK_PI
	RoleRequeueWait         // FUTEX_WAIT_REQUEUE_PI
	RoleRequeue             // FUTEX_CMP_REQUEUE_PI
	RoleSocketTimeout       // SO_RCVTIMEO and SO_SNDTIMEO, which the recorder sees only once
	RoleLowWater            // SO_RCVLOWAT
	RoleTerminalMode        // TCSETS and its like
	RoleOpenHow             // openat2, which may truncate
	RoleCredentials         // setuid and its like
	RoleCancelled           // a recorded tracer cancelled the call, and supplies its result
	RoleSegment             // modify_ldt, to set a descriptor
	RoleThreadArea          // set_thread_area of i386
	RoleRobustList          // set_robust_list of i386, whose list the recorder cannot ask for
	RoleRingSetup           // io_uring_setup
	RoleRingEnter           // io_uring_enter
	RoleRingRegister        // io_uring_register
	RoleAIOSetup            // io_setup
	RoleAIODestroy          // io_destroy
	RoleAIOSubmit           // io_submit
	RoleAIOCancel           // io_cancel
	RoleAIOEvents           // io_getevents, io_pgetevents
	RolePretend             // returns 0 without being made
)
