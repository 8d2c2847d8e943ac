/* Passes a token round a ring of argv[1] threads, argv[2] times. Each thread holds
 * values of its own in every kind of register, and in TLS, while it waits. */
#define _GNU_SOURCE
#include <linux/futex.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A test sets one of these in a replay, to make the middle round go wrong. */
enum { WRONG_REGISTER, WRONG_CALL, WRONG_ARGUMENT, CRASH, SPIN, KINDS };
volatile char faults[KINDS], none[KINDS];

enum { MOST = 5000 };
static int threads, rounds, tokens[MOST], pipes[2][2];
static unsigned long sum;
static __thread unsigned long own;
static long (*generated)(long, long, long, long);

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d failed\n", __LINE__), exit(1)))

__attribute__((noipa)) void passed(long round, long id) { sum = sum * 31 + round + id; }

static void wait_holding(int *token, unsigned long value, unsigned long extra)
{
	unsigned long lanes[4] = {value, value + 1, value + 2, value + 3}, after[4], x87, plain;
	unsigned rounding = 0x1f80 | (value & 3) << 13, rounding_after, usual = 0x1f80;
	register long timeout __asm__("r10") = 0, r12 __asm__("r12") = value, r13 __asm__("r13") = extra;
	__asm__ volatile("vmovdqu %[lanes], %%ymm9; fildq %[lanes]; ldmxcsr %[rounding]\n"
			 "mov %[nr], %%eax; syscall\n"
			 "vmovdqu %%ymm9, %[after]; fistpq %[x87]; stmxcsr %[rounding_after]; ldmxcsr %[usual]; mov %%r12, %[plain]"
			 : [after] "=m"(after), [x87] "=m"(x87), [rounding_after] "=m"(rounding_after), [plain] "=m"(plain)
			 : [lanes] "m"(lanes), [rounding] "m"(rounding), [usual] "m"(usual), [nr] "i"(SYS_futex),
			   "D"(token), "S"(FUTEX_WAIT_PRIVATE), "d"(0), "r"(timeout), "r"(r12), "r"(r13)
			 : "rax", "rcx", "r11", "xmm9", "memory");
	REQUIRE(!memcmp(lanes, after, sizeof lanes) && x87 == value && rounding_after == rounding && plain == value);
}

static void *echo(void *arg)
{
	for (long n; read(pipes[0][0], &n, sizeof n) == sizeof n;)
		REQUIRE(write(pipes[1][1], &n, sizeof n) == sizeof n);
	return arg;
}

static void *brief(void *arg) { return (char *)arg + own; }

/* Each of these makes another kind of event. */
static void vary(long round)
{
	long back;
	pthread_t thread;
	switch (round % 8) {
	case 1:
		REQUIRE(write(pipes[0][1], &round, sizeof round) == sizeof round);
		REQUIRE(read(pipes[1][0], &back, sizeof back) == sizeof back && back == round);
		break;
	case 3:
		char *page = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		REQUIRE(page[0]++ == 0 && !madvise(page, 4096, MADV_DONTNEED) && page[0]++ == 0 && !munmap(page, 4096));
	}
	if (round % 100 == 5) /* a site that has no detour */
		generated((long)&tokens[0], FUTEX_WAIT_PRIVATE, -1, 0);
	if (round % 500 == 7)
		REQUIRE(!pthread_create(&thread, 0, brief, &sum) && !pthread_join(thread, (void **)&back) && back == (long)&sum);
}

static void *pass(void *arg)
{
	long id = (long)arg;
	for (long round = 0; round < rounds; round++) {
		volatile char *wrong = round == rounds / 2 ? faults : none;
		unsigned long value = own = id << 32 | (round + id);
		do
			wait_holding(&tokens[id], value, wrong[WRONG_REGISTER]);
		while (!__atomic_exchange_n(&tokens[id], 0, __ATOMIC_SEQ_CST));
		REQUIRE(own == value);
		passed(round, id);
		if (id == 0)
			vary(round);
		if (wrong[CRASH])
			*(volatile int *)8 = 0;
		while (wrong[SPIN]) {}
		int *next = &tokens[(id + 1) % threads];
		__atomic_store_n(next, 1, __ATOMIC_SEQ_CST);
		syscall(wrong[WRONG_CALL] ? SYS_getpid : SYS_futex, next, FUTEX_WAKE_PRIVATE, 1 + wrong[WRONG_ARGUMENT], 0, 0, 0);
	}
	return arg;
}

int main(int argc, char **argv)
{
	static pthread_t ring[MOST], helper;
	static const char futex[] = "\x49\x89\xca\xb8\xca\x00\x00\x00\x0f\x05\xc3"; /* mov %rcx, %r10; mov $202, %eax; syscall; ret */
	generated = memcpy(mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), futex, sizeof futex);
	REQUIRE(argc == 3 && !pipe(pipes[0]) && !pipe(pipes[1]) && !pthread_create(&helper, 0, echo, 0));
	threads = atoi(argv[1]), rounds = atoi(argv[2]), tokens[0] = 1;
	pthread_attr_t small;
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 1 << 16);
	for (long id = 0; id < threads; id++)
		REQUIRE(!pthread_create(&ring[id], &small, pass, (void *)id));
	for (long id = 0; id < threads; id++)
		pthread_join(ring[id], 0);
	printf("%lu\n", sum);
}
