/* The turn is a lock that goes round the threads which have queued for it. */
#include "agent.h"
#include "record.h"
#include "turn.h"

enum { LOCKED = 1 };
/* A thread that has found the lock taken this often is handed it. */
enum { MOST_LOSSES = 3 };

/* Returns the queued thread that comes next after thread last, or turn->count. */
static u32 next_queued(u32 last)
{
	u32 next = find_state(last + 1, QUEUED);
	return next < turn->count ? next : find_state(0, QUEUED);
}

int anyone_waits(void) { return turn->wanted || find_state(0, QUEUED) < turn->count; }

static void rouse(struct thread *t)
{
	t->roused = 1;
	__sync_fetch_and_add(&t->wakeups, 1);
	own_call(SYS_FUTEX, (u64)&t->wakeups, FUTEX_WAKE | FUTEX_PRIVATE, 1);
}

void pass_turn(int by_hand)
{
	for (u32 last = turn->current - 1;;) {
		u32 next = next_queued(last);
		int queued = next < turn->count;
		if (control->stop || (turn->wanted && !(queued && turn->passes)))
			return stop_for_recorder(TO_PASS_TURN);
		if (queued && (by_hand || turn->wanted || thread_at(next)->losses >= MOST_LOSSES)) {
			turn->passes -= turn->passes > 0;
			if (exchange_if(&turn->states[next], QUEUED, GRANTED))
				return rouse(thread_at(next));
		} else if (exchange_if(&turn->word, LOCKED, 0)) {
			/* A thread may have queued just before the lock was released, and would then sleep for ever. */
			next = next_queued(last);
			if (next < turn->count && !thread_at(next)->roused)
				rouse(thread_at(next));
			return;
		}
	}
}

void take_turn(struct thread *t)
{
	volatile u8 *state = state_of(t);
	if (*state == IDLE && exchange_if(&turn->word, 0, LOCKED))
		return;
	exchange_if(state, IDLE, QUEUED);
	for (;; t->losses++) {
		u32 seen = before_sleep(t);
		if (*state == GRANTED || exchange_if(&turn->word, 0, LOCKED))
			break;
		if (turn->wanted == KEPT && exchange_if(state, QUEUED, IDLE))
			stop_for_recorder(TO_FINISH);
		own_call(SYS_FUTEX, (u64)&t->wakeups, FUTEX_WAIT | FUTEX_PRIVATE, seen);
	}
	*state = IDLE;
}
