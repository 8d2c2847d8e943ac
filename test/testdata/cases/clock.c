/* A thread that reads the clock this often is lent the time-stamp counter, for the vDSO.
 * No rdtsc of the program's own may get at it, or replay would see another value. */
#include "case.h"
#include <x86intrin.h>

static uint64_t clock_by_call(void)
{
	struct timespec ts;
	CHECK(!syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &ts));
	return ts.tv_sec * 1000000000ull + ts.tv_nsec;
}

/* Fills the agent's buffer, and reads on with the counter. It gives up early if each read is a stop. */
static void read_clock_often(void)
{
	uint64_t last = now();
	for (int i = 0, slow = 0; i < 20000 && slow < 500; i++) {
		uint64_t t = now();
		CHECK(t >= last);
		slow += t - last > 5000, SEE(last = t);
	}
}

/* This rdtsc has no room for a detour. */
__attribute__((naked)) static uint32_t bare_rdtsc(void) { __asm__("rdtsc; ret"); }

/* This one becomes code only when it is copied. */
__asm__(".section .rodata; generated: rdtsc; ret; .text");
extern const char generated[3];

static void *use_counter(void *unused)
{
	unsigned core;
	SEE(bare_rdtsc()), SEE(__rdtsc()), SEE(__rdtscp(&core));
	return 0;
}

static void run_generated_code(void)
{
	char *code = memcpy(map(PAGE, MAP_PRIVATE, -1), generated, sizeof generated);
	CHECK(!mprotect(code, PAGE, PROT_READ | PROT_EXEC));
	SEE(((uint32_t(*)(void))code)());
	read_clock_often();
	SEE(((uint32_t(*)(void))code)());
}

CASE(every_kind_of_clock)
{
	struct timespec ts;
	struct timeval tv;
	read_clock_often();
	uint64_t before = clock_by_call(), between = now();
	CHECK(before <= between && between <= clock_by_call());
	for (clockid_t id = 0; id < 8; id++)
		CHECK(!clock_gettime(id, &ts)), SEE(ts);
	CHECK(!clock_gettime(CLOCK_REALTIME, &ts) && !gettimeofday(&tv, 0) && tv.tv_sec - ts.tv_sec < 100ul), SEE(tv);
	CHECK(clock_gettime(100, &ts) && errno == EINVAL);
	CHECK(syscall(SYS_clock_gettime, CLOCK_MONOTONIC, 0) && errno == EFAULT);
	CHECK(syscall(SYS_clock_gettime, CLOCK_MONOTONIC, generated) && errno == EFAULT);
}

CASE(own_rdtsc)
{
	read_clock_often();
	use_counter(0);
}

CASE(code_generated_later)
{
	read_clock_often();
	run_generated_code();
}

CASE(code_generated_in_a_child)
{
	read_clock_often();
	pid_t child = fork();
	if (!child)
		run_generated_code(), pass();
	CHECK(!reap(child));
}

CASE(code_patched_earlier)
{
	char *code = (char *)use_counter, *page = (char *)((uintptr_t)code & -PAGE);
	CHECK(!mprotect(page, 2 * PAGE, RW | PROT_EXEC));
	memcpy(code, generated, sizeof generated);
	CHECK(!mprotect(page, 2 * PAGE, PROT_READ | PROT_EXEC));
	read_clock_often();
	SEE(((uint32_t(*volatile)(void))code)());
}

CASE(thread_and_exec)
{
	read_clock_often();
	join(start(use_counter, 0));
	read_clock_often();
	execl(self, self, NULL);
	CHECK(0);
}

CASE(signals_in_the_vdso)
{
	on(SIGALRM, count, 0);
	read_clock_often();
	for (int round = 1; round <= 3; round++) {
		CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 2000}}, 0));
		while (signals < round)
			SEE(now());
		read_clock_often();
	}
}

/* The trap is lifted in the first loop, and returns at the mprotect. Recorded, the counter is the monotonic clock throughout. */
CASE(counter_keeps_its_rate)
{
	uint64_t last = 0, sum = 0, start = now(), first = __rdtsc();
	int recorded = start <= first && first <= now();
	for (int round = 0; round < 2; round++) {
		for (int i = 0, slow = 0; i < 100000 && slow < 500; i++) {
			unsigned core;
			uint64_t before = i % 1000 ? 0 : now(), t = i % 2 ? __rdtsc() : __rdtscp(&core);
			CHECK(!recorded || (t >= last && t + 1000 >= before && (!before || t <= now() + 1000)));
			slow += t - last > 5000, sum += last = t;
		}
		SEE(sum), SEE(bare_rdtsc());
		CHECK(!mprotect((void *)((uintptr_t)use_counter & -PAGE), PAGE, PROT_READ | PROT_EXEC));
	}
}

static int orders[2], reports[2];

/* Between two orders, this thread is blocked, and with the counter if it has had it. */
static void *obey(void *unused)
{
	for (uint32_t (*f)(void); read(orders[0], &f, sizeof f) == sizeof f;) {
		uint32_t result = f();
		CHECK(write(reports[1], &result, sizeof result) == sizeof result);
	}
	return 0;
}

static void order(uint32_t (*f)(void))
{
	uint32_t result;
	CHECK(write(orders[1], &f, sizeof f) == sizeof f && read(reports[0], &result, sizeof result) == sizeof result);
	SEE(result);
}

static uint32_t read_often(void) { return read_clock_often(), bare_rdtsc(); }

CASE(code_generated_while_another_thread_waits)
{
	CHECK(!pipe(orders) && !pipe(reports));
	pthread_t thread = start(obey, 0);
	for (int i = 0; i < 3; i++)
		read_clock_often(), order(read_often);
	char *code = memcpy(map(PAGE, MAP_PRIVATE, -1), generated, sizeof generated);
	CHECK(!mprotect(code, PAGE, PROT_READ | PROT_EXEC));
	order((void *)code);
	SEE(((uint32_t(*)(void))code)());
	close(orders[1]), join(thread);
}

/* Dropping a page of code drops the patch of its rdtsc. */
CASE(code_dropped_and_read_again)
{
	read_clock_often();
	CHECK(!madvise((void *)((uintptr_t)bare_rdtsc & -PAGE), PAGE, MADV_DONTNEED));
	SEE(bare_rdtsc());
}
