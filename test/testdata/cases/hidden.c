#include "case.h"
#include <cpuid.h>
#include <sys/auxv.h>
#include <sys/random.h>
#include <x86intrin.h>

CASE(vdso)
{
	struct timeval tv;
	struct timespec ts;
	uint64_t random;
	CHECK(!gettimeofday(&tv, 0) && !clock_getres(CLOCK_REALTIME, &ts) && getrandom(&random, 8, 0) == 8 && time(0) > 0);
	SEE(tv), SEE(ts), SEE(random), SEE(time(0)), SEE(sched_getcpu()), SEE(clock());
}

CASE(addresses_and_auxiliary_vector)
{
	see((void *)getauxval(AT_RANDOM), 16), SEE(&hash), SEE(malloc(1)), SEE(__builtin_frame_address(0)), SEE(&printf);
}

/* Generated code has no patch, so its rdtsc always traps. */
static uint64_t generated_rdtsc(void)
{
	char *code = mmap(0, PAGE, RW | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	return ((uint64_t(*)(void))memcpy(code, "\x0f\x31\xc3", 3))();
}

CASE(rdtsc_with_sigsegv_blocked)
{
	unsigned core;
	on(SIGSEGV, count, 0), mask(SIG_BLOCK, SIGSEGV);
	uint64_t first = __rdtsc();
	SEE(generated_rdtsc());
	CHECK(__rdtscp(&core) > first && blocked(SIGSEGV) && signal(SIGSEGV, SIG_IGN) == (void *)count);
	SEE(first), SEE(core), SEE(generated_rdtsc());
	CHECK(signal(SIGSEGV, SIG_DFL) == SIG_IGN);
}

CASE(cpuid)
{
	unsigned r[4];
	for (int leaf = 0; leaf < 14; leaf++) {
		__cpuid_count(leaf, 0, r[0], r[1], r[2], r[3]);
		see(r, sizeof r);
	}
}

/* A program may use rdrand although cpuid denies it. */
CASE(rdrand)
{
	if (system("grep -qw rdrand /proc/cpuinfo"))
		SKIP("no rdrand");
	unsigned long r;
	__asm__ volatile("1: rdrand %0; jnc 1b" : "=r"(r) : : "cc");
	SEE(r);
}

CASE(rseq)
{
	static volatile uint32_t area[8] __attribute__((aligned(32)));
	SEE(syscall(SYS_rseq, area, 32, 0, 0x53053053));
	for (int i = 0; i < 5; i++)
		usleep(100), SEE(area[1]), SEE(sched_getcpu());
}
