/* Makes calls for the program, and appends their records to the buffer. */
#include "agent.h"
#include "record.h"

struct mux_case {
	u32 value, rule;
};

struct leaf {
	u32 leaf, subleaf;
	u64 ab, cd;
};

/* Offsets are from TABLES. */
struct tables {
	u32 rules, cases, leaves, nleaves, longest_file_read;
	u8 reads_bases, real_tsc;
	u16 times_sockets;
	u16 index[512];
};

#define tables ((const struct tables *)TABLES)
#define table(type, field) ((const struct type *)((u64)TABLES + tables->field))
#define fds ((u32 *)FDS)
#define watched ((volatile u8 *)WATCHED)

enum { FAST = 1, DEFERRED, DEFERRED_ALONE, QUERY, REFUSED, TIMED };
enum { MAP_ANONYMOUS = 0x20, PROT_EXEC = 4, MAY_HAVE_SITES = 2, SYS_MMAP = 9, SYS_MREMAP = 25, SYS_MADVISE = 28 };
enum { SYS_READ, SYS_WRITE, SYS_PREAD = 17, SYS_PWRITE, SYS_RECVFROM = 45 };
enum { SYS_FSTAT = 5, SYS_POLL = 7, SYS_IOCTL = 16, SYS_FCNTL = 72, SYS_GETTIMEOFDAY = 96, SYS_FSTATAT = 262 };
enum { AT_FDCWD = -100, EFAULT = 14, PIPE_BUF = 4096, O_NONBLOCK = 04000, F_GETFL = 3, POLLIN = 1, POLLOUT = 4 };
enum { MAX_STRING = 512 };
/* Above its bit of WATCHED, a descriptor's entry has these flags, and then counts the reads in a row that found nothing. */
enum { FD_PROMPT = 1 << 16, FD_SLOW = 2 << 16, FD_BLOCKING = 4 << 16, FD_NONBLOCKING = 8 << 16, FD_EMPTY = 1 << 24 };
/* After a few such reads, the following are taken to find nothing too, but for one now and then. */
enum { FEW_EMPTY = 4, MANY_EMPTY = 32 };

/* /proc/pid/mem and /proc/pid/comm are known by their modes, their size and their block size. */
static u16 watch_bit(const u64 *stat)
{
	return ((u32)stat[3] & ~044) == 0100600 && !stat[6] && stat[7] == 1024 ? 1 : stat[1] % 65535 + 1;
}

/* Returns whether a descriptor can block, and the bit of WATCHED for its file. */
static u32 classify(u32 fd)
{
	if (fd < NUM_FDS && fds[fd])
		return fds[fd];
	u64 st[18];
	if (own_call(SYS_FSTAT, fd, (u64)st, 0))
		return FD_PROMPT;
	u32 type = st[3] >> 12 & 15, major = st[5] >> 8 & 0xfff;
	int prompt = type == 8 || type == 4 || (type == 2 && major == 1);
	u32 class = (prompt ? FD_PROMPT : FD_SLOW) | watch_bit(st);
	if (fd < NUM_FDS)
		fds[fd] = class;
	return class;
}

/* Returns the bit of WATCHED for the file that a call changes; bit 0 is never set. */
static u16 sink_bit(const struct rule *rule, const u64 *args)
{
	if (!(rule->strings >> rule->sink & 1))
		return classify(args[rule->sink]);
	u64 st[18];
	return own_call(SYS_FSTATAT, rule->sink ? args[0] : (u64)AT_FDCWD, args[rule->sink], (u64)st) ? 0 : watch_bit(st);
}

int is_set(u16 bit) { return watched[bit / 8] >> bit % 8 & 1; }

int is_watched(u32 fd) { return is_set(classify(fd)); }

u16 mappable_bit(u32 fd)
{
	u32 class = classify(fd);
	return class & FD_PROMPT ? class : 0;
}

void forget_descriptor(u32 fd)
{
	if (fd < NUM_FDS)
		fds[fd] = 0;
}

