/* The agent records and replays common calls inside the process. It either
 * completes a call, or declines it and returns to the original instruction,
 * which then stops for the tracer. No signal lands inside it, and only the
 * thread that has the turn uses its stack and buffer; see switch.c for the others. */
#include "agent.h"

void complete(u32 kind, u64 result, u64 more)
{
	struct frame *f = &control->frame;
	control->done = 1;
	control->target += kind == KIND_RDTSCP ? 3 : 2;
	f->rax = kind ? (u32)result : result;
	if (kind == KIND_SYSCALL) {
		f->rcx = control->target;
		f->r11 = f->rflags;
	} else if (kind == KIND_CPUID) {
		f->rbx = result >> 32;
		f->rcx = (u32)more;
		f->rdx = more >> 32;
	} else {
		f->rdx = result >> 32;
		if (kind == KIND_RDTSCP)
			f->rcx = 0;
	}
}

void agent_main(void)
{
	struct frame *f = &control->frame;
	u32 kind = control->kind;
	u64 args[6] = {f->rdi, f->rsi, f->rdx, f->r10, f->r8, f->r9};
	if (kind == KIND_CPUID) {
		args[0] = (u32)f->rax;
		args[1] = (u32)f->rcx;
	}
	control->done = 0;
	/* A stub stores the site in halves, and a load of both at once would wait for them. */
	volatile u32 *site = (u32 *)&control->site;
	control->target = (u64)site[1] << 32 | site[0];

	struct record *r = 0;
	if (kind != KIND_COUNTER)
		restart_counts();
	if (kind == KIND_COUNTER)
		r = reach_counter();
	else if (control->replay)
		r = replay(kind ? kind : f->rax, args);
	else if (!control->stop)
		r = kind ? record_instruction(kind, args) : record_syscall(f->rax, args);
	if (!r)
		return;

	if (kind == KIND_COUNTER) /* the thread has yet to run its instruction */
		control->done = 1;
	else
		complete(kind, r->result, kind == KIND_CPUID ? r->args[2] : 0);
	if (control->replay) {
		replay_steps();
		arm_counter();
	} else if (control->multithreaded) {
		give_way_if_asked();
	}
}
