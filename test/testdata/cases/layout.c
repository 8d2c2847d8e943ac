#include "case.h"

#define MB (1L << 20)

static void *reserve(size_t n, int prot)
{
	void *p = mmap(0, n, prot, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	CHECK(p != MAP_FAILED);
	return p;
}

static void catch_overflows(void)
{
	CHECK(!sigaltstack(&(stack_t){malloc(1 << 16), 0, 1 << 16}, 0));
	on(SIGSEGV, leap, SA_ONSTACK);
}

static void limit_stack(pid_t pid, long bytes)
{
	struct rlimit limit;
	CHECK(!getrlimit(RLIMIT_STACK, &limit));
	limit.rlim_cur = bytes;
	CHECK(!prlimit(pid, RLIMIT_STACK, &limit, 0));
}

static long depth;
static int descend(long most)
{
	volatile char frame[1000];
	frame[0] = 1;
	return (depth += sizeof frame) < most ? descend(most) + frame[0] : 0;
}

static long deepest(void)
{
	depth = 0;
	CHECK(RAISED(descend(1L << BY_WIDTH(40, 30))) == SIGSEGV);
	SEE(depth);
	return depth;
}

CASE(stack_limit_falls_and_rises)
{
	catch_overflows();
	limit_stack(0, MB / 2);
	CHECK(deepest() < MB / 2);
	limit_stack(0, MB);
	CHECK(deepest() > MB / 2);
}

CASE(stack_limit_set_by_another_process)
{
	struct rlimit limit;
	CHECK(!getrlimit(RLIMIT_STACK, &limit));
	if (limit.rlim_cur > 16 * MB || limit.rlim_max < limit.rlim_cur + MB)
		SKIP("the stack limit cannot be raised a little");
	pid_t parent = getpid(), child = fork();
	if (!child)
		limit_stack(parent, limit.rlim_cur + MB), _exit(0);
	CHECK(!reap(child));
	descend(limit.rlim_cur + MB / 4);
}

CASE(stack_meets_a_mapping)
{
	char *low = (char *)((long)__builtin_frame_address(0) & -PAGE) - 2 * MB;
	catch_overflows();
	CHECK(mmap(low, PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == low && deepest() < 2 * MB);
	CHECK(!munmap(low, PAGE));
	depth = 0, descend(2 * MB + MB / 4);
}

static volatile char *map_growing(int prot)
{
	char *room = reserve(32 * MB, 0), *p = room + 16 * MB;
	CHECK(!munmap(room, 32 * MB) && mmap(p, PAGE, prot, MAP_PRIVATE | MAP_ANONYMOUS | MAP_GROWSDOWN | MAP_FIXED, -1, 0) == p);
	return p;
}

CASE(mapping_grows_until_its_limit)
{
	volatile char *p = map_growing(RW);
	long n = 0;
	on(SIGSEGV, leap, 0), limit_stack(0, 16 * PAGE);
	while (!RAISED(p[-n * PAGE] = n))
		n++;
	CHECK(n == 16 && p[-15 * PAGE] == 15);
	CHECK(!munmap((char *)p - 15 * PAGE, 2 * PAGE) && !p[-14 * PAGE]);
	CHECK(!mprotect((char *)p, PAGE, PROT_READ | PROT_GROWSDOWN) && !p[-15 * PAGE]);
	CHECK(RAISED(p[-PAGE] = 1) == SIGSEGV && RAISED(p[-15 * PAGE] = 1) == SIGSEGV);
}

CASE(neighbours_of_a_growing_mapping)
{
	volatile char *p = map_growing(RW), *below = p - 4 * MB, *moved = p + 12 * MB;
	on(SIGSEGV, leap, 0);
	CHECK(mmap((char *)below, PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == below);
	CHECK(mremap((char *)below, PAGE, 2 * PAGE, 0) == below && !below[PAGE] && RAISED(below[-1]) == SIGSEGV);
	CHECK(mremap((char *)p, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, moved) == moved && !moved[-1]);
}

CASE(advice_fails_midway)
{
	volatile char *p = map(4 * PAGE, MAP_PRIVATE, -1), *shared = map(2 * PAGE, MAP_SHARED, -1);
	CHECK(mmap((char *)shared + PAGE, PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == shared + PAGE);
	p[0] = p[PAGE] = p[2 * PAGE] = p[3 * PAGE] = shared[0] = shared[PAGE] = 1;
	CHECK(!mlock((char *)p + 2 * PAGE, PAGE) && madvise((char *)p + PAGE, 3 * PAGE, MADV_DONTNEED) == -1 && errno == EINVAL);
	CHECK(p[0] && !p[PAGE] && p[2 * PAGE] && p[3 * PAGE]);
	CHECK(madvise((char *)shared, 2 * PAGE, MADV_REMOVE) == -1 && !shared[0] && shared[PAGE]);
}

CASE(advice_about_forks_on_parts)
{
	volatile char *p = map(6 * PAGE, MAP_PRIVATE, -1);
	CHECK(mmap((char *)p + 5 * PAGE, PAGE, RW, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == p + 5 * PAGE);
	memset((char *)p, 1, 6 * PAGE), on(SIGSEGV, leap, 0);
	CHECK(madvise((char *)p + 2 * PAGE, 4 * PAGE, MADV_WIPEONFORK) == -1 && !madvise((char *)p + 3 * PAGE, PAGE, MADV_KEEPONFORK));
	CHECK(!madvise((char *)p, PAGE, MADV_DONTFORK));
	for (int generation = 0; generation < 2; generation++) {
		pid_t child = fork();
		if (child) {
			CHECK(!reap(child) && p[2 * PAGE]);
			return;
		}
		CHECK(RAISED(p[0]) == SIGSEGV && p[PAGE] && !p[2 * PAGE] && p[3 * PAGE] && !p[4 * PAGE] && p[5 * PAGE]);
		p[2 * PAGE] = 1;
	}
}

/* Counts in rax until the int at its argument is set. */
static const char spin[] = BY_WIDTH("\x31\xc0\x48\x05\1\1\0\0\x83\x3f\0\x74\xf5\xc3",
				    "\x8b\x54\x24\x04\x31\xc0\x90\x05\1\1\0\0\x83\x3a\0\x74\xf5\xc3");

static void spin_at(void *code)
{
	on(SIGALRM, count, 0), signals = 0;
	CHECK(!mprotect(code, PAGE, RW | PROT_EXEC));
	memcpy(code, spin, sizeof spin);
	ualarm(3000, 0);
	SEE(((long (*)(volatile int *))code)(&signals));
}

/* Nothing is free within a jump's reach, and the pages around the code keep their contents while they are inaccessible. */
CASE(code_within_a_reservation)
{
	char *code = (char *)reserve(6L << 30, 0) + (3L << 30), *around = code - 3 * MB;
	CHECK(!mprotect(around, 6 * MB, RW));
	for (long i = 0; i < 6 * MB; i += PAGE)
		around[i] = 1;
	CHECK(!mprotect(around, 6 * MB, 0));
	spin_at(code);
	CHECK(!mprotect(around, 6 * MB, RW));
	for (long i = 0; i < 6 * MB; i += PAGE)
		CHECK(around + i == code || around[i] == 1);
}

CASE(code_within_a_large_heap) { spin_at((char *)reserve(6L << 30, RW) + (3L << 30)); }

static void rewrite_between_calls(int rounds)
{
	/* Adds a constant to the long at its first argument, as often as the second says. */
	char add[] = BY_WIDTH("\x89\xf1\x90\x90\x48\x81\x07\1\0\0\0\xff\xc9\x75\xf5\xc3",
			      "\x8b\x54\x24\x04\x8b\x4c\x24\x08\x90\x81\x02\1\0\0\0\xff\xc9\x75\xf5\xc3");
	void (*code)(long *, int) = reserve(PAGE, RW | PROT_EXEC);
	long sum = 0;
	on(SIGALRM, count, 0), tick(5000);
	while (signals < 3) {
		add[BY_WIDTH(7, 11)]++;
		memcpy(code, add, sizeof add);
		code(&sum, rounds);
	}
	tick(0), SEE(sum);
}

CASE(long_loop_is_rewritten) { rewrite_between_calls(300000); }
CASE(short_loop_is_rewritten) { rewrite_between_calls(1000); }

static void *nap(void *unused) { return usleep(1000), unused; }

/* As a memory test after a crash does, with whatever the kernel lists as readable and writable. */
CASE(walk_own_mappings)
{
	static char text[1 << 16];
	for (int i = 0, zero = open("/dev/zero", O_RDONLY); i < 40; i++) /* enough to fill the agent's buffer */
		CHECK(read(zero, text, sizeof text) == sizeof text);
	join(start(nap, 0));
	int fd = open("/proc/self/maps", O_RDONLY);
	for (long n, have = 0; (n = read(fd, text + have, sizeof text - 1 - have)) > 0;)
		have += n;
	for (char *line = strtok(text, "\n"), mode[5]; line; line = strtok(0, "\n")) {
		volatile long *from, *to;
		CHECK(sscanf(line, "%p-%p %4s", &from, &to, mode) == 3);
		for (long old; !strncmp(mode, "rw", 2) && from < to; from += PAGE / sizeof *from)
			old = *from, *from = ~old, *from = old, SEE(old);
	}
}

CASE(small_limits_on_memory)
{
	pid_t child = fork();
	if (!child) {
		CHECK(!setrlimit(RLIMIT_AS, &(struct rlimit){24 * MB, 24 * MB}) && !setrlimit(RLIMIT_DATA, &(struct rlimit){20 * MB, 20 * MB}));
		limit_stack(0, MB);
		execl(self, self, "thread_and_allocation", NULL);
	}
	CHECK(!reap(child));
	struct rlimit lockable;
	CHECK(!getrlimit(RLIMIT_MEMLOCK, &lockable) && (lockable.rlim_cur < 8 * MB || !mlockall(MCL_CURRENT | MCL_ONFAULT)));
}

CASE(thread_and_allocation) { join(start(nap, 0)), reserve(12 * MB, RW); }
