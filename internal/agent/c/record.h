/* What the files that record share. */

/* These follow linux.OutKind and linux.Block. */
enum { FIXED, RESULT, COUNTED, SIZED };
enum { NEVER, ALWAYS, RARELY, READ, WRITE, EPOLL, POLL };

struct out {
	u8 kind, arg, len, always;
	u32 size;
};

struct rule {
	u8 fast, block;
	u8 timeout; /* the argument that holds a relative timeout, or 255; but see tables.go for other kinds than FAST */
	u8 nargs;
	signed char sink, frees; /* arguments that hold descriptors, or -1 */
	u8 strings, nout;
	struct out out[3];
	u8 mux_arg, ncases;
	u16 first_case;
	u32 mux_mask;
};

enum { SYS_SCHED_YIELD = 24, SYS_CONNECT = 42, SYS_FUTEX = 202, SYS_CLOCK_GETTIME = 228, SYS_IO_URING_ENTER = 426, CLOCK_MONOTONIC = 1 };
enum { ENTER_EXT_ARG = 8 };
enum { FUTEX_WAIT, FUTEX_WAKE, FUTEX_PRIVATE = 128 };
enum { MAX_HEADERS = 2048, NEARLY_FULL = 16384 };

/* Makes a call that may wait while other threads run, and does not return. If it does
 * return, that says whether the call can be made as it is, since it will not wait after all. */
int block(const struct rule *rule, u64 nr, const u64 *args);
/* Returns how many bytes a call would wait to move, or 0 if any number will do. A bad pointer faults here. */
u64 bytes_to_move(const struct rule *rule, u64 nr, const u64 *args);
/* Returns whether a call may have a timeout that is not among its arguments. */
int may_have_hidden_timeout(const struct rule *rule, u64 nr, const u64 *args);
/* Returns whether writes to a descriptor must stop for the tracer. */
int is_watched(u32 fd);
/* Returns the bit of WATCHED for a file that could be mapped, or else 0. */
u16 mappable_bit(u32 fd);
int is_set(u16 bit);
void forget_descriptor(u32 fd);
/* Has the thread pass the turn on after this call, and returns whether it can. */
int yield(void);
/* Says where a futex call has to go before finish_futex. */
enum futex_route { TO_KERNEL, TO_RECORDER, TO_NOBODY } route_futex(const u64 *args);
/* Returns the word that a futex call may be about to change, for finish_futex. */
int second_futex_word(const u64 *args);
/* Does to the waiters in futex.c what a futex call has done to the kernel's, and returns its full result. */
__attribute__((used)) long finish_futex(const u64 *args, long result, int old);

/* Gives the kernel what the program has written to its rings, but for requests. Returns 0 if the recorder must. */
int sync_rings(void);
/* Gives it the requests that an io_uring_enter is to submit. */
enum entry { NEEDS_RECORDER, WILL_NOT_WAIT, MAY_WAIT } submit_requests(const u64 *args);
/* Gives the program what has completed, as further outputs of a call. */
void show_completions(struct record *record);
/* Is called before the mappings change. */
void forget_writable(void);
/* Returns whether a range holds memory that sync_rings reads. */
int holds_ring(u64 start, u64 len);

static inline struct record *begin(u16 nr, const u64 *args, u8 nargs)
{
	struct record *r = next_record();
	r->nr = nr;
	r->nargs = nargs;
	r->nparts = 0;
	r->size = sizeof *r + 8 * nargs;
	copy(r->args, args, 8 * nargs);
	return r;
}

static inline void add_part(struct record *r, u64 addr, u64 len, u32 kind)
{
	struct part *p = (struct part *)((u8 *)r + r->size);
	*p = (struct part){addr, len, kind};
	if (len & 7)
		((u64 *)(p + 1))[len / 8] = 0;
	copy(p + 1, (void *)addr, len);
	r->size += sizeof *p + padded(len);
	r->nparts++;
}

/* The tracer may read the buffer at any time, so the length moves last. */
static inline struct record *commit(struct record *r, long result)
{
	r->result = result;
	__asm__ volatile("" : : : "memory");
	control->used += r->size;
	/* The tracer's core has read these lines since we last wrote them. */
	for (u32 ahead = 512; ahead < 768; ahead += 64)
		__asm__ volatile("prefetchw %0" : : "m"(((u8 *)r)[ahead]));
	/* Emptying the buffer takes one stop after this call, and two if the next is declined. */
	if (control->used > BUFFER_SIZE - NEARLY_FULL)
		control->stop = 1;
	return r;
}

/* Returns the most that an output can hold. A bad pointer must fault here,
 * before the call, where the tracer can still decline it for us. */
static inline u64 bound(const struct out *o, const u64 *args)
{
	u64 p = args[o->arg], n = o->size;
	if (!p)
		return 0;
	if (o->kind == SIZED)
		n = args[o->len] ? *(u32 *)args[o->len] : 0;
	else if (o->kind != FIXED)
		n = args[o->len] > BUFFER_SIZE ? BUFFER_SIZE : n * args[o->len];
	if (o->kind != RESULT && n < BUFFER_SIZE)
		for (u64 at = p; at < p + n; at = (at | 4095) + 1)
			(void)*(volatile u8 *)at;
	return n;
}

/* Returns how much of an output, which holds at most n bytes, a call has written. */
static inline u64 written(const struct out *o, const u64 *args, u64 n, long result)
{
	if (o->kind == RESULT && result >= 0 && (u64)result * o->size < n)
		return result * o->size;
	if (o->kind == SIZED && args[o->len] && *(u32 *)args[o->len] < n)
		return *(u32 *)args[o->len];
	return n;
}

static inline void read_bases(u64 *bases) { __asm__ volatile("rdfsbase %0; rdgsbase %1" : "=r"(bases[0]), "=r"(bases[1])); }
