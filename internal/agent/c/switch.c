/* Switches threads with no stop. A thread that would block records that it leaves, passes the turn
 * on, and makes its call into scratch memory, on a stack of its own. It then takes the turn again,
 * gives the program the outputs, and records that it resumes. Between those two records it touches
 * nothing of the program's, and the recorder can take it over once it has stopped or queued. */
#include "agent.h"
#include "record.h"
#include "turn.h"

enum { SYS_CLOCK_NANOSLEEP = 230 };

_Static_assert(sizeof(struct thread) + 1024 <= LEAST_SLOT, "a thread's stack is too small");
_Static_assert(__builtin_offsetof(struct thread, frame) == 216 && __builtin_offsetof(struct thread, rule) == 504, "park.go");
_Static_assert(sizeof *turn <= END - TURN, "abi.h");

/* The recorder reads the buffer only when it finds a switch there. */
static void commit_switch(struct record *r, long result)
{
	control->switched = control->used + r->size;
	commit(r, result);
}

static void record_leave(struct thread *t)
{
	t->frame = control->frame;
	t->site = control->site;
	t->target = control->target;
	t->result = t->noutputs = t->losses = 0;
	u64 extra[3] = {control->target};
	read_bases(extra + 1);
	struct record *r = begin(KIND_LEAVE, &t->frame.rax, sizeof t->frame / 8);
	copy(r->args + r->nargs, extra, sizeof extra);
	r->size += sizeof extra;
	commit_switch(r, t->rule != 0);
}

static void record_resume(struct thread *t)
{
	u64 index = index_of(t);
	struct record *r = begin(KIND_RESUME, &index, 1);
	for (const struct output *o = t->outputs; o < t->outputs + t->noutputs; o++) {
		if (!o->old)
			copy((void *)o->user, (void *)o->live, o->len);
		else
			for (u64 i = 0; i < o->len; i++)
				if (((u8 *)o->live)[i] != ((u8 *)o->old)[i])
					((volatile u8 *)o->user)[i] = ((u8 *)o->live)[i];
		add_part(r, o->user, o->len, PART_WRITE);
	}
	if (t->rule && control->rings)
		show_completions(r);
	control->frame = t->frame;
	control->site = t->site;
	control->target = t->target;
	control->done = 1;
	if (t->rule)
		complete(KIND_SYSCALL, t->result, 0);
	turn->current = index + 1;
	turn->give_way = 0;
	commit_switch(r, t->result);
	t->resumed_at = control->used;
	if (t->recall) { /* the recorder set it after run_without_turn had tested it */
		t->recall = 0;
		control->stop = 1;
	}
}

/* Points an argument at scratch memory, and returns where that ends. Unless
 * the kernel only writes there, the memory gets two copies of the program's. */
static u64 redirect(struct thread *t, u8 arg, u64 len, u64 at, int reads)
{
	t->live[arg] = at;
	if (!reads)
		return at + padded(len);
	copy((void *)at, (void *)t->args[arg], len);
	copy((void *)(at + padded(len)), (void *)at, len);
	return at + 2 * padded(len);
}

/* Returns whether there is room for the outputs. */
static int redirect_outputs(struct thread *t)
{
	u64 need = 0;
	for (int i = 0; i < t->rule->nout; i++) {
		const struct out *o = &t->rule->out[i];
		t->most[i] = bound(o, t->args);
		if (t->most[i] >= BUFFER_SIZE / 2)
			return 0;
		need += o->kind == RESULT ? padded(t->most[i]) : 2 * padded(t->most[i]) + 16;
	}
	if (need > t->scratch_size) {
		u64 size = 4096;
		while (size < need)
			size *= 2;
		if (turn->pool + size > turn->end)
			return 0;
		t->scratch = turn->pool;
		t->scratch_size = size;
		turn->pool += size;
	}
	u64 at = t->scratch;
	for (int i = 0; i < t->rule->nout; i++) {
		const struct out *o = &t->rule->out[i];
		if (!t->args[o->arg])
			continue;
		at = redirect(t, o->arg, t->most[i], at, o->kind != RESULT);
		if (o->kind == SIZED && t->args[o->len])
			at = redirect(t, o->len, 4, at, 1);
	}
	return 1;
}

static void add_pending(struct thread *t, u8 arg, u64 len, u64 old_offset)
{
	if (len)
		t->outputs[t->noutputs++] = (struct output){t->args[arg], t->live[arg], len, old_offset ? t->live[arg] + old_offset : 0};
}