/* A wrong guess costs time only: the tracer interrupts a call that blocks. */
static int is_ready(u32 fd, int events, int whole)
{
	u32 class = classify(fd), empty = class / FD_EMPTY;
	if (!(class & (FD_PROMPT | FD_BLOCKING | FD_NONBLOCKING)))
		class |= own_call(SYS_FCNTL, fd, F_GETFL, 0) & O_NONBLOCK ? FD_NONBLOCKING : FD_BLOCKING;
	int ready = !(class & FD_BLOCKING), poll[2] = {fd, events};
	if (!ready && whole && (events != POLLIN || empty <= FEW_EMPTY))
		ready = own_call(SYS_POLL, (u64)poll, 1, 0) == 1;
	if (events == POLLIN)
		empty = ready ? 0 : empty < MANY_EMPTY ? empty + 1 : FEW_EMPTY;
	if (fd < NUM_FDS && fds[fd])
		fds[fd] = class % FD_EMPTY + empty * FD_EMPTY;
	return ready;
}

/* Polls a copy of the list, since a call that is declined must have written nothing. */
static int any_is_ready(u64 list, u32 count)
{
	u64 polls[64];
	if (count > sizeof polls / sizeof *polls)
		return 0;
	copy(polls, (void *)list, count * sizeof *polls);
	return own_call(SYS_POLL, (u64)polls, count, 0) > 0;
}

static int would_wait(const struct rule *rule, u64 nr, const u64 *args)
{
	switch (rule->block) {
	case ALWAYS:
		return 1;
	case READ:
		return bytes_to_move(rule, nr, args) || !is_ready(args[0], POLLIN, 1);
	case WRITE:
		return !is_ready(args[rule->sink], POLLOUT, bytes_to_move(rule, nr, args) <= PIPE_BUF);
	case POLL:
		return (int)args[rule->timeout] != 0 && !any_is_ready(args[0], args[1]);
	}
	return 0;
}

static const struct rule *find_rule(u64 nr, const u64 *args)
{
	if (nr >= 512)
		return 0;
	const struct rule *rule = table(rule, rules) + tables->index[nr];
	const struct mux_case *c = table(mux_case, cases) + rule->first_case;
	for (int i = 0; i < rule->ncases; i++)
		if (c[i].value == (args[rule->mux_arg] & rule->mux_mask)) {
			rule = table(rule, rules) + c[i].rule;
			break;
		}
	if (rule->fast == TIMED && !tables->times_sockets)
		return 0;
	return !rule->fast || (rule->fast == QUERY && args[rule->timeout]) ? 0 : rule;
}

static void add_output(struct record *r, const struct out *o, const u64 *args, u64 n, long result)
{
	if (!args[o->arg] || (result < 0 && !o->always))
		return;
	if (o->kind == SIZED && args[o->len])
		add_part(r, args[o->len], 4, PART_WRITE);
	n = written(o, args, n, result);
	if (n)
		add_part(r, args[o->arg], n, PART_WRITE);
}

/* Returns what stands for this version of a file if the trace has a copy of it, or else 0. */
static u64 stamp(u32 fd, int as_code)
{
	static const u8 fields[] = {0, 1, 6, 11, 12, 13, 14}; /* device, inode, size, mtime, ctime */
	u64 st[18], h = 0;
	if (own_call(SYS_FSTAT, fd, (u64)st, 0))
		return 0;
	for (u32 i = 0; i < sizeof fields; i++) {
		h ^= st[fields[i]];
		h = (h << 29 | h >> 35) * 0x9e3779b97f4a7c15;
	}
	h |= 1 | MAY_HAVE_SITES;
	u64 known = ((volatile u64 *)KNOWN)[h >> 55];
	return (known | MAY_HAVE_SITES) == h && !(as_code && known & MAY_HAVE_SITES) ? h : 0;
}

static int is_ours(u64 start, u64 len) { return (start < END && start + len > BASE) || holds_counter(start, len) || holds_ring(start, len); }

static int may_bring_rdtsc(u64 nr, const u64 *args)
{
	if (nr == SYS_MADVISE || nr == SYS_MREMAP)
		for (const struct range *r = control->code; r->end; r++)
			if (r->start < args[0] + args[1] && args[0] < r->end)
				return 1;
	return nr == SYS_MMAP && args[2] & PROT_EXEC;
}

