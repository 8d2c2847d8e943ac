/* Carries the common requests of io_uring between the program's stand-in for a ring and the kernel's
 * own. Package record/async/uring does the same for all requests, and can take over after any of them. */
#include "agent.h"
#include "record.h"
#include "ring.h"

enum { SYS_FSTAT = 5, SYS_MADVISE = 28, SYS_GETTID = 186, MADV_POPULATE_WRITE = 23 };
enum { FIXED_FILE = 1, DRAIN = 2, LINKS = 4 | 8, BUFFER_SELECT = 32, SKIP_SUCCESS = 64 };
enum { GETEVENTS = 1, REGISTERED_RING = 16, KNOWN_ENTER_FLAGS = 63 };
enum { HAS_BUFFER = 1, MORE = 2, OPCODE_READ = 22, O_ACCMODE = 3 };
/* A record keeps this much room for the completions themselves, and for the ring's words. */
enum { MOST_COMPLETIONS = 512, RESERVED_BYTES = 32 * MOST_COMPLETIONS + 512, MOST_PARTS = 255 - 2 - NUM_WORDS };

static volatile u32 *real(const struct ring *r, u32 offset) { return (u32 *)(r->real + offset); }
static volatile u32 *seen(const struct ring *r, int view, u32 offset) { return (u32 *)(r->views[view].start + offset); }

/* Returns what the kernel is given for a buffer, or 0 if the recorder has yet to map that. */
static u64 mirror(const struct ring *r, u64 addr, u64 len)
{
	for (const struct window *w = r->windows; w < r->windows + r->nwindows && addr >= 4096; w++)
		if (addr >= w->start && addr < w->end && len <= w->end - addr)
			return addr + w->shift;
	return 0;
}

static int provide(struct provided *p, u64 user, u64 live, u32 len)
{
	if (!live || (p->lent && p->user != user))
		return 0;
	*p = (struct provided){user, live, len, 1};
	return 1;
}

static int sync_group(struct ring *r, u32 index)
{
	struct group *g = &r->groups[index];
	const volatile struct ring_buffer *from = (void *)g->user;
	volatile struct ring_buffer *to = (void *)g->live;
	for (u16 tail = from->tail; g->tail != tail; to->tail = ++g->tail) {
		u32 i = g->tail & (g->entries - 1), len = from[i].len;
		u64 user = from[i].addr, live = mirror(r, user, len);
		if (!provide(&r->provided[index][from[i].id], user, live, len))
			return 0;
		to[i].addr = live;
		to[i].len = len;
		to[i].id = from[i].id;
	}
	return 1;
}

int sync_rings(void)
{
	for (struct ring *r = control->rings; r; r = r->next) {
		if (!r->mapped)
			continue;
		u32 head = *seen(r, CQ_VIEW, r->cq_head);
		if (*real(r, r->cq_head) != head)
			*real(r, r->cq_head) = head;
		if (*real(r, r->cq_flags) != *seen(r, CQ_VIEW, r->cq_flags) || r->filled >= MOST_FILLED)
			return 0;
		for (u32 i = 0; i < r->ngroups; i++)
			if (r->groups[i].user && !sync_group(r, i))
				return 0;
	}
	return 1;
}

int holds_ring(u64 start, u64 len)
{
	for (const struct ring *r = control->rings; r; r = r->next) {
		for (const struct range *v = r->views; v < r->views + NUM_VIEWS; v++)
			if (start < v->end && v->start < start + len)
				return 1;
		for (const struct group *g = r->groups; g < r->groups + r->ngroups; g++)
			if (g->user && start < g->user + g->entries * sizeof(struct ring_buffer) && g->user < start + len)
				return 1;
	}
	return 0;
}

static struct ring *find_ring(u32 fd, int registered)
{
	u64 st[18], tid = registered ? own_call(SYS_GETTID, 0, 0, 0) : 0;
	if (!registered && own_call(SYS_FSTAT, fd, (u64)st, 0))
		return 0;
	struct ring *r = control->rings;
	while (r && !(registered ? r->tid == tid && r->index == fd : r->dev == st[0] && r->ino == st[1]))
		r = r->next;
	return r;
}

