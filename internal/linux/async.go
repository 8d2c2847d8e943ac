package linux

import "golang.org/x/sys/unix"

// asyncCalls are those of io_uring and AIO. The kernel would write the outputs of their requests at any
// time, so the recorder gives it other memory; ringops.go says what each request writes.
var asyncCalls = rows{
	unix.SYS_IO_URING_SETUP: traced("io_uring_setup", "dp").role(RoleRingSetup).
		note("Some flags and operations look unsupported; see [Asynchronous I/O](async-io.md)."),
	unix.SYS_IO_URING_ENTER: fast("io_uring_enter", "fddxpu").waits().role(RoleRingEnter),
	unix.SYS_IO_URING_REGISTER: traced("io_uring_register", "fdpd").refuse(unix.EINVAL, "Unknown commands are refused.").
		muxBits(1, ^uint32(RegisterByIndex), registerCases()),

	unix.SYS_IO_SETUP:      traced("io_setup", "dp").role(RoleAIOSetup).note("Events cannot be read from the context's memory."),
	unix.SYS_IO_DESTROY:    traced("io_destroy", "x").role(RoleAIODestroy),
	unix.SYS_IO_SUBMIT:     traced("io_submit", "xlp").rarelyWaits().role(RoleAIOSubmit),
	unix.SYS_IO_CANCEL:     traced("io_cancel", "xpp").role(RoleAIOCancel),
	unix.SYS_IO_GETEVENTS:  traced("io_getevents", "xlupp", resultItems(3, 2, AIOEventSize)).waitsFor(4).role(RoleAIOEvents),
	unix.SYS_IO_PGETEVENTS: traced("io_pgetevents", "xluppp", resultItems(3, 2, AIOEventSize)).waitsFor(4).role(RoleAIOEvents),
}

// AIOEventSize is the size of struct io_event.
const AIOEventSize = 32

// The commands of io_uring_register that are recorded, from <linux/io_uring.h>.
const (
	RegisterBuffers       = 0
	UnregisterBuffers     = 1
	RegisterFiles         = 2
	UnregisterFiles       = 3
	RegisterEventfd       = 4
	UnregisterEventfd     = 5
	RegisterFilesUpdate   = 6
	RegisterEventfdAsync  = 7
	RegisterProbe         = 8
	registerPersonality   = 9
	unregisterPersonality = 10
	registerEnableRings   = 12
	RegisterFiles2        = 13
	RegisterFilesUpdate2  = 14
	RegisterBuffers2      = 15
	RegisterBuffersUpdate = 16
	registerAffinity      = 17
	unregisterAffinity    = 18
	registerMaxWorkers    = 19
	RegisterRingFds       = 20
	UnregisterRingFds     = 21
	RegisterBufferRing    = 22
	UnregisterBufferRing  = 23
	RegisterSyncCancel    = 24
	registerAllocRange    = 25
	registerBufferStatus  = 26
	registerNAPI          = 27
	unregisterNAPI        = 28
	registerClock         = 29
	registerSendMessage   = 31

	// RegisterByIndex is added to a command whose ring is named by its registered index.
	RegisterByIndex = 1 << 31
)

// The sizes of what those commands write.
const (
	ProbeHeaderSize, ProbeOpSize = 16, 8
	RingUpdateSize               = 16
	sizeBufferStatus, sizeNAPI   = 40, 16
)

func registerCases() cases {
	all := cases{
		RegisterProbe:        tracedCase(custom(2, probeOutput)),
		registerMaxWorkers:   tracedCase(fixed(2, 2*sizeInt)),
		RegisterRingFds:      tracedCase(counted(2, 3, RingUpdateSize)),
		registerBufferStatus: tracedCase(fixed(2, sizeBufferStatus)),
		registerNAPI:         tracedCase(fixed(2, sizeNAPI).always()),
		unregisterNAPI:       tracedCase(fixed(2, sizeNAPI)),
		// These can wait for requests.
		UnregisterBuffers:  tracedCase().rarelyWaits(),
		UnregisterFiles:    tracedCase().rarelyWaits(),
		RegisterSyncCancel: tracedCase().rarelyWaits(),
	}
	for _, command := range []uint32{RegisterBuffers, RegisterFiles, RegisterEventfd, UnregisterEventfd, RegisterFilesUpdate,
		RegisterEventfdAsync, registerPersonality, unregisterPersonality, registerEnableRings, RegisterFiles2, RegisterFilesUpdate2,
		RegisterBuffers2, RegisterBuffersUpdate, registerAffinity, unregisterAffinity, UnregisterRingFds, RegisterBufferRing,
		UnregisterBufferRing, registerAllocRange, registerClock, registerSendMessage} {
		all[command] = tracedCase()
	}
	for _, c := range all {
		c.role(RoleRingRegister)
	}
	return all
}

func probeOutput(_ Memory, args Args) []Range {
	const mostOps = 256
	return buffer(args[2], ProbeHeaderSize+ProbeOpSize*uint64(min(uint32(args[3]), mostOps)))
}
