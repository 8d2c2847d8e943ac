package linux

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// Operation describes one kind of asynchronous request, mostly by the system call that does the same.
// The outputs and the sink are then those in the row of that call.
type Operation struct {
	Name string
	// Nr is that call, if Fields is not empty.
	Nr uint64
	// Fields has a letter for each argument of the call, which says where the request holds it: f descriptor,
	// a address, l length, o offset, x the operation's flags, 3 third address. The argument is 0 for a dash.
	Fields string
	// Use selects work beyond redirecting outputs.
	Use Use
	// Unfixed is the operation that does the same with no registered buffer, under UseFixed.
	Unfixed uint8
	// Installs is set if the request can replace a registered file.
	Installs bool
	// Unknown has the bits of ioprio that would change what the request reads or writes.
	Unknown uint16
}

// Use names work that a request needs.
type Use uint8

// The uses.
const (
	UseNone    Use = iota
	UseFixed       // its buffer is a registered one
	UseCancel      // names other requests by their user data
	UseProvide     // gives the kernel buffers to choose from
	UseRemove      // takes those back
	UseClose       // frees a descriptor
	UseFiles       // changes the registered files
	UseTimeout     // may end a wait for completions early
	UseOpen        // may make a registered file
	UseOpenHow     // likewise, and may truncate, by flags that are in memory
	UseMessage     // passes a registered file to another ring, unless its address is 0
)

// Bits of ioprio in requests on sockets.
const (
	ringPollFirst   = 1
	RingMultishot   = 2
	RingFixedBuffer = 4
	ringReportUsage = 8
)

// Opcodes that the code names.
const RingLinkTimeout, ringRead, ringWrite = 15, 22, 23

// RingOperations lists the operations of io_uring by opcode. Those that have no name look unsupported.
var RingOperations = [64]Operation{
	0:               {Name: "NOP"},
	1:               {Name: "READV", Nr: unix.SYS_PREADV, Fields: "falo"},
	2:               {Name: "WRITEV", Nr: unix.SYS_PWRITEV, Fields: "falo"},
	3:               {Name: "FSYNC"},
	4:               {Name: "READ_FIXED", Nr: unix.SYS_PREAD64, Fields: "falo", Use: UseFixed, Unfixed: ringRead},
	5:               {Name: "WRITE_FIXED", Nr: unix.SYS_PWRITE64, Fields: "falo", Use: UseFixed, Unfixed: ringWrite},
	6:               {Name: "POLL_ADD"},
	7:               {Name: "POLL_REMOVE"},
	8:               {Name: "SYNC_FILE_RANGE"},
	9:               {Name: "SENDMSG", Nr: unix.SYS_SENDMSG, Fields: "fax", Unknown: ^uint16(ringPollFirst)},
	10:              {Name: "RECVMSG", Nr: unix.SYS_RECVMSG, Fields: "fax", Unknown: ^uint16(ringPollFirst | RingMultishot)},
	11:              {Name: "TIMEOUT", Use: UseTimeout},
	12:              {Name: "TIMEOUT_REMOVE"},
	13:              {Name: "ACCEPT", Nr: unix.SYS_ACCEPT4, Fields: "faox", Installs: true},
	14:              {Name: "ASYNC_CANCEL", Use: UseCancel},
	RingLinkTimeout: {Name: "LINK_TIMEOUT"},
	16:              {Name: "CONNECT"},
	17:              {Name: "FALLOCATE", Nr: unix.SYS_FALLOCATE, Fields: "floa"},
	18:              {Name: "OPENAT", Nr: unix.SYS_OPENAT, Fields: "faxl", Use: UseOpen, Installs: true},
	19:              {Name: "CLOSE", Use: UseClose, Installs: true},
	20:              {Name: "FILES_UPDATE", Use: UseFiles},
	21:              {Name: "STATX", Nr: unix.SYS_STATX, Fields: "faxlo"},
	ringRead:        {Name: "READ", Nr: unix.SYS_PREAD64, Fields: "falo"},
	ringWrite:       {Name: "WRITE", Nr: unix.SYS_PWRITE64, Fields: "falo"},
	24:              {Name: "FADVISE"},
	26:              {Name: "SEND", Nr: unix.SYS_SENDTO, Fields: "falx", Unknown: ^uint16(ringPollFirst)},
	27:              {Name: "RECV", Nr: unix.SYS_RECVFROM, Fields: "falx", Unknown: ^uint16(ringPollFirst | RingMultishot)},
	28:              {Name: "OPENAT2", Use: UseOpenHow, Installs: true},
	29:              {Name: "EPOLL_CTL"},
	30:              {Name: "SPLICE", Nr: unix.SYS_SPLICE, Fields: "--f"},
	31:              {Name: "PROVIDE_BUFFERS", Use: UseProvide},
	32:              {Name: "REMOVE_BUFFERS", Use: UseRemove},
	33:              {Name: "TEE", Nr: unix.SYS_TEE, Fields: "-f"},
	34:              {Name: "SHUTDOWN"},
	35:              {Name: "RENAMEAT"},
	36:              {Name: "UNLINKAT"},
	37:              {Name: "MKDIRAT"},
	38:              {Name: "SYMLINKAT"},
	39:              {Name: "LINKAT"},
	40:              {Name: "MSG_RING", Use: UseMessage},
	41:              {Name: "FSETXATTR"},
	42:              {Name: "SETXATTR"},
	43:              {Name: "FGETXATTR", Nr: unix.SYS_FGETXATTR, Fields: "faol"},
	44:              {Name: "GETXATTR", Nr: unix.SYS_GETXATTR, Fields: "3aol"},
	45:              {Name: "SOCKET", Installs: true},
	47:              {Name: "SEND_ZC", Nr: unix.SYS_SENDTO, Fields: "falx", Unknown: ^uint16(ringPollFirst | RingFixedBuffer | ringReportUsage)},
	48:              {Name: "SENDMSG_ZC", Nr: unix.SYS_SENDMSG, Fields: "fax", Unknown: ^uint16(ringPollFirst | RingFixedBuffer | ringReportUsage)},
	49:              {Name: "READ_MULTISHOT", Nr: unix.SYS_PREAD64, Fields: "falo"},
	54:              {Name: "FIXED_FD_INSTALL"},
	55:              {Name: "FTRUNCATE", Nr: unix.SYS_FTRUNCATE, Fields: "fo"},
	56:              {Name: "BIND"},
	57:              {Name: "LISTEN"},
	62:              {Name: "PIPE", Nr: unix.SYS_PIPE2, Fields: "ax", Installs: true},
}

