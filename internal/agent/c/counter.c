/* A counter's stub counts the visits of one instruction, and comes here when the thread is to stop
 * at it. The record says which visit that is since the thread last entered the agent or had an event. */
#include "agent.h"
#include "record.h"
#include "turn.h"

/* counter.go mirrors this. */
struct counters {
	volatile u32 go;    /* a store of 0 stops the thread at its next counter */
	volatile u8 review; /* the tracer wants to see that stop */
	u8 unused[3];
	u64 spins_left; /* spin counters count this down, and come here at 0 */
	/* Stubs count these up, and come here at 0. So replay starts one at minus the recorded count. */
	u64 visits[NUM_COUNTERS];
	u64 total[NUM_COUNTERS], stops[NUM_COUNTERS];
	struct range memory[NUM_COUNTERS][2]; /* the code that it covers, and its stub */
	u32 planted;               /* none has this index or a higher one */
	volatile u32 contended;    /* the tracer has a task that waits for the turn */
	u64 saved_rcx;
	u32 reached; /* the index of the counter that came here */
};
#define counters ((struct counters *)COUNTERS)

/* Enough for a lock's holder on another core to let go, as the program expects, and 2 to 6 µs. */
enum { SPINS = 128 };

void restart_counts(void)
{
	for (u32 i = 0; i < counters->planted; i++) {
		counters->total[i] += counters->visits[i];
		counters->visits[i] = 0;
		counters->spins_left = SPINS;
	}
}

int holds_counter(u64 start, u64 len)
{
	for (u32 i = 0; i < counters->planted; i++)
		for (int part = 0; part < 2; part++)
			if (counters->memory[i][part].start < start + len + 4096 && start < counters->memory[i][part].end)
				return 1;
	return 0;
}

static int can_pass_turn(void) { return control->multithreaded && turn->current; }

static int others_wait(void) { return can_pass_turn() ? anyone_waits() : counters->contended != 0; }

static void give_way(void)
{
	if (can_pass_turn() && !control->stop)
		turn->give_way = 1;
	else
		control->give_way = control->stop = 1;
}

static struct record *record_visit(const u64 *args)
{
	u32 i = args[1], asked = !counters->go, spins = !counters->spins_left;
	if (!asked && !control->stop && !others_wait()) {
		counters->visits[i]--; /* the thread makes this visit again */
		counters->spins_left = SPINS;
		return 0;
	}
	if (asked)
		counters->go = 1;
	if (counters->review)
		control->stop = 1;
	struct record *r = commit(begin(KIND_COUNTER, args, 2), counters->visits[i]);
	if (spins || !control->stop)
		give_way();
	counters->stops[i]++;
	restart_counts();
	return r;
}

struct record *reach_counter(void)
{
	u64 args[2] = {control->target, counters->reached};
	return control->replay ? replay(KIND_COUNTER, args) : record_visit(args);
}

void arm_counter(void)
{
	const struct record *r = next_record();
	if (control->used < control->limit && r->nr == KIND_COUNTER)
		counters->visits[r->args[1] % NUM_COUNTERS] = -r->result;
}
