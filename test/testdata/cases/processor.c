#include "case.h"
#include <asm/ldt.h>
#include <fenv.h>

static void pin_to_last_core(void)
{
	cpu_set_t set;
	int core = CPU_SETSIZE - 1;
	CHECK(!sched_getaffinity(0, sizeof set, &set));
	while (!CPU_ISSET(core, &set))
		core--;
	CPU_ZERO(&set);
	CPU_SET(core, &set);
	CHECK(!sched_setaffinity(0, sizeof set, &set));
}

/* Linux keeps the number of the core in the limit of a segment. */
CASE(segment_limits)
{
	static const unsigned short core_segment = 0x7b;
	unsigned long core = -1, narrow = -1, untouched = 7;
	char valid;
	pin_to_last_core();
	__asm__ volatile("lsl %2, %k0" : "+r"(core), "=@ccz"(valid) : "m"(core_segment));
	CHECK(valid && (core & 0xfff) == (uint64_t)sched_getcpu());
	__asm__ volatile("lsl %w2, %w0" : "+r"(narrow), "=@ccz"(valid) : "r"(0x7b));
	CHECK(valid && narrow >> 16 == -1ul >> 16 && (narrow & 0xfff) == (core & 0xfff));
	__asm__ volatile("lsl %k2, %k0" : "+r"(untouched), "=@ccz"(valid) : "r"(0));
	CHECK(!valid && untouched == 7);
	SEE(core), SEE(narrow);
}

/* With a valid number, a zero and an infinity on the x87 stack, and one exception unmasked. */
CASE(x87_environment)
{
	static fenv_t env;
	static const float infinity = __builtin_inff();
	unsigned short control = 0x37e;
	__asm__ volatile("fninit; fldcw %1; fld1; fldz; flds %2; fnstenv %0; fnstcw %1; fninit" : "=m"(env), "+m"(control) : "m"(infinity));
	CHECK(env.__control_word == 0x37e && control == 0x37f && env.__status_word == 5 << 11 && env.__tags == 0x1bff);
	for (volatile long double x = 1; x < 50; x++) {
		usleep(10);
		__asm__ volatile("fnstenv %0" : "=m"(env));
		SEE(env);
	}
}

CASE(vsyscall_page)
{
	long (*get_time_of_day)(struct timeval *, void *) = (void *)0xffffffffff600000, (*get_time)(long *) = (void *)0xffffffffff600400,
	     (*get_core)(unsigned *, unsigned *, void *) = (void *)0xffffffffff600800;
	if (system("grep -q vsyscall /proc/self/maps"))
		SKIP("no vsyscall page");
	struct timeval tv;
	unsigned core = -1;
	long seconds, before = time(0);
	on(SIGSYS, count, 0), mask(SIG_BLOCK, SIGSYS), pin_to_last_core();
	CHECK(!get_time_of_day(&tv, 0) && tv.tv_sec >= before && get_time(&seconds) == seconds && seconds >= before && get_time(0) >= before);
	CHECK(!get_core(&core, 0, 0) && (int)core == sched_getcpu() && blocked(SIGSYS) && signal(SIGSYS, SIG_DFL) == (void *)count);
	SEE(tv), SEE(seconds);
}

#define SPARE BY_WIDTH("gs", "fs") /* the C library has the other */

static int read_through(unsigned short selector)
{
	int value;
	unsigned short kept;
	__asm__ volatile("mov %0, %%" SPARE : : "r"(selector));
	CHECK(!munmap(map(PAGE, MAP_PRIVATE, -1), PAGE));
	__asm__ volatile("mov %%" SPARE ":4, %0; mov %%" SPARE ", %1" : "=r"(value), "=r"(kept));
	CHECK(kept == selector);
	return value;
}

CASE(local_descriptors)
{
	const unsigned short selector = 3 << 3 | 7;
	int *base = map(PAGE, MAP_PRIVATE | MAP_32BIT, -1), limit;
	struct user_desc segment = {.entry_number = 3, .base_addr = (long)base, .limit = 5, .seg_32bit = 1, .limit_in_pages = 1};
	uint64_t table[4];
	long result = syscall(SYS_modify_ldt, 1, &segment, sizeof segment);
	if ((int)result)
		SKIP("no modify_ldt");
	base[1] = now();
	CHECK(syscall(SYS_modify_ldt, 0, table, sizeof table) == sizeof table && (table[3] & 0xffff) == 5);
	__asm__ volatile("lsl %1, %0" : "=r"(limit) : "r"((int)selector) : "cc");
	CHECK(limit == 6 * PAGE - 1 && read_through(selector) == base[1]);
	pid_t child = fork();
	CHECK(child ? !reap(child) : read_through(selector) == base[1]);
	SEE(table[3]);
}