// AIOOperations lists the operations of AIO by opcode.
var AIOOperations = map[uint16]*Operation{
	0: &RingOperations[ringRead],
	1: &RingOperations[ringWrite],
	2: {Name: "FSYNC"},
	3: {Name: "FDSYNC"},
	5: {Name: "POLL"},
	7: &RingOperations[1],
	8: &RingOperations[2],
}

// RingOperation returns the operation with this opcode, or nil if it is to look unsupported.
func RingOperation(opcode uint8) *Operation {
	if int(opcode) >= len(RingOperations) || RingOperations[opcode].Name == "" {
		return nil
	}
	return &RingOperations[opcode]
}

// Request is struct io_uring_sqe from <linux/io_uring.h>.
type Request struct {
	Opcode, Flags uint8
	Ioprio        uint16
	Fd            int32
	Offset, Addr  uint64
	Len, OpFlags  uint32
	UserData      uint64
	Buffer        uint16 // the index of a registered one, or a group of provided ones
	Personality   uint16
	FileIndex     uint32
	Addr3, Attrs  uint64
}

// RequestSize is the size of a Request.
const RequestSize = 64

var _ [RequestSize]byte = [unsafe.Sizeof(Request{})]byte{}

// Call returns the row and the arguments of the system call that does what q asks. The row is nil if op names none.
func (op *Operation) Call(q *Request) (row *Call, args Args) {
	if op.Fields == "" {
		return nil, args
	}
	for i, letter := range op.Fields {
		switch letter {
		case 'f':
			args[i] = uint64(q.Fd)
		case 'l':
			args[i] = uint64(q.Len)
		case 'x':
			args[i] = uint64(q.OpFlags)
		case 'a', 'o', '3':
			args[i] = *q.pointer(letter)
		}
	}
	return Lookup(op.Nr, args), args
}

// SetPointers gives q the pointers among the arguments of that call.
func (op *Operation) SetPointers(q *Request, args Args) {
	for i, letter := range op.Fields {
		if field := q.pointer(letter); field != nil {
			*field = args[i]
		}
	}
}

func (q *Request) pointer(letter rune) *uint64 {
	switch letter {
	case 'a':
		return &q.Addr
	case 'o':
		return &q.Offset
	case '3':
		return &q.Addr3
	}
	return nil
}
