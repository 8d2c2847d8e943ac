/* Replays calls from the records that the tracer has loaded. */
#include "agent.h"

static struct record *mismatch(void)
{
	control->mismatch = control->stop = 1;
	control->done = 1;
	return 0;
}

struct record *replay(u64 nr, const u64 *args)
{
	if (control->used >= control->limit)
		return 0;
	struct record *r = next_record();
	u32 differs = r->nr != nr;
	for (int i = 0; i < (nr == KIND_CPUID ? 2 : r->nargs); i++)
		differs |= r->args[i] != args[i];
	if (differs)
		return mismatch();
	struct part *p = (struct part *)(r->args + r->nargs);
	for (int i = 0; i < r->nparts; i++) {
		if (!p->is_string)
			copy((void *)p->addr, p + 1, p->len);
		p = (struct part *)((u8 *)(p + 1) + padded(p->len));
	}
	/* The tracer may have added calls to make; see AppendProxy. */
	for (const u64 *call = (u64 *)p; (u8 *)call < (u8 *)r + r->size; call += 7)
		if (proxy_call(call) < 0)
			return mismatch();
	control->used += r->size;
	if (control->used == control->until)
		control->stop = 1;
	return r;
}