/* Makes a call that changes the address space, for the tracer to record later; see deferred.go. */
static struct record *defer(const struct rule *rule, u64 nr, const u64 *args)
{
	if (control->clock[0] && may_bring_rdtsc(nr, args))
		return 0;
	for (int i = 0; i < rule->nout; i++)
		if (args[rule->out[i].arg] & rule->out[i].size)
			return 0;
	u64 extra[4] = {control->site};
	if (control->used + MAX_HEADERS > BUFFER_SIZE)
		return 0;
	if (rule->fast == DEFERRED_ALONE ? control->multithreaded : rule->nargs > 1 && args[0] && is_ours(args[0], args[1]))
		return 0;
	if (nr == SYS_MMAP && (args[3] & MAP_ANONYMOUS ? args[2] & PROT_EXEC : !(extra[3] = stamp(args[4], args[2] & PROT_EXEC))))
		return 0;
	read_bases(extra + 1);
	forget_writable();
	long result = call_unless_stopped(nr, args);
	if (result < 0) /* the tracer repeats it, and sees how far it got */
		return 0;
	struct record *r = begin(KIND_DEFERRED, &control->frame.rax, sizeof control->frame / 8);
	copy(r->args + r->nargs, extra, sizeof extra);
	r->size += sizeof extra;
	return commit(r, result);
}

/* Returns whether the vDSO has done the work of this call. */
static int read_clock(u64 nr, const u64 *args)
{
	return (nr == SYS_CLOCK_GETTIME || nr == SYS_GETTIMEOFDAY) && control->clock[0] &&
	       !control->clock[nr == SYS_GETTIMEOFDAY](args[0], args[1]);
}

static u64 monotonic_time(void)
{
	u64 now[2];
	if (!read_clock(SYS_CLOCK_GETTIME, (u64[]){CLOCK_MONOTONIC, (u64)now}))
		own_call(SYS_CLOCK_GETTIME, CLOCK_MONOTONIC, (u64)now, 0);
	return now[0] * 1000000000 + now[1];
}

int may_have_hidden_timeout(const struct rule *rule, u64 nr, const u64 *args)
{
	if (nr == SYS_IO_URING_ENTER)
		return args[3] & ENTER_EXT_ARG;
	return tables->times_sockets && (rule->block == READ || rule->block == WRITE || nr == SYS_CONNECT);
}

/* Lets the tracer see where the program stands without interrupting the call; see Waiting. */
static long call_that_can_block(const struct rule *rule, u64 nr, const u64 *args)
{
	int timed = rule->block == EPOLL ? (int)args[rule->timeout] > 0 : may_have_hidden_timeout(rule, nr, args);
	control->began = timed ? monotonic_time() : 0;
	if (tables->reads_bases)
		read_bases(control->bases);
	__asm__ volatile("" : : : "memory");
	control->waiting = 1;
	long result = call_unless_stopped(nr, args);
	control->waiting = 0;
	return result;
}

static void touch(u64 start, u64 len, int write)
{
	for (u64 at = start; at < start + len; at = (at | 4095) + 1)
		if (write)
			__asm__ volatile("lock orb $0, %0" : "+m"(*(u8 *)at));
		else
			(void)*(volatile u8 *)at;
}

/* The kernel would fail a call on a page that a key denies. So the agent takes only calls that cannot
 * wait and whose buffers it knows, and touches those first, which gets the thread the right to them. */
static int gains_rights(const struct rule *rule, u64 nr, const u64 *args)
{
	int reads = nr == SYS_READ || nr == SYS_PREAD, writes = nr == SYS_WRITE || nr == SYS_PWRITE;
	if (reads || writes ? args[2] > BUFFER_SIZE || !(classify(args[0]) & FD_PROMPT) : nr != SYS_CLOCK_GETTIME && nr != SYS_GETTIMEOFDAY)
		return 0;
	if (writes)
		touch(args[1], args[2], 0);
	for (int i = 0; i < rule->nout; i++)
		touch(args[rule->out[i].arg], bound(&rule->out[i], args), 1);
	return 1;
}

/* Returns whether a call could find a ring or an eventfd ready. */
static int may_tell_of_completion(const struct rule *rule, u64 nr, const u64 *args)
{
	if (rule->block == READ)
		return nr != SYS_RECVFROM && !(classify(args[0]) & FD_PROMPT);
	return rule->block == EPOLL || rule->block == POLL || (rule->block == ALWAYS && nr != SYS_FUTEX);
}

