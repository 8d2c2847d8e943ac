/* A thread that waits on a private futex sleeps on a word of its own instead. Waking it then
 * only queues it for the turn, and the kernel need not run it until it has that. Where the recorder
 * says that other threads may wait on the same futex in the kernel, a wake goes there first. */
#include "agent.h"
#include "record.h"
#include "turn.h"

enum { FUTEX_REQUEUE = 3, FUTEX_CMP_REQUEUE, FUTEX_WAKE_OP, FUTEX_WAIT_BITSET = 9, FUTEX_WAKE_BITSET, FUTEX_REALTIME = 256 };
enum { EAGAIN = 11, ETIMEDOUT = 110 };
/* A thread that has been woken in vain this often runs at once, before its waker can take the lock again. */
enum { STARVING = 2 };

static u64 hash_of(u64 futex) { return futex * 0x9e3779b97f4a7c15; }
static u8 waiting_on(u64 futex) { return WAITING | hash_of(futex) >> 57; }
static int is_word(u64 futex) { return futex % 4 == 0 && futex < 0x7ffffffff000; }

/* The kernel is left to judge whatever is unusual. */
int is_emulated_wait(const u64 *args)
{
	u32 op = args[1];
	return is_word(args[0]) &&
	       (op == (FUTEX_WAIT | FUTEX_PRIVATE) ||
		((op & ~FUTEX_REALTIME) == (FUTEX_WAIT_BITSET | FUTEX_PRIVATE) && (u32)args[5] == ~0u));
}

/* Returns whether t must wait. No other thread can change the word meanwhile, since t has the turn. */
int prepare_wait(struct thread *t)
{
	const u64 *args = t->args;
	if (args[3]) {
		copy(t->timeout, (void *)args[3], sizeof t->timeout);
		t->live[3] = (u64)t->timeout;
		if ((long)t->timeout[0] < 0 || t->timeout[1] >= 1000000000)
			return 0;
	}
	if (*(volatile u32 *)args[0] != (u32)args[2])
		return 0;
	t->futile = t->futex == args[0] && t->resumed_at == control->used ? t->futile + 1 : 0;
	t->futex = args[0];
	t->ticket = turn->tickets++;
	*state_of(t) = waiting_on(t->futex);
	return 1;
}

void wait_for_wake(struct thread *t)
{
	t->live[0] = (u64)&t->wakeups;
	for (;;) {
		t->live[2] = before_sleep(t);
		u8 state = *state_of(t);
		if (!(state & WAITING))
			return;
		long result = call_unless_recalled(SYS_FUTEX, t->live, &t->recall);
		if (!result || result == -EAGAIN)
			continue;
		/* Either the wait fails or a wake counts this thread, never both. */
		while ((state = *state_of(t)) & WAITING)
			if (exchange_if(state_of(t), state, IDLE))
				t->result = result;
		/* A second attempt would undo a requeue, so this becomes a spurious wake, which futex(2) allows. */
		if (is_interrupted(t->result) && t->futex != t->args[0])
			t->result = 0;
		return;
	}
}

/* Wakes up to n of a futex's waiters, the oldest first, or moves them to the futex at to. Returns how many. */
static long wake(u64 futex, int n, u64 to)
{
	u8 waiting = waiting_on(futex);
	long done = 0;
	for (u64 newest = turn->tickets; done < n;) {
		struct thread *chosen = 0;
		for (u32 i = find_state(0, waiting); i < turn->count; i = find_state(i + 1, waiting)) {
			struct thread *t = thread_at(i);
			if (t->futex == futex && t->ticket < newest && (!chosen || t->ticket < chosen->ticket))
				chosen = t;
			if (chosen && (u32)n >= turn->count) /* all will be woken */
				break;
		}
		if (!chosen)
			break;
		if (!exchange_if(state_of(chosen), waiting, to ? waiting_on(to) : QUEUED))
			continue;
		done++;
		if (to) {
			chosen->futex = to;
			chosen->ticket = turn->tickets++;
		} else if (chosen->futile >= STARVING) {
			turn->give_way = 1;
		}
	}
	return done;
}

/* Returns whether FUTEX_WAKE_OP wakes its second futex, which held old; see futex(2). */
static int wakes_second(u32 op, int old)
{
	int operand = (int)(op << 20) >> 20;
	int outcomes[] = {old == operand, old != operand, old < operand, old <= operand, old > operand, old >= operand};
	return (op >> 24 & 15) < 6 && outcomes[op >> 24 & 15];
}

enum futex_route route_futex(const u64 *args)
{
	u32 op = args[1] ^ FUTEX_PRIVATE;
	if (!turn->current && control->starved >> args[0] / 4 % 64 & 1)
		return TO_RECORDER;
	if (!turn->current || turn->in_kernel >> (hash_of(args[0]) >> 58) & 1) /* the recorder must know where a requeue takes them */
		return op == FUTEX_REQUEUE || op == FUTEX_CMP_REQUEUE ? TO_RECORDER : TO_KERNEL;
	return is_word(args[0]) && (op == FUTEX_WAKE || (op == FUTEX_WAKE_BITSET && (u32)args[5])) ? TO_NOBODY : TO_KERNEL;
}

int second_futex_word(const u64 *args)
{
	return ((u32)args[1] & ~FUTEX_PRIVATE) == FUTEX_WAKE_OP && args[4] ? *(volatile int *)args[4] : 0;
}

long finish_futex(const u64 *args, long result, int old)
{
	int n = args[2], second = args[3];
	if (result < 0 || !(args[1] & FUTEX_PRIVATE))
		return result;
	switch ((u32)args[1] & ~FUTEX_PRIVATE) {
	case FUTEX_WAKE:
	case FUTEX_WAKE_BITSET:
		return result + wake(args[0], (n > 0 ? n : 1) - result, 0);
	case FUTEX_REQUEUE:
	case FUTEX_CMP_REQUEUE:
		if (result < n)
			result += wake(args[0], n - result, 0);
		return result < n ? result : result + wake(args[0], second - (result - n), args[4]);
	case FUTEX_WAKE_OP:
		n = n > 0 ? n : 1, second = second > 0 ? second : 1;
		if (!wakes_second(args[5], old))
			return result + wake(args[0], n - result, 0);
		/* The kernel does not say which word it woke threads on, so any beyond the limits are spurious wakes. */
		result += wake(args[0], n, 0) + wake(args[4], second, 0);
		return result < (long)n + second ? result : (long)n + second;
	}
	return result;
}
