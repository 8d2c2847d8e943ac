/* What a tracer learns from ptrace. Each case passes natively too, so the kernel is the judge. */
#include "case.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/user.h>

#define EVENT(e) (SIGTRAP | PTRACE_EVENT_##e << 8)
#define DEBUG(n) offsetof(struct user, u_debugreg[n])

#ifdef __i386__
#define rip eip
#define rsp esp
#define rax eax
#define orig_rax orig_eax
#define r12 esi
#define r13 edi
#define user_fpregs_struct user_fpxregs_struct
#define PTRACE_GET_VECTORS PTRACE_GETFPXREGS
#define PTRACE_SET_VECTORS PTRACE_SETFPXREGS
#else
#define PTRACE_GET_VECTORS PTRACE_GETFPREGS
#define PTRACE_SET_VECTORS PTRACE_SETFPREGS
#endif

static pid_t child;
static volatile long word, other;

/* Runs a function in a child that has been seized. */
static void seize(void (*run)(void), long options)
{
	int go[2];
	CHECK(!pipe(go));
	if (!(child = fork())) {
		CHECK(read(go[0], &(char){0}, 1) == 1);
		run();
		_exit(7);
	}
	if (ptrace(PTRACE_SEIZE, child, 0, options | PTRACE_O_EXITKILL))
		kill(child, SIGKILL), SKIP("no ptrace");
	CHECK(write(go[1], "", 1) == 1);
}

/* The signal and event of the child's next stop. */
static int next_stop(void)
{
	int status = reap(child);
	CHECK(WIFSTOPPED(status));
	return status >> 8;
}

static int resume(int request, long sig)
{
	CHECK(!ptrace(request, child, 0, sig));
	return next_stop();
}

static long message(void)
{
	long value;
	CHECK(!ptrace(PTRACE_GETEVENTMSG, child, 0, &value));
	return value;
}

static void finish(void) { CHECK(!ptrace(PTRACE_CONT, child, 0, 0) && reap(child) == 7 << 8); }
static long peek(const volatile void *at) { return ptrace(PTRACE_PEEKDATA, child, at, 0); }
static long user(long offset) { return ptrace(PTRACE_PEEKUSER, child, offset, 0); }
static void halt(void) { raise(SIGUSR1); }

__attribute__((noinline)) static void landmark(void) { other++; }
extern char after_store[], at_trap[];

static void store_and_load(void)
{
	halt();
	for (long i = 1; i <= 3; i++) {
		for (int k = 0; k < 100000; k++)
			other++;
		__asm__ volatile("mov %1, %0; after_store:" : "=m"(word) : "r"(i));
	}
	landmark(), landmark();
	__asm__ volatile("mov" Q " $4, %0; at_trap: int3" : "=m"(word));
	CHECK(word == 4);
}

CASE(debug_registers)
{
	const long rip = offsetof(struct user, regs.rip);
	siginfo_t info;
	seize(store_and_load, 0);
	CHECK(next_stop() == SIGUSR1);
	CHECK(!ptrace(PTRACE_POKEUSER, child, DEBUG(1), &word) && !ptrace(PTRACE_POKEUSER, child, DEBUG(3), landmark));
	CHECK(BY_WIDTH(ptrace(PTRACE_POKEUSER, child, DEBUG(0), -8l) && errno == EINVAL, 1) && user(DEBUG(1)) == (long)&word);
	CHECK(!ptrace(PTRACE_POKEUSER, child, DEBUG(7), BY_WIDTH(0x900044, 0xd00044)));
	for (long i = 1; i <= 3; i++) {
		CHECK(resume(PTRACE_CONT, 0) == SIGTRAP && peek(&word) == i && peek(&other) == i * 100000);
		CHECK(user(rip) == (long)after_store && (user(DEBUG(6)) & 15) == 2);
		CHECK(!ptrace(PTRACE_GETSIGINFO, child, 0, &info) && info.si_code == TRAP_HWBKPT);
	}
	for (long i = 0; i < 2; i++)
		CHECK(resume(PTRACE_CONT, 0) == SIGTRAP && user(rip) == (long)landmark && (user(DEBUG(6)) & 15) == 8 && peek(&other) == 300000 + i);
	CHECK(!ptrace(PTRACE_POKEUSER, child, DEBUG(7), BY_WIDTH(0xb00004, 0xf00004)));
	CHECK(resume(PTRACE_CONT, 0) == SIGTRAP && user(rip) == (long)at_trap);
	CHECK(resume(PTRACE_CONT, 0) == SIGTRAP && user(rip) == (long)at_trap + 1);
	CHECK(!ptrace(PTRACE_POKEUSER, child, DEBUG(6), 0));
	while (!(user(DEBUG(6)) & 2)) /* the load */
		CHECK(resume(PTRACE_SINGLESTEP, 0) == SIGTRAP);
	finish();
}

