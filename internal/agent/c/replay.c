/* Replays calls from the records that the tracer has loaded, and the events
 * between them if those are there too; see script.go. */
#include "agent.h"

enum { STEP_CHECK = 0xfa00, STEP_EFFECT, STEP_RESUME };
/* The flags that compiled code computes with, as in linux.ProgramFlags. */
enum { PROGRAM_FLAGS = 0xcd5 };

struct registers {
	struct frame frame;
	u64 rip, fs_base, gs_base;
};

/* The result of such a record says whether the bases are ours to read and write. */
struct resume {
	struct registers registers;
	void *save, *load; /* XSAVE areas, if it is another thread that runs on */
};

static void consume(const struct record *r)
{
	control->used += r->size;
	if (control->used == control->until)
		control->stop = 1;
}

/* Writes a record's outputs, and returns what follows them. */
static const void *write_parts(const struct record *r)
{
	const struct part *p = (const struct part *)(r->args + r->nargs);
	for (int i = 0; i < r->nparts; i++) {
		if (p->kind != PART_STRING)
			copy((void *)p->addr, p + 1, p->len);
		p = (const struct part *)((const u8 *)(p + 1) + padded(p->len));
	}
	return p;
}

struct record *replay(u64 nr, const u64 *args)
{
	if (control->used >= control->limit)
		return 0;
	struct record *r = next_record();
	u32 differs = r->nr != nr;
	for (int i = 0; i < (nr == KIND_CPUID ? 2 : r->nargs); i++)
		differs |= r->args[i] != args[i];
	if (differs) {
		control->mismatch = control->stop = control->done = 1;
		return 0;
	}
	write_parts(r);
	consume(r);
	return r;
}

static int check(const struct record *r)
{
	const struct registers *then = (const struct registers *)r->args;
	const struct frame *now = &control->frame;
	u64 differs = (control->target ^ then->rip) | (now->rsp ^ then->frame.rsp) | ((now->rflags ^ then->frame.rflags) & PROGRAM_FLAGS);
	for (u32 i = 0; i < __builtin_offsetof(struct frame, rflags) / 8; i++)
		differs |= ((const u64 *)now)[i] ^ r->args[i];
	if (r->result) {
		u64 fs, gs;
		__asm__ volatile("rdfsbase %0; rdgsbase %1" : "=r"(fs), "=r"(gs));
		differs |= (fs ^ then->fs_base) | (gs ^ then->gs_base);
	}
	return !differs;
}

static int effect(const struct record *r)
{
	const u64 *call = write_parts(r);
	return (const u8 *)call == (const u8 *)r + r->size || proxy_call(call) >= 0;
}

static void resume(const struct record *r)
{
	const struct resume *next = (const struct resume *)r->args;
	if (next->load)
		__asm__ volatile("xsave64 (%0); xrstor64 (%1)" : : "r"(next->save), "r"(next->load), "a"(-1), "d"(-1) : "memory");
	if (r->result)
		__asm__ volatile("wrfsbase %0; wrgsbase %1" : : "r"(next->registers.fs_base), "r"(next->registers.gs_base));
	copy(&control->frame, &next->registers.frame, sizeof control->frame);
	control->target = next->registers.rip;
}

/* A step that fails or faults stays unconsumed, with the frame intact, so the tracer can take over there. */
void replay_steps(void)
{
	while (control->used < control->limit) {
		const struct record *r = next_record();
		if (r->nr < STEP_CHECK || r->nr > STEP_RESUME)
			return;
		if (r->nr == STEP_RESUME) {
			resume(r);
		} else if (!(r->nr == STEP_CHECK ? check(r) : effect(r))) {
			control->stop = 1;
			return;
		}
		consume(r);
	}
}
