/* Threads that compute for long enough to run in parallel, under record --parallel on, and meet in every way meanwhile. */
#include "../cases/case.h"
#include <immintrin.h>

enum { WORKERS = 3, TABLE = 64 * PAGE / 8, STEP = 4000 };

static volatile int started, meeting_begins, stopping;
static void (*meeting)(long id, uint64_t *own);
static __thread uint64_t state;

/* Takes some tens of microseconds, in the thread's own memory. */
static void churn(uint64_t *own)
{
	for (int i = 0; i < STEP; i++) {
		state = state * 6364136223846793005 + 1442695040888963407;
		own[state >> 40 & (TABLE - 1)] += state;
	}
}

static void *work(void *id)
{
	uint64_t *own = map(TABLE * 8, MAP_PRIVATE, -1), sum = 0;
	__atomic_fetch_add(&started, 1, __ATOMIC_RELAXED);
	for (state = (long)id; !meeting_begins;) /* it has to be preempted, which starts a phase */
		churn(own);
	while (!stopping) {
		for (int i = 0; i < 20; i++)
			churn(own);
		meeting((long)id, own);
	}
	for (int i = 0; i < TABLE; i++)
		sum += own[i];
	return (void *)sum;
}

/* The main thread calls meanwhile every few milliseconds. What each worker has summed depends on when it was stopped. */
static void run(int workers, void (*each)(long, uint64_t *), void (*meanwhile)(void))
{
	pthread_t threads[16];
	meeting = each;
	for (long i = 0; i < workers; i++)
		threads[i] = start(work, (void *)i);
	while (started < workers)
		usleep(1000);
	meeting_begins = 1;
	for (int i = 0; i < 12; i++) {
		usleep(3000);
		if (meanwhile)
			meanwhile();
	}
	stopping = 1;
	for (int i = 0; i < workers; i++)
		SEE(join(threads[i]));
}

static _Alignas(PAGE) volatile uint64_t racy[PAGE / 8];

static void race(long id, uint64_t *own) { own[0] += racy[0] = racy[0] * 3 + id; }

static int laps;

static __attribute__((noinline)) void count_lap(long id, uint64_t *own)
{
	__atomic_fetch_add(&laps, 1, __ATOMIC_RELAXED);
	race(id, own);
}

CASE(racy_counter)
{
	run(WORKERS, count_lap, 0);
	dprintf(1, "laps %d\n", laps);
	SEE(racy[0]);
}

CASE(more_threads_than_keys) { run(9, race, 0); }

static void count_apart(long id, uint64_t *own)
{
	for (int i = 0; i < 2000; i++)
		racy[id] += own[i] + racy[(id + 1) % WORKERS];
}

CASE(false_sharing) { run(WORKERS, count_apart, 0); }

static struct node { struct node *next; uint64_t value; } *top;

/* A lock-free stack, whose nodes are freed by whoever takes them. */
static void push_and_take(long id, uint64_t *own)
{
	struct node *n = malloc(sizeof *n + state % 300000);
	*n = (struct node){top, state};
	while (!__atomic_compare_exchange_n(&top, &n->next, n, 1, __ATOMIC_RELEASE, __ATOMIC_RELAXED))
		;
	if (state >> 62)
		return;
	for (n = __atomic_exchange_n(&top, 0, __ATOMIC_ACQUIRE); n;) {
		struct node *next = n->next;
		own[0] = own[0] * 3 + n->value;
		free(n);
		n = next;
	}
}

CASE(lock_free_stack) { run(WORKERS, push_and_take, 0); }

static uint64_t *volatile tables[WORKERS];

static void publish(long id, uint64_t *own) { tables[id] = own; }

static void copy_from_next(long id, uint64_t *own)
{
	void *from = tables[(id + 1) % WORKERS], *to = own + state % 64;
	size_t n = TABLE * 4 + state % 1000;
	publish(id, own);
	if (from)
		__asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(n) : : "memory");
}

CASE(strings_cross_pages) { run(WORKERS, copy_from_next, 0); }

__attribute__((target("avx2"))) static void gather_from_next(long id, uint64_t *own)
{
	const long long *from = (void *)tables[(id + 1) % WORKERS];
	publish(id, own);
	if (from)
		_mm256_storeu_si256((void *)own, _mm256_i64gather_epi64(from, _mm256_set_epi64x(state % TABLE, 9000, 20000, state >> 50), 8));
}

CASE(gathers_cross_pages)
{
	if (!__builtin_cpu_supports("avx2"))
		SKIP("no AVX2");
	run(WORKERS, gather_from_next, 0);
}

static void use_their_tables(void)
{
	static int lap, ends[2];
	uint64_t *table = tables[lap++ % WORKERS];
	CHECK(ends[0] || !pipe(ends));
	if (!table)
		return;
	CHECK(write(ends[1], table + 3000, 2 * PAGE) == 2 * PAGE && read(ends[0], table + 100, 2 * PAGE) == 2 * PAGE);
	CHECK(!clock_gettime(CLOCK_MONOTONIC, (void *)(table + 9000)));
	CHECK(!madvise(table + 32 * PAGE / 8, 2 * PAGE, MADV_DONTNEED));
	SEE(table[7]);
}

