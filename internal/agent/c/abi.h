/* The agent's memory, as the tracer sees it. abi.go mirrors these numbers, and
 * traces hold the agent's code, so what replay uses must never move. The build defines BASE. */
#define END (TURN + 0x2000)
#define STACK_TOP (BASE + 0x7000)
#define TABLES (BASE + 0x7000)
#define KNOWN (BASE + 0xb000)
#define WATCHED (BASE + 0xc000)
#define FDS (BASE + 0xe000)
#define NUM_FDS 2048
#define COUNTERS (BASE + 0x1ff000)
#define NUM_COUNTERS 16
#define CONTROL (BASE + 0x30000)
#define BUFFER (CONTROL + 0x100)
#define BUFFER_SIZE (0x100000 - 0x100)
#define TURN (BASE + 0x240000)
#define NUM_THREADS 6144
#define LEAST_SLOT 2048

/* Offsets into struct control. */
#define C_USED 0
#define C_STOP 12
#define C_DONE 15
#define C_SITE 16
#define C_TARGET 24
#define C_KIND 32
#define C_FRAME 64
#define C_RSP (C_FRAME + 16 * 8)

#define KIND_SYSCALL 0
#define KIND_DEFERRED 0xfe00
#define KIND_LEAVE 0xfe80
#define KIND_RESUME 0xfe81
#define KIND_CPUID 0xff00
#define KIND_RDTSC 0xff01
#define KIND_RDTSCP 0xff02
#define KIND_COUNTER 0xff03

#define PARKED_AFTER_CALL 1
#define PARKED_BY_SIGNAL 2

/* What call_unless_stopped returns in place of making the call: -ERESTARTSYS. */
#define ABANDONED (-512)