/* Returns the index of a group, or ngroups. */
static u32 find_group(const struct ring *r, u16 id)
{
	u32 i = 0;
	while (i < r->ngroups && r->groups[i].id != id)
		i++;
	return i;
}

static int provide_all(struct ring *r, struct request *q)
{
	u32 group = find_group(r, q->buffer);
	u64 live = mirror(r, q->addr, (u64)q->fd * q->len);
	if (group == r->ngroups || r->groups[group].user || !live || q->offset >= NUM_PROVIDED || q->offset + q->fd > NUM_PROVIDED)
		return 0;
	for (u64 i = 0; i < q->fd; i++)
		if (!provide(&r->provided[group][q->offset + i], q->addr + i * q->len, live + i * q->len, q->len))
			return 0;
	q->addr = live;
	return 1;
}

/* Returns the slot whose token this is, or 0. */
static struct slot *slot_of(struct ring *r, u64 user_data)
{
	struct slot *s = &r->slots[user_data % NUM_SLOTS];
	return s < r->slots + r->nslots && s->kind != SLOT_UNUSED && s->token == user_data ? s : 0;
}

static int give_slot(struct ring *r, struct request *q, struct slot *s)
{
	if (q->flags & SKIP_SUCCESS || (!r->free && r->nslots == NUM_SLOTS))
		return 0;
	u32 index = r->free ? r->free - 1 : r->nslots++;
	if (r->free)
		r->free = r->slots[index].len;
	s->user_data = q->user_data;
	q->user_data = s->token = (r->serial += NUM_SLOTS) + index;
	r->slots[index] = *s;
	return 1;
}

static void free_slot(struct ring *r, struct slot *s)
{
	*s = (struct slot){.len = r->free};
	r->free = s - r->slots + 1;
}

/* Gives a write to a file a slot, by which the recorder finds it if that file is mapped before it completes. */
static int track_write(struct ring *r, struct request *q)
{
	int registered = q->flags & FIXED_FILE;
	u32 file = registered ? q->fd : mappable_bit(q->fd);
	if (registered ? !r->holds_files : !file)
		return 1;
	if (!give_slot(r, q, &(struct slot){.user = q->offset, .len = file, .kind = SLOT_WRITE + registered}))
		return 0;
	/* Another process may have mapped it since we looked. */
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	if (!r->careful && (registered || !is_set(file)))
		return 1;
	free_slot(r, slot_of(r, q->user_data));
	return 0;
}

/* Gives a request that receives data a slot, and the mirror of its buffer. */
static int track(struct ring *r, struct request *q)
{
	struct slot s = {0};
	if (q->flags & BUFFER_SELECT) {
		s.kind = SLOT_GROUP;
		if ((s.group = find_group(r, q->buffer)) == r->ngroups)
			return 0;
	} else {
		s = (struct slot){0, 0, q->addr, mirror(r, q->addr, q->len), q->len, SLOT_BUFFER, 0};
		if (!(q->addr = s.live))
			return 0;
	}
	q->attrs = 0;
	return give_slot(r, q, &s);
}

static int is_registered(const struct ring *r, const struct request *q)
{
	const struct range *b = &r->registered[q->buffer % NUM_REGISTERED];
	return q->buffer < NUM_REGISTERED && q->addr >= b->start && q->addr < b->end && q->len <= b->end - q->addr;
}