static void show_registers(void)
{
	register long r12 __asm__(BY_WIDTH("r12", "esi")) = 0, r13 __asm__(BY_WIDTH("r13", "edi")) = 0;
	register double x __asm__("xmm3") = 0;
	__asm__ volatile("int3" : "+r"(r12), "+r"(r13), "+x"(x));
	long seen = r12 + r13 + x;
	CHECK(seen == 111);
}

CASE(change_registers)
{
	struct user_regs_struct regs;
	struct user_fpregs_struct floats;
	struct iovec set = {&regs, sizeof regs};
	seize(show_registers, 0);
	CHECK(next_stop() == SIGTRAP && !ptrace(PTRACE_POKEUSER, child, offsetof(struct user, regs.r12), 1));
	CHECK(!ptrace(PTRACE_GETREGSET, child, 1, &set) && !ptrace(PTRACE_GET_VECTORS, child, 0, &floats));
	regs.r13 = 10, memcpy(floats.xmm_space + 12, &(double){100}, 8);
	CHECK(!ptrace(PTRACE_SETREGSET, child, 1, &set) && !ptrace(PTRACE_SET_VECTORS, child, 0, &floats));
	finish();
}

static void make_calls(void)
{
	halt();
	CHECK(syscall(SYS_getppid) == getpid() && syscall(SYS_getppid) == 1234);
}

static void run_to_getppid(struct user_regs_struct *regs)
{
	do
		CHECK(resume(PTRACE_SYSCALL, 0) == SIGTRAP && !ptrace(PTRACE_GETREGS, child, 0, regs));
	while (regs->orig_rax != SYS_getppid);
}

CASE(replace_and_cancel_calls)
{
	struct user_regs_struct regs;
	seize(make_calls, 0);
	CHECK(next_stop() == SIGUSR1);
	run_to_getppid(&regs);
	regs.orig_rax = SYS_getpid;
	CHECK(!ptrace(PTRACE_SETREGS, child, 0, &regs));
	run_to_getppid(&regs);
	regs.orig_rax = -1;
	CHECK(!ptrace(PTRACE_SETREGS, child, 0, &regs) && resume(PTRACE_SYSCALL, 0) == SIGTRAP);
	CHECK(!ptrace(PTRACE_POKEUSER, child, offsetof(struct user, regs.rax), 1234));
	finish();
}

static int wake[2];

static void await_input(void)
{
	struct pollfd input = {wake[0], POLLIN};
	halt();
	CHECK(poll(&input, 1, 60000) == 1 && input.revents == POLLIN && word == getpid());
}

static void called_by_the_tracer(void)
{
	word = getpid();
	__asm__ volatile("int3");
}

/* As GDB calls a function after attaching. */
CASE(borrow_a_blocked_thread)
{
	struct user_regs_struct saved, regs;
	CHECK(!pipe(wake));
	seize(await_input, 0);
	CHECK(next_stop() == SIGUSR1);
	do {
		CHECK(!ptrace(PTRACE_CONT, child, 0, 0) && !usleep(5000) && resume(PTRACE_INTERRUPT, 0) == EVENT(STOP));
		CHECK(!ptrace(PTRACE_GETREGS, child, 0, &saved));
	} while (saved.orig_rax != SYS_poll && saved.orig_rax != SYS_restart_syscall);
	regs = saved, regs.orig_rax = -1, regs.rip = (long)called_by_the_tracer, regs.rsp = (regs.rsp - 256 & -16) + 16 - sizeof(long);
	CHECK(!ptrace(PTRACE_SETREGS, child, 0, &regs) && resume(PTRACE_CONT, 0) == SIGTRAP && peek(&word) == child);
	CHECK(!ptrace(PTRACE_SETREGS, child, 0, &saved) && write(wake[1], "", 1) == 1);
	finish();
}

static void stop_twice(void) { raise(SIGSTOP), raise(SIGSTOP), word = 1, halt(); }

