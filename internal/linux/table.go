package linux

import "fmt"

// NumCalls bounds the system call numbers. Those from 512 up belong to the x32 ABI.
const NumCalls = 512

// rows is the part of the table on one subject, by system call number.
type rows map[uint64]*Call

var table = merge(fileCalls, pathCalls, waitCalls, socketCalls, memoryCalls, processCalls,
	signalCalls, timeCalls, ipcCalls, systemCalls, asyncCalls, refusedCalls)

// Row returns the row for call nr, or nil if there is none.
func Row(nr uint64) *Call {
	if nr >= NumCalls {
		return nil
	}
	return table[nr]
}

// Lookup returns the most exact row for call nr with these arguments, or nil if the call is unknown.
func Lookup(nr uint64, args Args) *Call { return Row(nr).exact(args) }

func (c *Call) exact(args Args) *Call {
	if c == nil || c.Mux == nil {
		return c
	}
	if exact := c.Mux.Cases[uint32(args[c.Mux.Arg])&c.Mux.Mask]; exact != nil {
		return exact
	}
	return c
}

func merge(subjects ...rows) (all [NumCalls]*Call) {
	for _, subject := range subjects {
		for nr, c := range subject {
			if all[nr] != nil {
				panic(fmt.Sprintf("system call %d has two rows", nr))
			}
			all[nr] = c
		}
	}
	return all
}