/* Returns whether q is ready for the kernel. after_read says that it is linked behind a request that receives data. */
static int translate(struct ring *r, struct request *q, int after_read)
{
	const struct ring_rule *rule = &r->operations[q->opcode % NUM_OPERATIONS];
	if (q->opcode >= NUM_OPERATIONS || q->ioprio & rule->ioprio || q->op_flags & rule->op_flags)
		return 0;
	r->drains |= !!(q->flags & DRAIN);
	switch (rule->kind) {
	case OP_SENDS:
	case OP_WRITES:
		return !after_read && !r->drains && !(q->flags & BUFFER_SELECT) && (q->flags & FIXED_FILE || !is_watched(q->fd)) &&
		       (rule->kind == OP_SENDS || track_write(r, q));
	case OP_OPENS:
		return !q->file_index || !(q->op_flags & O_ACCMODE);
	case OP_RECEIVES_FIXED:
		if (q->flags & BUFFER_SELECT || !is_registered(r, q))
			return 0;
		q->opcode = OPCODE_READ;
		q->buffer = 0;
		return track(r, q);
	case OP_RECEIVES:
		return track(r, q);
	case OP_ACCEPTS:
		return !q->addr;
	case OP_PROVIDES:
		return provide_all(r, q);
	case OP_CLOSES:
		forget_descriptor(q->fd); /* and again when it is closed, since it may be learnt anew before then */
		return q->flags & SKIP_SUCCESS || give_slot(r, q, &(struct slot){.len = q->fd, .kind = SLOT_CLOSE});
	case OP_TIMES:
		r->counts |= q->offset != 0;
		return 1;
	}
	return rule->kind == OP_PLAIN;
}

enum entry submit_requests(const u64 *args)
{
	u32 count = args[1], wanted = args[2], flags = args[3];
	struct ring *r = control->rings ? find_ring(args[0], flags & REGISTERED_RING) : 0;
	if (!r || !r->mapped || r->careful || flags & ~KNOWN_ENTER_FLAGS)
		return NEEDS_RECORDER;
	/* A temporary signal mask lasts until delivery, which only the recorder can follow. */
	if (flags & GETEVENTS && args[4] && (!(flags & ENTER_EXT_ARG) || *(volatile u64 *)args[4]))
		return NEEDS_RECORDER;
	u32 at = *real(r, r->words[SQ_HEAD].offset), queued = *seen(r, SQ_VIEW, r->sq_tail) - at;
	if (count && (at != *real(r, r->sq_tail) || queued > r->sq_entries))
		return NEEDS_RECORDER;
	for (u32 end = at + (count < queued ? count : queued), after_read = 0; at != end; *real(r, r->sq_tail) = ++at) {
		u32 place = at & (r->sq_entries - 1), index = r->sq_array ? seen(r, SQ_VIEW, r->sq_array)[place] : place;
		struct request *q = (struct request *)(r->real_requests + (u64)place * r->request_size);
		if (index >= r->sq_entries)
			return NEEDS_RECORDER;
		copy(q, (void *)(r->views[REQUESTS_VIEW].start + (u64)index * r->request_size), r->request_size);
		if (!translate(r, q, after_read))
			return NEEDS_RECORDER;
		const struct slot *s = slot_of(r, q->user_data);
		after_read = q->flags & LINKS && (after_read || (s && s->kind < SLOT_WRITE));
		if (r->sq_array)
			real(r, r->sq_array)[place] = place;
		__asm__ volatile("" : : : "memory");
	}
	return flags & GETEVENTS && *real(r, r->words[CQ_TAIL].offset) - *real(r, r->cq_head) < wanted ? MAY_WAIT : WILL_NOT_WAIT;
}

static int has_room(const struct record *record, u64 len)
{
	return record->nparts < MOST_PARTS && control->used + record->size + len + RESERVED_BYTES <= BUFFER_SIZE;
}

void forget_writable(void)
{
	for (struct ring *r = control->rings; r; r = r->next)
		r->knows_writable = 0;
}