CASE(job_control_under_a_tracer)
{
	const int group_stop = SIGSTOP | PTRACE_EVENT_STOP << 8;
	seize(stop_twice, 0);
	CHECK(next_stop() == SIGSTOP && resume(PTRACE_CONT, SIGSTOP) == group_stop);
	CHECK(!ptrace(PTRACE_LISTEN, child, 0, 0));
	usleep(20000);
	CHECK(!waitpid(child, 0, WNOHANG) && !kill(child, SIGCONT));
	CHECK(next_stop() == EVENT(STOP) && resume(PTRACE_CONT, 0) == SIGCONT);
	CHECK(resume(PTRACE_CONT, SIGCONT) == SIGSTOP && resume(PTRACE_CONT, SIGSTOP) == group_stop);
	CHECK(resume(PTRACE_CONT, 0) == SIGUSR1 && peek(&word) == 1);
	finish();
}

static void spawn_and_exit(void)
{
	if (!vfork())
		word = 5, _exit(0);
}

CASE(vfork_and_exit_reports)
{
	mask(SIG_BLOCK, SIGCHLD);
	seize(spawn_and_exit, PTRACE_O_TRACEVFORKDONE | PTRACE_O_TRACEEXIT);
	CHECK(next_stop() == EVENT(VFORK_DONE) && message() > 0);
	CHECK(resume(PTRACE_CONT, 0) == EVENT(EXIT) && message() == 7 << 8 && peek(&word) == 5);
	finish();
}

static void *leave(void *unused) { return word = 6, unused; }
static void *linger(void *unused) { return pause(), unused; }

static void crash_among_threads(void)
{
	setrlimit(RLIMIT_CORE, &(struct rlimit){0});
	start(linger, 0), join(start(leave, 0));
	*(volatile int *)0 = 0;
}

CASE(exit_reports_of_a_crash)
{
	int exits = 0, ends = 0, status;
	seize(crash_among_threads, PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXIT);
	while ((child = waitpid(-1, &status, __WALL)) > 0) {
		if (!WIFSTOPPED(status)) {
			ends++;
			continue;
		}
		if (status >> 8 == EVENT(EXIT))
			CHECK(message() == (exits++ ? SIGSEGV : 0) && peek(&word) == 6);
		ptrace(PTRACE_CONT, child, 0, WSTOPSIG(status) == SIGSEGV ? SIGSEGV : 0);
	}
	CHECK(errno == ECHILD && ends == 3 && exits >= 2);
}

CASE(reports_by_waitid)
{
	siginfo_t info;
	int go[2];
	CHECK(!pipe(go));
	if (!fork()) { /* so that the target is no child of its tracer */
		if (!fork())
			child = getpid(), prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY), CHECK(write(go[1], &child, 4) == 4), pause();
		_exit(0);
	}
	CHECK(read(go[0], &child, 4) == 4 && wait(0) > 0);
	if (ptrace(PTRACE_SEIZE, child, 0, 0))
		kill(child, SIGKILL), SKIP("no ptrace");
	info.si_pid = 1;
	CHECK(!waitid(P_ALL, 0, &info, WEXITED | WSTOPPED | WNOHANG) && !info.si_pid && !kill(child, SIGTERM));
	CHECK(!waitid(P_PID, child, &info, WSTOPPED | WNOWAIT) && info.si_pid == child && info.si_code == CLD_TRAPPED);
	CHECK(!waitid(P_PIDFD, syscall(SYS_pidfd_open, child, 0), &info, WSTOPPED) && info.si_status == SIGTERM);
	CHECK(!ptrace(PTRACE_CONT, child, 0, SIGTERM));
	CHECK(!waitid(P_ALL, 0, &info, WEXITED) && info.si_code == CLD_KILLED && info.si_status == SIGTERM && info.si_uid == getuid());
	CHECK(waitid(P_ALL, 0, &info, WEXITED) && errno == ECHILD);
}

static void ask_for_the_tracer(void)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getppid, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRACE | 9),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code}));
	CHECK(getppid() > 0);
}

CASE(filter_calls_the_tracer)
{
	seize(ask_for_the_tracer, PTRACE_O_TRACESECCOMP | PTRACE_O_TRACESYSGOOD);
	CHECK(next_stop() == EVENT(SECCOMP) && message() == 9 && user(offsetof(struct user, regs.orig_rax)) == SYS_getppid);
	CHECK(resume(PTRACE_SYSCALL, 0) == (SIGTRAP | 0x80) && user(offsetof(struct user, regs.rax)) == getpid());
	finish();
}

