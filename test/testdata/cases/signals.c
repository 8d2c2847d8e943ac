#include "case.h"
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <ucontext.h>

CASE(faults)
{
	volatile int zero = 0;
	on(SIGSEGV, leap, 0), on(SIGFPE, leap, 0), on(SIGILL, leap, 0), on(SIGTRAP, leap, 0);
	CHECK(RAISED(*(volatile int *)8) == SIGSEGV && RAISED(zero = 7 / zero) == SIGFPE);
	CHECK(RAISED(({ __asm__ volatile("ud2"); })) == SIGILL && RAISED(({ __asm__ volatile("int3"); })) == SIGTRAP);
	CHECK(RAISED(({ __asm__ volatile("hlt"); })) == SIGSEGV && RAISED(raise(SIGSEGV)) == SIGSEGV);
}

static void skip_instruction(int sig, siginfo_t *info, void *p)
{
	mcontext_t *m = &((ucontext_t *)p)->uc_mcontext;
	m->gregs[REG_RIP] += 2, m->gregs[REG_RAX] = 42, XMM(m)[3].element[0] = 43;
}

CASE(handler_edits_its_context)
{
	int a, x;
	on(SIGILL, skip_instruction, 0);
	__asm__ volatile("ud2; movd %%xmm3, %1" : "=a"(a), "=r"(x) : : "xmm3");
	CHECK(a == 42 && x == 43);
}

static long laps;
static void sample(int sig, siginfo_t *info, void *p) { signals++, SEE(laps), SEE(((ucontext_t *)p)->uc_mcontext.gregs[REG_RIP]); }

CASE(timer_signals)
{
	on(SIGALRM, sample, 0), tick(2000);
	while (signals < 20)
		++*(volatile long *)&laps;
	tick(0);
}

CASE(timer_signals_among_calls)
{
	on(SIGALRM, sample, 0), tick(2000);
	while (signals < 20)
		laps += now() + getppid();
	tick(0);
}

static void note_value(int sig, siginfo_t *info, void *p) { CHECK(info->si_value.sival_int == signals++ && info->si_pid == getpid()); }

CASE(timer_faster_than_its_handler)
{
	timer_t timer;
	on(SIGALRM, count, 0);
	CHECK(!timer_create(CLOCK_MONOTONIC, 0, &timer));
	CHECK(!timer_settime(timer, 0, &(struct itimerspec){{0, 20000}, {0, 20000}}, 0));
	for (int i = 0; i < 10 || !signals; i++)
		CHECK(!blocked(SIGALRM)), SEE(signals);
	CHECK(!timer_delete(timer));
}

CASE(masks_and_queues)
{
	on(SIGRTMIN, note_value, 0), mask(SIG_BLOCK, SIGRTMIN);
	for (int i = 0; i < 3; i++)
		sigqueue(getpid(), SIGRTMIN, (union sigval){i});
	sigset_t set;
	CHECK(!sigpending(&set) && sigismember(&set, SIGRTMIN) && !signals);
	mask(SIG_UNBLOCK, SIGRTMIN);
	CHECK(signals == 3);
}

CASE(queued_signals_keep_their_order)
{
	on(SIGRTMIN, note_value, 0);
	void *send(void *arg)
	{
		for (int i = 0; i < 12; i++)
			sigqueue(getpid(), SIGRTMIN, (union sigval){i}), i % 4 || usleep(500);
		return 0;
	}
	mask(SIG_BLOCK, SIGRTMIN), start(send, 0), mask(SIG_UNBLOCK, SIGRTMIN);
	while (signals < 12)
		hash++;
}

static void note_order(int sig, siginfo_t *info, void *p) { CHECK(info->si_value.sival_int == signals++); }

CASE(signals_from_a_process_keep_their_order)
{
	on(SIGRTMIN, note_order, 0);
	if (!fork()) {
		for (int i = 0; i < 40; i++)
			sigqueue(getppid(), SIGRTMIN, (union sigval){i}), i % 4 || usleep(700);
		_exit(0);
	}
	while (signals < 40)
		hash++;
}

