package linux

import (
	"fmt"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// CallName is the name of call nr, or syscall_N if it has no row.
func CallName(nr uint64) string {
	if c := described(nr); c != nil {
		return c.Name
	}
	return fmt.Sprintf("syscall_%d", int64(nr))
}

// The kernel's real-time signals. The C library keeps the first few, and has a higher SIGRTMIN.
const (
	firstRealtimeSignal = 32
	lastSignal          = 64
)

// SignalName is a name such as SIGSEGV. Real-time signals are named as gdb names them: SIG34.
func SignalName(sig int) string {
	if name := unix.SignalName(syscall.Signal(sig)); name != "" {
		return name
	}
	if firstRealtimeSignal <= sig && sig <= lastSignal {
		return fmt.Sprintf("SIG%d", sig)
	}
	return fmt.Sprintf("signal %d", sig)
}

// FormatCall shows a call as strace would. strings holds the values of the row's
// 's' arguments in order, null ones included; any that are missing are shown as addresses.
func FormatCall(nr uint64, args Args, strings []string) string {
	letters := "xxxxxx"
	if c := described(nr); c != nil {
		letters = c.Args
	}
	text := []byte(CallName(nr) + "(")
	for i, letter := range letters {
		if i > 0 {
			text = append(text, ", "...)
		}
		arg := formatArg(letter, args[i])
		if letter == 's' && len(strings) > 0 {
			if args[i] != 0 {
				arg = strconv.Quote(strings[0])
			}
			strings = strings[1:]
		}
		text = append(text, arg...)
	}
	return string(text) + ")"
}

// FormatCall shows the call in the registers.
func (r *Regs) FormatCall() string { return FormatCall(uint64(r.Call()), r.Args(), nil) }

func formatArg(letter rune, v uint64) string {
	switch {
	case letter == 'f' && int32(v) == unix.AT_FDCWD:
		return "AT_FDCWD"
	case letter == 'f' || letter == 'd':
		return strconv.Itoa(int(int32(v)))
	case letter == 'l':
		return strconv.FormatInt(int64(v), 10)
	case letter == 'o':
		return fmt.Sprintf("%#o", uint32(v))
	case v == 0 && (letter == 'p' || letter == 's'):
		return "NULL"
	case v == 0 || letter == 'u':
		return strconv.FormatUint(v, 10)
	default:
		return Addr(v).String()
	}
}

var restartNames = map[int64]string{
	RestartSys:    "ERESTARTSYS",
	RestartNoIntr: "ERESTARTNOINTR",
	RestartNoHand: "ERESTARTNOHAND",
	RestartBlock:  "ERESTART_RESTARTBLOCK",
}

// FormatResult shows the result of call nr as strace would.
func FormatResult(nr uint64, result int64) string {
	switch {
	case IsRestart(result):
		return "? " + restartNames[result]
	case Failed(result):
		err := syscall.Errno(-result)
		if name := unix.ErrnoName(err); name != "" {
			return fmt.Sprintf("-1 %s (%v)", name, err)
		}
		return fmt.Sprintf("-1 (%v)", err)
	case nr == unix.SYS_MMAP || nr == unix.SYS_MREMAP || nr == unix.SYS_BRK || nr == unix.SYS_SHMAT:
		return Addr(result).String()
	default:
		return strconv.FormatInt(result, 10)
	}
}