#define REG(name) offsetof(struct user_regs_struct, name)
#define GROUP_STOP (SIGSTOP | PTRACE_EVENT_STOP << 8)
#define AT_CALL (SIGTRAP | 0x80)

static void make_emulated_calls(void)
{
	halt();
	CHECK(syscall(SYS_wait4, -1, 0, 0, 0) == 11 && syscall(SYS_exit_group, 1) == -1 && errno == ENOSYS);
	CHECK(syscall(SYS_close, 1) == 33 && fcntl(1, F_GETFD) >= 0);
}

CASE(tracer_emulates_calls)
{
	struct __ptrace_syscall_info info;
	seize(make_emulated_calls, PTRACE_O_TRACESYSGOOD);
	CHECK(next_stop() == SIGUSR1);
	CHECK(resume(PTRACE_SYSEMU, 0) == AT_CALL && user(REG(orig_rax)) == SYS_wait4 && !ptrace(PTRACE_POKEUSER, child, REG(rax), 11));
	long after = user(REG(rip));
	CHECK(resume(PTRACE_SYSEMU_SINGLESTEP, 0) == SIGTRAP && user(REG(rip)) != after && user(REG(rax)) == 11);
	CHECK(resume(PTRACE_SYSEMU, 0) == AT_CALL && ptrace(PTRACE_GET_SYSCALL_INFO, child, sizeof info, &info) > 0);
	CHECK(info.op == PTRACE_SYSCALL_INFO_ENTRY && info.entry.nr == SYS_exit_group && info.entry.args[0] == 1);
	CHECK(resume(PTRACE_SYSEMU, 0) == AT_CALL && !ptrace(PTRACE_POKEUSER, child, REG(rax), 33));
	CHECK(resume(PTRACE_SYSCALL, 0) == AT_CALL && user(REG(orig_rax)) == SYS_close && user(REG(rax)) == 33);
	finish();
}

static void read_through_gs(void)
{
	long value;
	word = 99;
	halt();
	__asm__ volatile("mov %%gs:0, %0" : "=r"(value));
	CHECK(value == 99 && blocked(SIGUSR2));
}

CASE(segment_bases_and_mask)
{
	enum { ARCH_PRCTL = 30, SET_GS = 0x1001, GET_FS = 0x1003, GET_GS };
	long base, set;
	seize(read_through_gs, 0);
	CHECK(next_stop() == SIGUSR1);
	CHECK(!ptrace(ARCH_PRCTL, child, &base, GET_FS) && base == (long)pthread_self());
	CHECK(!ptrace(ARCH_PRCTL, child, &word, SET_GS) && !ptrace(ARCH_PRCTL, child, &base, GET_GS) && base == (long)&word);
	CHECK(ptrace(ARCH_PRCTL, child, -1l, SET_GS) && errno == EPERM && ptrace(ARCH_PRCTL, child, &base, 0) && errno == EINVAL);
	CHECK(!ptrace(PTRACE_GETSIGMASK, child, 8, &set) && !ptrace(PTRACE_SETSIGMASK, child, 8, &(long){set | 1 << (SIGUSR2 - 1)}));
	CHECK(ptrace(PTRACE_SETOPTIONS, child, 0, 1 << 30) && errno == EINVAL);
	CHECK(!ptrace(PTRACE_INTERRUPT, child, 0, 0) && resume(PTRACE_CONT, 0) == EVENT(STOP));
	finish();
}

static void run_again(void) { halt(), execl(self, self, NULL); }

