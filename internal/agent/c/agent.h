/* What the agent's files share. */
#include "abi.h"

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long u64;
typedef u64 __attribute__((aligned(1), may_alias)) any64;

struct frame {
	u64 rax, rcx, rdx, rbx, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15, rflags, rsp;
};

struct range {
	u64 start, end;
};

struct control {
	volatile u32 used; /* bytes of records written, or consumed */
	union {
		u32 limit;             /* replay: bytes of records present */
		volatile u32 switched; /* recording: where the last record of a thread switch ends */
	};
	union {
		u32 until;            /* replay: stop when this many are consumed */
		volatile u32 waiting; /* recording: the thread is in a call that can block */
	};
	volatile u8 stop;  /* the tracer asks the thread to stop */
	volatile u8 multithreaded; /* blocking would hold up other threads */
	u8 replay;
	u8 done; /* the call was completed, not declined */
	u64 site, target;
	u32 kind;
	u32 mismatch; /* replay: the call is not the recorded one */
	int (*clock[2])(u64, u64); /* the vDSO's clock_gettime and gettimeofday, while rdtsc works */
	u64 began; /* when the last call that can block did, if it may have a timeout */
	struct frame frame;
	u64 bases[2]; /* of fs and gs, while waiting */
	u8 give_way;  /* the thread has stopped in order to give up the turn */
	u8 exposed;   /* the buffer is readable, so the tracer must know before the program lists its mappings */
	u8 keyed;     /* protection keys may deny the thread some of the program's pages */
	u8 blind;     /* the process has a ring whose completions only the tracer can show */
	const struct range *code; /* where the program's code is, while clock is set; an empty range ends the list */
	u64 starved; /* a bit for the offset of each futex whose traced waiter is starving */
	struct ring *rings; /* the first io_uring, while recording */
};
_Static_assert(__builtin_offsetof(struct control, stop) == C_STOP, "abi.h");
_Static_assert(__builtin_offsetof(struct control, done) == C_DONE, "abi.h");
_Static_assert(__builtin_offsetof(struct control, kind) == C_KIND, "abi.h");
_Static_assert(__builtin_offsetof(struct control, frame.rsp) == C_RSP, "abi.h");

struct record {
	u32 size;
	u16 nr;
	u8 nargs, nparts;
	long result;
	u64 args[];
};

enum { PART_WRITE, PART_STRING, PART_COMPLETED };

struct part {
	u64 addr;
	u32 len, kind;
};

#define control ((struct control *)CONTROL)

/* In entry.S. */
long own_call(long nr, u64 a, u64 b, u64 c);
long call_unless_stopped(long nr, const u64 *args);
long proxy_call(const u64 *call);

/* Called by entry.S. */
__attribute__((used)) void agent_main(void);

/* Moves the frame past its instruction, with these results. */
void complete(u32 kind, u64 result, u64 more);
/* Passes the turn on after a completed call, if that call has asked to. It then does not return. */
void give_way_if_asked(void);

/* Each returns the record of a call that it has completed, or 0 to decline the call. */
struct record *record_syscall(u64 nr, const u64 *args);
struct record *record_instruction(u16 kind, u64 *args);
struct record *replay(u64 nr, const u64 *args);
struct record *reach_counter(void);

/* Has visits count from here. */
void restart_counts(void);
/* Readies the counter that the next record to be replayed is of, if any. */
void arm_counter(void);
/* Returns whether the pages in a range hold a counter's code. */
int holds_counter(u64 start, u64 len);

/* Takes the steps of a script that follow a replayed call. They may put another thread in the frame. */
void replay_steps(void);

static inline void copy(void *to, const void *from, u64 n)
{
	u8 *t = to;
	const u8 *f = from;
	if (n > 256) {
		__asm__ volatile("rep movsb" : "+D"(t), "+S"(f), "+c"(n) : : "memory");
		return;
	}
	for (; n >= 8; n -= 8, t += 8, f += 8)
		*(volatile any64 *)t = *(const any64 *)f;
	while (n--)
		*(volatile u8 *)t++ = *f++;
}

static inline u64 padded(u64 n) { return (n + 7) & ~7ul; }

static inline struct record *next_record(void) { return (struct record *)((u64)BUFFER + control->used); }