CASE(kernel_writes_to_their_pages) { run(WORKERS, publish, use_their_tables); }

static void on_signal(int sig, siginfo_t *info, void *context) { racy[sig] += state; }

static __thread sigjmp_buf recovery;
static void on_fault(int sig, siginfo_t *info, void *context) { siglongjmp(recovery, 1); }

static void trap(long id, uint64_t *own)
{
	static __thread int lap;
	if (lap++ % 4 || sigsetjmp(recovery, 1))
		return;
	churn(own);
	own[0] += __rdtsc() + now();
	churn(own);
	__asm__ volatile("int3");
	churn(own);
	*(volatile char *)(id ? "read-only" : 0) = 0;
	CHECK(0);
}

CASE(signals_and_faults)
{
	on(SIGPROF, on_signal, SA_RESTART), on(SIGTRAP, on_signal, 0), on(SIGSEGV, on_fault, 0);
	CHECK(!setitimer(ITIMER_PROF, &(struct itimerval){{0, 10000}, {0, 10000}}, 0));
	run(WORKERS, trap, 0);
	SEE(racy[SIGPROF] + racy[SIGTRAP]);
}

static void check_mask(long id, uint64_t *own)
{
	race(id, own);
	CHECK(blocked(SIGSEGV));
}

CASE(blocked_signals_stay_blocked)
{
	mask(SIG_BLOCK, SIGSEGV);
	run(WORKERS, check_mask, 0);
}

static void *nothing(void *arg) { return arg; }

static void come_and_go(void)
{
	static int lap;
	pid_t child;
	if (++lap % 6 == 0)
		join(start(nothing, 0));
	else if (lap % 6 == 3)
		CHECK((child = fork()) ? !reap(child) : (_exit(racy[0] = 0), 0));
}

CASE(threads_and_children_come_and_go) { run(WORKERS, race, come_and_go); }

static void send_from_a_child(void)
{
	static int lap;
	if (++lap == 1 && !fork()) {
		for (int i = 0; i < 3; i++)
			usleep(15000), kill(getppid(), SIGWINCH), kill(getppid(), SIGSTOP), usleep(2000), kill(getppid(), SIGCONT);
		_exit(0);
	}
}

/* It runs in a child, since the recorder stops with its first process. */
CASE(stopped_and_continued)
{
	pid_t child = fork();
	if (child)
		CHECK(!reap(child)), exit(0);
	run(WORKERS, race, send_from_a_child);
	CHECK(wait(0) > 0);
}

static unsigned char *code;

static void call_generated(long id, uint64_t *own)
{
	for (int i = 0; i < 10; i++)
		own[i] += ((int (*)(void))code)();
}

static void rewrite(void) { __atomic_fetch_add(&code[1], 1, __ATOMIC_RELAXED); }

CASE(generated_code_is_rewritten)
{
	code = mmap(0, PAGE, RW | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memcpy(code, "\xb8\0\0\0\0\xc3", 6); /* mov $0, %eax; ret */
	run(WORKERS, call_generated, rewrite);
}

static int count_mappings(char *start, size_t size)
{
	char line[512], *from;
	int n = 0;
	FILE *maps = fopen("/proc/self/maps", "r");
	while (fgets(line, sizeof line, maps))
		n += sscanf(line, "%p", &from) == 1 && from > start && from < start + size;
	fclose(maps);
	return n;
}

static char *area;

static void fill_a_part(long id, uint64_t *own) { memset(area + (id << 20), state, 8 * PAGE); }

static void look_and_remap(void)
{
	static int lap;
	if (++lap == 5)
		CHECK(!count_mappings(area, WORKERS << 20));
	if (lap == 11)
		CHECK(mremap(area, WORKERS << 20, (WORKERS + 1) << 20, 0) == area);
}

/* Keys split mappings, and mremap grows only a whole one. */
CASE(mappings_stay_whole)
{
	area = mmap((void *)(1ul << 40), WORKERS << 20, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
	run(WORKERS, fill_a_part, look_and_remap);
}

static __attribute__((noinline)) long descend(uint64_t *own, long depth)
{
	volatile char frame[200000];
	frame[0] = depth;
	for (int i = 0; i < 20; i++)
		churn(own);
	racy[1] = depth;
	return descend(own, depth + 1) + frame[0];
}

CASE(main_stack_overflows_at_its_limit)
{
	static char alternate[1 << 16];
	meeting = race, meeting_begins = 1;
	CHECK(!setrlimit(RLIMIT_STACK, &(struct rlimit){8 << 20, 8 << 20}) && !sigaltstack(&(stack_t){alternate, 0, sizeof alternate}, 0));
	on(SIGSEGV, on_fault, SA_ONSTACK);
	pthread_t other = start(work, 0);
	while (!started)
		usleep(1000);
	if (!sigsetjmp(recovery, 1))
		descend(map(TABLE * 8, MAP_PRIVATE, -1), 1);
	stopping = 1;
	SEE(join(other));
	CHECK(racy[1] == (8 << 20) / 200100);
}