CASE(temporary_masks)
{
	sigset_t none;
	sigemptyset(&none);
	on(SIGALRM, count, 0), mask(SIG_BLOCK, SIGALRM), tick(2000);
	CHECK(sigsuspend(&none) == -1 && ppoll(0, 0, 0, &none) == -1 && pselect(0, 0, 0, 0, 0, &none) == -1);
	CHECK(epoll_pwait(epoll_create1(0), &(struct epoll_event){0}, 1, -1, &none) == -1 && errno == EINTR);
	CHECK(signals == 4 && blocked(SIGALRM));
}

static void count_unless_masked(int sig, siginfo_t *info, void *context) { signals += !blocked(SIGILL); }

/* reprise keeps SIGSEGV unblocked for its own traps, in a process that can outlive it. */
CASE(temporary_masks_while_all_is_blocked)
{
	sigset_t none, all;
	sigemptyset(&none), sigfillset(&all);
	on(SIGUSR1, count_unless_masked, 0), on(SIGSEGV, count_unless_masked, 0), sigprocmask(SIG_BLOCK, &all, 0);
	for (int sig = SIGUSR1; sig <= SIGSEGV; sig++) {
		struct timespec brief = {0, 100000};
		signals = 0, raise(sig);
		CHECK(!ppoll(0, 0, &brief, &all) && !ppoll(0, 0, &brief, 0) && !pselect(0, 0, 0, 0, &brief, 0) && !signals);
		CHECK(sigsuspend(&none) == -1 && signals == 1);
		CHECK(!raise(sig) && ppoll(0, 0, 0, &none) == -1 && signals == 2);
		CHECK(!raise(sig) && pselect(0, 0, 0, 0, 0, &none) == -1 && signals == 3);
		CHECK(!raise(sig) && epoll_pwait(epoll_create1(0), &(struct epoll_event){0}, 1, -1, &none) == -1 && signals == 4);
		CHECK(blocked(SIGUSR1) && blocked(SIGSEGV));
	}
}

CASE(signals_taken_without_a_handler)
{
	sigset_t set;
	siginfo_t info;
	struct signalfd_siginfo fd_info;
	sigemptyset(&set), sigaddset(&set, SIGALRM), mask(SIG_BLOCK, SIGALRM), tick(1000);
	CHECK(sigwaitinfo(&set, &info) == SIGALRM && read(signalfd(-1, &set, 0), &fd_info, sizeof fd_info) > 0 && fd_info.ssi_signo == SIGALRM);
}

static int recurse(volatile char *above)
{
	volatile char frame[512] = {*above};
	return recurse(frame) + frame[1];
}

CASE(stack_overflow_on_an_alternate_stack)
{
	CHECK(!sigaltstack(&(stack_t){map(16 * PAGE, MAP_PRIVATE, -1), 0, 16 * PAGE}, 0));
	on(SIGSEGV, leap, SA_ONSTACK);
	CHECK(RAISED(signals = recurse("")) == SIGSEGV);
}

CASE(stack_overflow_with_no_room_for_a_handler)
{
	pid_t child = fork();
	if (!child)
		setrlimit(RLIMIT_CORE, &(struct rlimit){0}), on(SIGSEGV, leap, 0), _exit(recurse(""));
	CHECK(WTERMSIG(reap(child)) == SIGSEGV);
}

static int ends[2];
static void feed(int sig, siginfo_t *info, void *p) { CHECK(++signals != 3 || write(ends[1], "x", 1) == 1); }

CASE(interrupted_and_restarted_calls)
{
	char c;
	struct timespec left;
	CHECK(!pipe(ends));
	on(SIGALRM, feed, SA_RESTART), tick(3000);
	CHECK(read(ends[0], &c, 1) == 1);
	on(SIGALRM, count, 0);
	CHECK(read(ends[0], &c, 1) == -1 && errno == EINTR && nanosleep(&(struct timespec){50}, &left) == -1 && left.tv_sec > 0);
	tick(0), on(SIGALRM, leap, 0);
	CHECK(RAISED((ualarm(2000, 0), read(ends[0], &c, 1))) == SIGALRM);
	SEE(left);
}

