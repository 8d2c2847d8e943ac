package agent

import (
	"cmp"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// This file is for taking threads out of the agent when their tracer has gone, and the process is to run on alone.

// Gates locates the code in which threads then wait.
func Gates() tracee.Gates {
	return tracee.Gates{Free: linux.Range{Start: Base, End: UntracedEnd}, Hold: hold, HoldInt80: holdInt80, Landing: landing, Handler: leaveEnd}
}

// Parking says why a thread has come to that code.
type Parking uint8

// The reasons; c/abi.h has the last two.
const (
	ParkedByTracer  Parking = iota // it was in a stop
	ParkedAfterCall                // a traced call has returned
	ParkedBySignal                 // its stack pointer is that of a handler which has just been entered
)

const gateLen = 7 // a call, and a jump

// IsParking reports whether a thread at pc is in that code, or bound for it.
func IsParking(pc linux.Addr) bool {
	return landing-2 <= pc && pc < hold+gateLen || holdInt80 <= pc && pc < nap+gateLen || leaveEnd <= pc && pc < parkEnd
}

// Parked gives the reason, and the result of any call, once such a thread has come to its sleep.
func Parked(regs *linux.Regs) (why Parking, result int64, asleep bool) {
	return Parking(regs.R12), int64(regs.R13), regs.PC() == nap+2
}

// InCallWithoutTurn is InCall for a thread that has left the turn.
func InCallWithoutTurn(pc linux.Addr) bool { return pc == recallReturned }

// Abandon has a thread at the entry to the program's call, within the agent, go on as if it had been asked to stop before it.
func Abandon(regs *linux.Regs) {
	abandoned := int64(linux.RestartSys)
	regs.OrigRax, regs.Rax = tracee.Ran, uint64(abandoned)
}

// FindThreads learns what SetThreads has told the agent.
func (c *Control) FindThreads() error {
	var b [4 * 8]byte
	err := c.Mem.Read(turn+offStates+MaxThreads, b[:])
	c.Threads, c.slots = linux.Addr(le.Uint64(b[:])), SlotSize(b[24])
	return err
}

// SlotOf returns the slot whose stack a thread in the agent is using, or NoSlot if it has not left the turn.
func (c Control) SlotOf(regs *linux.Regs) Slot {
	if sp := linux.Addr(regs.Rsp); c.Threads < sp && sp <= c.slot(MaxThreads) && c.Threads != 0 {
		return Slot((sp - 1 - c.Threads) >> c.slots)
	}
	return NoSlot
}

// FreeTurn lets the next thread that asks for the turn have it, whoever has it now.
func (c Control) FreeTurn() error { return c.Mem.Write(turn, []byte{offLocked: 0, offWanted: 0}) }

// LeaveSlot is Leave and TakeOver for a thread that has left the turn. If it did that for a call, regs then stand before the call.
func (c Control) LeaveSlot(s Slot, regs *linux.Regs) (o Outcome, inCall bool, err error) {
	const offSavedFrame, offRule = 216, 504 // in struct thread
	var b [offRule + 8]byte
	if err := c.Mem.Read(c.slot(s), b[:]); err != nil {
		return o, false, err
	}
	siteAndTarget := readFrame(regs, b[offSavedFrame:])
	regs.Rip = le.Uint64(siteAndTarget[8:])
	o, err = c.TakeOver(s)
	return o, le.Uint64(b[offRule:]) != 0, err
}

// Dismiss readies the agent to let every thread out. It writes the code afresh, since a signal's frame can overflow the stack above that.
func (c *Control) Dismiss() error {
	return cmp.Or(c.Mem.Write(Base, Code), c.SetStop(true), c.FindThreads())
}