/* The call has been made, so a fault would come too late to decline it. The kernel is asked first, once for each page. */
static int is_writable(struct ring *r, u64 start, u64 len)
{
	u64 first = start / 4096, end = (start + len + 4095) / 4096, page = first;
	for (u32 i = 0; i < NUM_WRITABLE && !r->knows_writable; i++)
		((volatile u64 *)r->writable)[i] = -1;
	r->knows_writable = 1;
	while (page < end && r->writable[page % NUM_WRITABLE] == page)
		page++;
	if (page < end && own_call(SYS_MADVISE, first * 4096, (end - first) * 4096, MADV_POPULATE_WRITE))
		return 0;
	for (; page < end; page++)
		r->writable[page % NUM_WRITABLE] = page;
	return 1;
}

static int deliver(struct ring *r, struct record *record, u64 user, u64 live, u64 len)
{
	if (!has_room(record, len) || !is_writable(r, user, len))
		return 0;
	copy((void *)user, (void *)live, len);
	add_part(record, user, len, PART_COMPLETED);
	return 1;
}

/* Gives the program one completion and its data, or else changes nothing and returns 0. */
static int show_completion(struct ring *r, struct record *record, u32 at)
{
	u64 offset = r->completions + (u64)(at & (r->cq_entries - 1)) * r->completion_size;
	const struct completion *c = (struct completion *)(r->real + offset);
	u64 user_data = c->user_data;
	struct slot *s = slot_of(r, user_data);
	if (s) {
		struct provided own = {s->user, s->live, s->len, 0}, *b = &own;
		if (s->kind >= SLOT_RECORDER || (s->kind == SLOT_WRITE && is_set(s->len)))
			return 0;
		if (s->kind == SLOT_CLOSE)
			forget_descriptor(s->len);
		if (s->kind == SLOT_GROUP && c->flags & HAS_BUFFER)
			b = &r->provided[s->group][c->flags >> 16];
		u32 received = c->result > 0 && s->kind < SLOT_CLOSE ? c->result : 0;
		if (received && !deliver(r, record, b->user, b->live, received < b->len ? received : b->len))
			return 0;
		b->lent = 0;
		r->filled += received;
		user_data = s->user_data;
		if (!(c->flags & MORE))
			free_slot(r, s);
	}
	struct completion *shown = (struct completion *)(r->views[CQ_VIEW].start + offset);
	copy(shown, c, r->completion_size);
	shown->user_data = user_data;
	return 1;
}

/* Shows the completions before tail, or as many as it can, and returns where it has stopped. */
static u32 show_up_to(struct ring *r, struct record *record, u32 tail)
{
	u32 from = r->words[CQ_TAIL].shown, end = from;
	while (end != tail && end - from < MOST_COMPLETIONS && show_completion(r, record, end))
		end++;
	for (u32 count; from != end; from += count) {
		u32 place = from & (r->cq_entries - 1);
		count = end - from < r->cq_entries - place ? end - from : r->cq_entries - place;
		add_part(record, r->views[CQ_VIEW].start + r->completions + (u64)place * r->completion_size, count * r->completion_size, PART_COMPLETED);
	}
	return end;
}

void show_completions(struct record *record)
{
	for (struct ring *r = control->rings; r; r = r->next) {
		u32 now[NUM_WORDS], changed = 0;
		for (int i = 0; i < NUM_WORDS && r->mapped; i++)
			changed |= (now[i] = *real(r, r->words[i].offset)) ^ r->words[i].shown;
		if (!changed)
			continue;
		__asm__ volatile("" : : : "memory");
		if (r->careful || !has_room(record, 0)) {
			control->stop = 1;
			continue;
		}
		u32 reached = show_up_to(r, record, now[CQ_TAIL]);
		if (reached != now[CQ_TAIL]) /* the recorder shows the rest before the program goes on */
			control->stop = 1;
		now[CQ_TAIL] = reached;
		for (int i = 0; i < NUM_WORDS; i++)
			if (now[i] != r->words[i].shown) {
				volatile u32 *word = seen(r, i < CQ_OVERFLOW ? SQ_VIEW : CQ_VIEW, r->words[i].offset);
				*word = r->words[i].shown = now[i];
				add_part(record, (u64)word, sizeof *word, PART_COMPLETED);
			}
	}
}