/* Lists what the call has written, and returns its size. */
static u64 list_outputs(struct thread *t)
{
	u64 total = 0;
	for (int i = 0; i < t->rule->nout; i++) {
		const struct out *o = &t->rule->out[i];
		if (!t->args[o->arg] || (t->result < 0 && !o->always))
			continue;
		if (o->kind == SIZED && t->args[o->len])
			add_pending(t, o->len, 4, padded(4));
		u64 n = written(o, t->live, t->most[i], t->result);
		/* These are written even where they keep the value that they had. */
		int certain = o->kind == RESULT || o->kind == SIZED || (!o->always && t->result > 0 && t->rule->block == ALWAYS);
		add_pending(t, o->arg, n, certain ? 0 : padded(t->most[i]));
		total += n;
	}
	return total;
}

/* Reads the clock by which the call's timeout runs, if it has one that a second attempt would have to shorten. */
static u64 timeout_clock(const struct thread *t)
{
	u64 now[2] = {0, 0}, nr = t->frame.rax;
	if (t->rule->timeout >= 6 ? may_have_hidden_timeout(t->rule, nr, t->args) :
	    t->rule->block == ALWAYS ? t->args[t->rule->timeout] != 0 : (int)t->args[t->rule->timeout] > 0)
		own_call(SYS_CLOCK_GETTIME, nr == SYS_CLOCK_NANOSLEEP && t->args[0] ? t->args[0] : CLOCK_MONOTONIC, (u64)now, 0);
	return now[0] * 1000000000 + now[1];
}

/* Runs on the thread's own stack, from the record of its leaving to that of its resuming. */
static void run_without_turn(struct thread *t)
{
	u64 size = 0, began = t->rule ? timeout_clock(t) : 0;
	int emulated = *state_of(t) & WAITING;
	pass_turn(emulated || !t->rule);
	if (emulated)
		wait_for_wake(t);
	else if (t->rule)
		t->result = call_unless_recalled(t->frame.rax, t->live, &t->recall);
	if (t->rule && !is_interrupted(t->result))
		size = list_outputs(t);
	if (is_interrupted(t->result) || (t->result > 0 && (u64)t->result < t->to_move)) {
		t->waited = timeout_clock(t) - began;
		stop_for_recorder(TO_FINISH);
	}
	if (t->rule && t->frame.rax == SYS_IO_URING_ENTER) /* the recorder may find that it was cut short */
		t->waited = timeout_clock(t) - began;
	if (t->recall && *state_of(t) == IDLE)
		stop_for_recorder(TO_FINISH);
	take_turn(t);
	if (t->recall || control->stop || (control->blind && t->rule && !emulated) || control->used + size + MAX_HEADERS > BUFFER_SIZE)
		stop_for_recorder(TO_FINISH_WITH_TURN);
	record_resume(t);
}

/* Returns the thread that has the turn, if it may pass that on. */
static struct thread *switchable(void)
{
	u32 current = turn->current;
	return current && !control->stop && control->used + MAX_HEADERS <= BUFFER_SIZE ? thread_at(current - 1) : 0;
}

__attribute__((noreturn)) static void switch_from(struct thread *t)
{
	record_leave(t);
	run_on_stack(t, run_without_turn, (u64)t + (1 << turn->slot_bits));
}

int block(const struct rule *rule, u64 nr, const u64 *args)
{
	struct thread *t = switchable();
	if (!t)
		return 0;
	t->rule = rule;
	t->to_move = bytes_to_move(rule, nr, args);
	copy(t->args, args, sizeof t->args);
	copy(t->live, args, sizeof t->live);
	if (nr == SYS_FUTEX && args[1] & FUTEX_PRIVATE) {
		if (!is_emulated_wait(args))
			return 0;
		if (!prepare_wait(t))
			return 1;
	}
	if (!redirect_outputs(t))
		return 0;
	switch_from(t);
}

int yield(void)
{
	turn->give_way = 1;
	return turn->current;
}

void give_way_if_asked(void)
{
	if (!turn->give_way)
		return;
	turn->give_way = 0;
	struct thread *t = switchable();
	if (t && anyone_waits()) {
		t->rule = 0;
		*state_of(t) = QUEUED; /* before the next thread can run, and look for others */
		switch_from(t);
	}
}