struct record *record_syscall(u64 nr, const u64 *args)
{
	const struct rule *rule = find_rule(nr, args);
	if (!rule || (control->keyed && !gains_rights(rule, nr, args)))
		return 0;
	if (rule->fast == DEFERRED || rule->fast == DEFERRED_ALONE)
		return defer(rule, nr, args);
	if (rule->sink >= 0 && is_set(sink_bit(rule, args)))
		return 0;
	if (control->blind && may_tell_of_completion(rule, nr, args))
		return 0;
	enum entry entry = MAY_WAIT;
	if ((control->rings && !sync_rings()) || (nr == SYS_IO_URING_ENTER && (entry = submit_requests(args)) == NEEDS_RECORDER))
		return 0;
	u64 live[6], most[3], room = MAX_HEADERS;
	copy(live, args, sizeof live);
	int only_peek = 0;
	enum futex_route route = TO_KERNEL;
	if (control->multithreaded) {
		if (nr == SYS_FUTEX && (route = route_futex(args)) == TO_RECORDER)
			return 0;
		if ((entry == MAY_WAIT && would_wait(rule, nr, args) && !block(rule, nr, args)) || (nr == SYS_SCHED_YIELD && !yield()))
			return 0;
		if (rule->block == EPOLL && (int)args[rule->timeout]) {
			live[rule->timeout] = 0;
			only_peek = 1;
		}
	}
	for (int i = 0; i < rule->nout; i++)
		room += most[i] = bound(&rule->out[i], args);
	if (control->used + room > BUFFER_SIZE)
		return 0;
	if (rule->block == READ && rule->nout && most[0] > tables->longest_file_read && classify(args[0]) & FD_PROMPT)
		return 0;

	struct record *r = begin(nr, args, rule->nargs);
	for (int i = 0; rule->strings >> i; i++)
		if (rule->strings >> i & 1) {
			const volatile char *s = (const char *)args[i];
			u64 n = 0;
			while (s && n < MAX_STRING && s[n])
				n++;
			if (control->exposed && n >= 4 && !__builtin_memcmp((const char *)s + n - 4, "maps", 4))
				return 0;
			add_part(r, args[i], n, PART_STRING);
		}
	if (rule->frees >= 0)
		forget_descriptor(args[rule->frees]);
	if ((nr == SYS_FCNTL || nr == SYS_IOCTL) && (u32)args[0] < NUM_FDS) /* it may set or clear O_NONBLOCK */
		fds[(u32)args[0]] &= ~(FD_BLOCKING | FD_NONBLOCKING);
	long result = 0;
	int old = nr == SYS_FUTEX ? second_futex_word(args) : 0;
	if (rule->fast == REFUSED)
		result = -rule->timeout;
	else if (rule->block != NEVER)
		result = call_that_can_block(rule, nr, live);
	else if (route != TO_NOBODY && !read_clock(nr, args))
		result = call_unless_stopped(nr, live);
	if (only_peek && !result)
		block(rule, nr, args);
	if (nr == SYS_FUTEX && control->multithreaded)
		result = finish_futex(args, result, old);
	/* After EFAULT the tracer repeats the call, and sees how far the kernel wrote. */
	if (result == ABANDONED || (result == -EFAULT && rule->nout) || (only_peek && !result))
		return 0;
	for (int i = 0; i < rule->nout; i++)
		add_output(r, &rule->out[i], args, most[i], result);
	if (control->rings)
		show_completions(r);
	return commit(r, result);
}

/* A process that may leave the recording must not see its counter jump, so the trap is lifted for one read. */
static u64 read_tsc(void)
{
	enum { SYS_PRCTL = 157, PR_GET_TSC = 25, PR_SET_TSC, PR_TSC_ENABLE = 1 };
	u32 mode = 0;
	own_call(SYS_PRCTL, PR_GET_TSC, (u64)&mode, 0);
	if (mode == PR_TSC_ENABLE)
		return __builtin_ia32_rdtsc();
	own_call(SYS_PRCTL, PR_SET_TSC, PR_TSC_ENABLE, 0);
	u64 count = __builtin_ia32_rdtsc();
	own_call(SYS_PRCTL, PR_SET_TSC, mode, 0);
	return count;
}

struct record *record_instruction(u16 kind, u64 *args)
{
	if (control->used + MAX_HEADERS > BUFFER_SIZE)
		return 0;
	if (kind != KIND_CPUID)
		return commit(begin(kind, args, 0), tables->real_tsc ? read_tsc() : monotonic_time());
	const struct leaf *l = table(leaf, leaves);
	for (u32 i = 0; i < tables->nleaves; i++)
		if (l[i].leaf == args[0] && (l[i].subleaf == args[1] || l[i].subleaf == ~0u)) {
			args[2] = l[i].cd;
			return commit(begin(kind, args, 3), l[i].ab);
		}
	return 0;
}
