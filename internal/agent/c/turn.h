/* The turn, as threads pass it among themselves while recording. turn.go mirrors these structures. */

/* Values of turn->wanted. */
enum { WANTED = 1, /* the recorder has a task that waits */
       KEPT };     /* the recorder keeps the turn, so a thread must go to it instead of queueing */

/* Values of turn->states. WAITING is joined by seven bits of the futex's address. */
enum { IDLE, QUEUED, GRANTED, WAITING = 0x80 };

struct turn {
	/* The recorder has only plain stores. Once it has set wanted, no exchange of the whole word succeeds. */
	union {
		volatile u16 word;
		struct {
			volatile u8 locked, wanted;
		};
	};
	u16 passes;  /* how many more threads may have the turn before the recorder that wants it */
	u32 current; /* the thread that has it, counting from 1; or 0 if that thread may not pass it on */
	u64 in_kernel; /* a bit for the hash of each private futex that a thread may wait on in the kernel */
	u32 count;   /* of threads */
	u32 give_way; /* the current thread is to pass it on after this call */
	volatile u8 states[NUM_THREADS];
	u64 threads, pool, end; /* where the slots begin, and the scratch memory that none has taken yet */
	u64 slot_bits, tickets; /* a slot, which ends in its thread's stack, has 1 << slot_bits bytes */
};

/* An output of a call, waiting in scratch memory. If old is set, only the bytes that differ from it were written. */
struct output {
	u64 user, live, len, old;
};

struct thread {
	volatile u32 wakeups; /* what it sleeps on */
	volatile u8 recall;   /* the recorder is to finish its call */
	u8 noutputs;
	volatile u8 roused; /* it will look at the lock again without another wake */
	volatile u8 losses; /* how often it has looked in vain */
	long result;
	u64 waited; /* nanoseconds, if the call was interrupted */
	struct output outputs[6];

	struct frame frame;
	u64 site, target, args[6], live[6], most[3], timeout[2];
	const struct rule *rule; /* or 0 if it only gives way */
	u64 scratch, scratch_size;
	u64 to_move; /* a smaller count may mean that tracing has woken the call */
	u64 futex, ticket; /* where it waits, and since when */
	u32 resumed_at;    /* the end of the buffer when it last took the turn */
	u32 futile;        /* how often in a row it was woken only to wait there again */
};

#define turn ((struct turn *)TURN)

static inline struct thread *thread_at(u32 i) { return (struct thread *)(turn->threads + ((u64)i << turn->slot_bits)); }
static inline u32 index_of(const struct thread *t) { return ((u64)t - turn->threads) >> turn->slot_bits; }
static inline volatile u8 *state_of(const struct thread *t) { return &turn->states[index_of(t)]; }
static inline int is_interrupted(long result) { return result == -4 || (result <= -512 && result >= -516); }

/* Returns the first thread from i on that is in this state, or turn->count. */
static inline u32 find_state(u32 i, u8 state)
{
	const u64 ones = 0x0101010101010101;
	for (; i < turn->count; i++) {
		for (; i % 8 == 0 && i < turn->count; i += 8) {
			u64 differs = *(volatile any64 *)&turn->states[i] ^ state * ones;
			if ((differs - ones) & ~differs & ones << 7)
				break;
		}
		if (i < turn->count && turn->states[i] == state)
			return i;
	}
	return turn->count;
}

#define exchange_if(p, old, new) __sync_bool_compare_and_swap(p, old, new)

/* Returns the value to sleep on. The caller must look at its state afterwards. */
static inline u32 before_sleep(struct thread *t)
{
	u32 seen = t->wakeups;
	t->roused = 0;
	__sync_synchronize();
	return seen;
}

/* In entry.S. */
long call_unless_recalled(long nr, const u64 *args, const volatile u8 *recall);
__attribute__((noreturn)) void run_on_stack(struct thread *t, void (*function)(struct thread *), u64 top);

/* In turn.c. */
/* With by_hand, the lock goes straight to the next queued thread. Otherwise it is released, so that a thread
 * whose call returns can take it while the next one is still waking up. That prevents a lock convoy. */
void pass_turn(int by_hand);
void take_turn(struct thread *t);
int anyone_waits(void);

/* In futex.c. */
int is_emulated_wait(const u64 *args);
int prepare_wait(struct thread *t);
void wait_for_wake(struct thread *t);

/* Why a thread stops for the recorder. Only the first returns. */
enum reason { TO_PASS_TURN, TO_FINISH, TO_FINISH_WITH_TURN };

static inline void stop_for_recorder(enum reason why)
{
	long getpid = 39; /* outside the untraced code, any call stops */
	__asm__ volatile("syscall" : "+a"(getpid) : "D"((long)why) : "rcx", "r11", "memory");
}