CASE(exec_reports)
{
	seize(run_again, PTRACE_O_TRACEEXEC | PTRACE_O_TRACESYSGOOD);
	CHECK(next_stop() == SIGUSR1 && resume(PTRACE_CONT, 0) == EVENT(EXEC) && message() == child);
	CHECK(user(REG(orig_rax)) == SYS_execve && user(REG(rax)) == -ENOSYS);
	CHECK(resume(PTRACE_SYSCALL, 0) == AT_CALL && user(REG(orig_rax)) == SYS_execve && !user(REG(rax)));
	CHECK(!ptrace(PTRACE_CONT, child, 0, 0) && !reap(child));

	if (!(child = fork()))
		ptrace(PTRACE_TRACEME, 0, 0, 0), run_again();
	CHECK(next_stop() == SIGUSR1 && !ptrace(PTRACE_SETOPTIONS, child, 0, PTRACE_O_TRACESYSGOOD));
	CHECK(ptrace(PTRACE_INTERRUPT, child, 0, 0) && errno == EIO);
	CHECK(resume(PTRACE_SYSCALL, 0) == AT_CALL && resume(PTRACE_SYSCALL, 0) == AT_CALL && user(REG(orig_rax)) == SYS_execve);
	siginfo_t info;
	CHECK(resume(PTRACE_CONT, 0) == SIGTRAP && !ptrace(PTRACE_GETSIGINFO, child, 0, &info));
	CHECK(info.si_code == SI_USER && info.si_pid == child && user(REG(orig_rax)) == SYS_execve);
	CHECK(!ptrace(PTRACE_CONT, child, 0, 0) && !reap(child));
}

static void start_stopped_spinner(void)
{
	int ready[2], status;
	CHECK(!pipe(ready));
	if (!(child = fork()))
		for (CHECK(write(ready[1], "", 1) == 1); !word;)
			other++;
	if (!child)
		_exit(7);
	CHECK(read(ready[0], &status, 1) == 1 && !kill(child, SIGSTOP) && waitpid(child, &status, WUNTRACED) == child);
}

CASE(attach_to_a_stopped_process)
{
	siginfo_t info;
	start_stopped_spinner();
	if (ptrace(PTRACE_SEIZE, child, 0, PTRACE_O_EXITKILL))
		kill(child, SIGKILL), SKIP("no ptrace");
	CHECK(next_stop() == GROUP_STOP && !ptrace(PTRACE_GETSIGINFO, child, 0, &info) && info.si_code == GROUP_STOP);
	CHECK(!ptrace(PTRACE_LISTEN, child, 0, 0) && resume(PTRACE_INTERRUPT, 0) == GROUP_STOP);
	CHECK(!ptrace(PTRACE_CONT, child, 0, 0) && !usleep(5000) && resume(PTRACE_INTERRUPT, 0) == GROUP_STOP);
	CHECK(!ptrace(PTRACE_POKEDATA, child, &word, 1) && !ptrace(PTRACE_DETACH, child, 0, 0));
	usleep(20000);
	CHECK(!waitpid(child, 0, WNOHANG) && !kill(child, SIGCONT) && reap(child) == 7 << 8);

	start_stopped_spinner();
	CHECK(resume(PTRACE_ATTACH, 0) == SIGSTOP && ptrace(PTRACE_GETSIGINFO, child, 0, &info) && errno == EINVAL);
	CHECK(resume(PTRACE_CONT, 0) == SIGSTOP && !ptrace(PTRACE_GETSIGINFO, child, 0, &info));
	CHECK(!ptrace(PTRACE_POKEDATA, child, &word, 1));
	finish();
}

static void *sleep_for_ever(void *unused)
{
	for (word = 1;;)
		pause();
	return unused;
}

static void stop_with_a_sibling(void)
{
	start(sleep_for_ever, 0);
	while (!word)
		usleep(1000);
	raise(SIGSTOP);
}

CASE(group_stop_reaches_each_thread)
{
	int status;
	seize(stop_with_a_sibling, PTRACE_O_TRACECLONE);
	CHECK(next_stop() == EVENT(CLONE));
	pid_t sibling = message();
	CHECK(waitpid(sibling, &status, __WALL) == sibling && status >> 8 == EVENT(STOP) && !ptrace(PTRACE_CONT, sibling, 0, 0));
	CHECK(resume(PTRACE_CONT, 0) == SIGSTOP && resume(PTRACE_CONT, SIGSTOP) == GROUP_STOP);
	CHECK(waitpid(sibling, &status, __WALL) == sibling && status >> 8 == GROUP_STOP);
	CHECK(!waitpid(child, &status, WUNTRACED | WNOHANG));
	CHECK(!kill(child, SIGCONT) && resume(PTRACE_CONT, 0) == EVENT(STOP) && resume(PTRACE_CONT, 0) == SIGCONT);
	CHECK(!ptrace(PTRACE_CONT, child, 0, 0) && waitpid(sibling, &status, __WALL) == sibling && reap(child) == 7 << 8);
}
