/* What a program does as it starts, most of which the agent records. Each is done more than once, since a site's first call is traced. */
#include "case.h"
#include <asm/prctl.h>
#include <dlfcn.h>
#include <linux/futex.h>

#ifdef __i386__
#define raw syscall
#else
static inline long raw(long nr, long a, long b)
{
	__asm__ volatile("nopw 1(%%rax,%%rax); syscall" : "+a"(nr) : "D"(a), "S"(b) : "rcx", "r11", "memory");
	return nr;
}
#endif

static __attribute__((noinline, no_stack_protector)) long set_fs(void *base) { return raw(SYS_arch_prctl, ARCH_SET_FS, (long)base); }

CASE(thread_pointer_moves)
{
	static uint64_t blocks[4][8];
	void *own;
	CHECK(!syscall(SYS_arch_prctl, ARCH_GET_FS, &own));
	for (int i = 0; i < 4; i++) {
		unsigned long seen;
		blocks[i][0] = i + 1;
		long result = set_fs(blocks[i]);
		long refusal = set_fs((void *)-PAGE);
		raw(SYS_sched_yield, 0, 0); /* a traced call, whose registers replay checks */
		__asm__ volatile("mov %%fs:0, %0" : "=r"(seen));
		set_fs(own);
		CHECK(!result && refusal == -EPERM && seen == i + 1);
	}
}

static volatile int words[3] = {1, 1, 1};

static void *outlive(void *unused)
{
	while (words[2])
		syscall(SYS_futex, &words[2], FUTEX_WAIT, 1, 0);
	CHECK(words[0] && words[1]);
	pass();
	return 0;
}

CASE(last_tid_address_is_cleared)
{
	for (int i = 0; i < 3; i++)
		CHECK(syscall(SYS_set_tid_address, &words[i]) == getpid());
	start(outlive, 0);
	syscall(SYS_exit, 0);
}

CASE(settings_are_asked_and_changed)
{
	struct rlimit limit, again;
	struct sigaction action;
	for (int i = 0; i < 3; i++) {
		CHECK(!getrlimit(RLIMIT_STACK, &limit));
		limit.rlim_cur = (i + 1) << 20;
		CHECK(!setrlimit(RLIMIT_STACK, &limit) && !getrlimit(RLIMIT_STACK, &again) && again.rlim_cur == limit.rlim_cur);
		on(SIGSEGV, i % 2 ? count : leap, 0);
		CHECK(!sigaction(SIGSEGV, 0, &action) && action.sa_sigaction == (i % 2 ? count : leap));
		SEE(syscall(SYS_clone3, 0, 0));
		SEE(errno);
	}
}

CASE(library_is_loaded_again)
{
	for (int i = 0; i < 3; i++) {
		void *library = dlopen("libm.so.6", RTLD_NOW);
		CHECK(library);
		double (*root)(double) = dlsym(library, "cbrt");
		SEE(root(now()));
		CHECK(!dlclose(library));
	}
}

/* The site has no room for a jump, so its detour goes through the padding, which also runs. */
__asm__(".text; padded_read: .cfi_startproc; nop; .cfi_endproc; .byte 0xf,0x1f,0x84,0,0,0,0,0;"
        "cramped_read: .cfi_startproc; xor %eax,%eax; syscall; ret; .cfi_endproc");
long padded_read(int, void *, size_t), cramped_read(int, void *, size_t);

CASE(springboard_under_signals)
{
	int fd = open("/dev/urandom", O_RDONLY);
	on(SIGALRM, count, SA_RESTART);
	tick(1000);
	for (long word, i = 0; signals < 20; i++) {
		CHECK((i % 2 ? padded_read : cramped_read)(fd, &word, 8) == 8);
		SEE(word);
	}
	tick(0);
}