/* A signal that comes in a long computation must not be put off to just before the wait that follows. */
CASE(signal_is_not_lost_before_a_wait)
{
	on(SIGALRM, count, 0);
	for (int i = 0; i < 3; i++) {
		signals = 0, ualarm(200, 0);
		for (volatile int n = 0; n < 500000; n++)
			;
		if (!signals)
			pause();
	}
}

static void *idle(void *arg) { return mask(SIG_BLOCK, SIGALRM), pause(), arg; }

/* Under ptrace an ignored signal wakes a call, which goes on as restart_syscall. */
CASE(ignored_signals_interrupt_nothing)
{
	signal(SIGALRM, SIG_IGN), tick(3000);
	for (int i = 0; i < 2; i++, start(idle, 0)) {
		struct pollfd p = {-1, POLLIN, POLLIN};
		CHECK(!usleep(10000) && !poll(&p, 1, 10) && !p.revents);
	}
}

CASE(ignored_signals_do_not_extend_a_timeout)
{
	sigset_t none;
	sigemptyset(&none);
	signal(SIGALRM, SIG_IGN), tick(3000);
	CHECK(!epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, 20));
	CHECK(sigtimedwait(&none, 0, &(struct timespec){0, 20000000}) == -1 && errno == EAGAIN);
}

static void nest(int sig, siginfo_t *info, void *p) { CHECK(++signals == 4 || !raise(sig)); }

CASE(nested_and_one_shot_handlers)
{
	on(SIGUSR1, nest, SA_NODEFER), raise(SIGUSR1);
	on(SIGURG, count, SA_RESETHAND), raise(SIGURG), raise(SIGURG);
	CHECK(signals == 5);
}

CASE(broken_pipe)
{
	on(SIGPIPE, count, 0);
	CHECK(!pipe(ends) && !close(ends[0]) && write(ends[1], "x", 1) == -1 && errno == EPIPE && signals == 1);
}

CASE(preemption_spares_the_trap_handler)
{
	on(SIGTRAP, count, 0), mask(SIG_BLOCK, SIGTRAP), on(SIGALRM, count, 0), tick(2000);
	while (signals < 3)
		hash++;
	CHECK(blocked(SIGTRAP) && signal(SIGTRAP, SIG_IGN) == (void *)count);
	while (signals < 6)
		hash++;
	CHECK(signal(SIGTRAP, SIG_DFL) == SIG_IGN);
}

static void note_trap(int sig, siginfo_t *info, void *p) { SEE(((ucontext_t *)p)->uc_mcontext.gregs[REG_RIP]); }

CASE(own_debug_traps)
{
	on(SIGTRAP, note_trap, 0);
	__asm__ volatile(".byte 0xf1; sub $128, %%" R "sp; pushf; orl $0x100, (%%" R "sp); popf; nop; nop; pushf; andl $~0x100, (%%" R "sp); popf; add $128, %%" R "sp" : : : "cc");
}

static void in_order(int sig, siginfo_t *info, void *context) { CHECK(info->si_value.sival_int == signals++); }

/* They reach a thread that computes, so each is held back until a point, while more are queued. */
CASE(real_time_signals_keep_their_order)
{
	enum { COUNT = 60 };
	on(SIGRTMIN, in_order, 0);
	pid_t child = fork();
	if (!child) {
		while (signals < COUNT)
			hash++;
		_exit(0);
	}
	for (int i = 0; i < COUNT; i++) {
		siginfo_t info = {.si_signo = SIGRTMIN, .si_code = SI_QUEUE};
		info.si_value.sival_int = i;
		usleep(100);
		syscall(SYS_rt_tgsigqueueinfo, child, child, SIGRTMIN, &info);
	}
	CHECK(!reap(child));
}
