/* Loops that are interrupted often enough to get a counter, which the program must not notice. */
#include "case.h"
#include <stdatomic.h>
#include <ucontext.h>

enum { TICKS = 40 };

/* Each lap of these loops takes long enough for a counter to pay, and rax counts laps. They end when rbx points at 0. */
#define SLOW ".rept 8; sqrtsd %xmm1, %xmm1; .endr;"
#define LOOP(name, body) \
	extern char name[], name##_end[]; \
	__asm__(".text; .balign 4096; " #name ": " body "; cmpl $0, (%" R "bx); jne " #name "; " #name "_end: ret; .balign 4096")

LOOP(plain, "add" Q " $0x1001, (%" R "di); add $1, %" R "ax; " SLOW "nop");
LOOP(carrying, "stc; mov $0x12345678, %ecx; adc $0, %" R "ax; cmp $0x12345678, %ecx; je 1f; ud2; 1: " SLOW "nop");
LOOP(entered, "inc %eax; 1: inc %ecx; " SLOW "cmpl $2, (%" R "bx); jne 2f; movl $1, (%" R "bx); jmp 1b; 2: nop");

static volatile int going;
static volatile unsigned long *total;
static char *first, *last;
static volatile int in_loop, faults;
static void (*each_tick)(void);

static void sample(int sig, siginfo_t *info, void *p)
{
	mcontext_t *m = &((ucontext_t *)p)->uc_mcontext;
	char *pc = (char *)m->gregs[REG_RIP];
	see(m->gregs, REG_EFL * sizeof(greg_t));
	in_loop += pc >= first && pc <= last;
	if (++signals >= TICKS)
		going = 0;
	else if (each_tick)
		each_tick();
}

static uint64_t run(char *loop, char *end)
{
	unsigned long laps = 0;
	double x = 1e300;
	first = loop, last = end, going = 1, signals = in_loop = 0;
	total = total ?: map(PAGE, MAP_PRIVATE, -1);
	*total = 0;
	on(SIGALRM, sample, 0);
	tick(3000);
	__asm__ volatile("movsd %2, %%xmm1; sub $128, %%" R "sp; call *%1; add $128, %%" R "sp"
			 : "+a"(laps) : "r"(loop), "m"(x), "b"(&going), "D"(total) : "memory", "cx", "xmm1");
	tick(0);
	CHECK(in_loop >= TICKS / 2);
	return laps;
}

CASE(ticks_fall_in_the_loop)
{
	unsigned long laps = run(plain, plain_end);
	CHECK(*total == laps * 0x1001);
}

CASE(flags_and_registers_survive) { SEE(run(carrying, carrying_end)); }

static void enter_sideways(void)
{
	if (signals > TICKS / 2)
		going = 2;
}

CASE(branch_into_a_counter)
{
	each_tick = enter_sideways;
	mask(SIG_BLOCK, SIGILL);
	SEE(run(entered, entered_end));
	CHECK(blocked(SIGILL));
}

static void protect(void) { CHECK(!mprotect((void *)total, PAGE, PROT_READ)); }

static void unprotect(int sig, siginfo_t *info, void *p)
{
	CHECK(((ucontext_t *)p)->uc_mcontext.gregs[REG_RIP] == (greg_t)plain && info->si_addr == total);
	CHECK(!mprotect((void *)total, PAGE, RW));
	faults++;
}

static void protect_later(void)
{
	if (signals > TICKS / 2)
		protect();
}

CASE(fault_in_a_counted_instruction)
{
	on(SIGSEGV, unprotect, 0);
	each_tick = protect_later;
	unsigned long laps = run(plain, plain_end);
	CHECK(faults > 0 && *total == laps * 0x1001);
}

CASE(counted_code_is_rewritten)
{
	char before[32];
	memcpy(before, plain, sizeof before);
	run(plain, plain_end);
	CHECK(!mprotect(plain, PAGE, RW | PROT_EXEC) && !memcmp(before, plain, sizeof before));
	plain[BY_WIDTH(3, 2)] = 3; /* the low byte of what it adds */
	unsigned long laps = run(plain, plain_end);
	CHECK(*total == laps * 0x1003);
}

CASE(child_inherits_a_counter)
{
	run(plain, plain_end);
	pid_t child = fork();
	unsigned long laps = run(plain, plain_end);
	CHECK(*total == laps * 0x1001);
	if (!child)
		pass();
	CHECK(!reap(child));
}

static atomic_long *baton;

/* A wait may give up spinning long before a time slice is over, as libraries' do. */
static void *pass_baton(void *arg)
{
	for (long me = (long)arg, round = 0; round < 1500; round++, ++*baton)
		for (int spins = 0; *baton % 2 != me; __builtin_ia32_pause())
			if (++spins % 20000 == 0)
				SEE(spins), sched_yield();
	return 0;
}

CASE(threads_spin)
{
	baton = map(PAGE, MAP_PRIVATE, -1);
	pthread_t other = start(pass_baton, (void *)1);
	pass_baton(0), join(other);
	CHECK(*baton == 3000);
}

CASE(processes_spin)
{
	baton = map(PAGE, MAP_SHARED, -1);
	pid_t child = fork();
	pass_baton((void *)(long)!child);
	if (!child)
		pass();
	CHECK(!reap(child) && *baton == 3000);
}
