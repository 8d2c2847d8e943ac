/* Programs that confine or watch themselves and others. */
#include "case.h"
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/user.h>

/* Gives a verdict on the call nr with 77 as its first argument. */
static void forbid(int nr, unsigned verdict, int flags)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, nr, 0, 4),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 16),
		BPF_STMT(BPF_ALU | BPF_SUB | BPF_K, 7),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 70, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, verdict),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	CHECK(!syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &(struct sock_fprog){7, code}));
	CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &(struct sock_fprog){5, code}) && errno == EINVAL);
}

static void answer(int sig, siginfo_t *info, void *context)
{
	CHECK(info->si_syscall == SYS_dup && info->si_errno == 5);
	((ucontext_t *)context)->uc_mcontext.gregs[REG_RAX] = 1234;
}

static void *close_when_told(void *fds)
{
	CHECK(read(*(int *)fds, &(char){0}, 1) == 1);
	CHECK(close(77) && errno == EDOM);
	fsync(77);
	abort();
}

CASE(own_seccomp_filters)
{
	int fds[2];
	CHECK(!pipe(fds));
	pthread_t early = start(close_when_told, fds);
	forbid(SYS_fsync, SECCOMP_RET_KILL_THREAD, 0);
	forbid(SYS_dup, SECCOMP_RET_TRAP | 5, 0);
	forbid(SYS_fchdir, SECCOMP_RET_KILL_PROCESS, 0);
	forbid(SYS_close, SECCOMP_RET_ERRNO | EDOM, SECCOMP_FILTER_FLAG_TSYNC);
	on(SIGSYS, answer, 0);
	CHECK(close(78) && errno == EBADF && dup(77) == 1234);
	CHECK(write(fds[1], "", 1) == 1);
	join(early);
	setrlimit(RLIMIT_CORE, &(struct rlimit){0});
	CHECK(WTERMSIG(reap(fork() ?: fchdir(77))) == SIGSYS);
	setenv("FILTERED", "", 1);
	execl(self, self, "inherited_filter", NULL);
	abort();
}

CASE(inherited_filter) { CHECK(close(77) && errno == (getenv("FILTERED") ? EDOM : EBADF)); }

CASE(filters_need_no_new_privs)
{
	struct sock_fprog allow = {1, &(struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
	int before = prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0), mode = prctl(PR_GET_SECCOMP);
	if (!before && geteuid())
		CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &allow) && errno == EACCES);
	CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && prctl(PR_GET_SECCOMP) == mode);
	if (!fork())
		_exit(prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) != 1);
	CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &allow) && prctl(PR_GET_SECCOMP) == SECCOMP_MODE_FILTER);
	CHECK(wait(&before) > 0 && !before);
}

CASE(dumpable_flag)
{
	CHECK(prctl(PR_GET_DUMPABLE) == 1 && prctl(PR_SET_DUMPABLE, 5) && errno == EINVAL);
	CHECK(!prctl(PR_SET_DUMPABLE, 0) && !prctl(PR_GET_DUMPABLE));
	pid_t child = fork();
	if (!child) {
		struct rlimit limit;
		CHECK(!prctl(PR_GET_DUMPABLE) && !getrlimit(RLIMIT_CORE, &limit));
		setrlimit(RLIMIT_CORE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
		abort();
	}
	CHECK(reap(child) == SIGABRT);
	CHECK(!prctl(PR_SET_DUMPABLE, 1) && prctl(PR_GET_DUMPABLE) == 1);
}

CASE(strict_seccomp)
{
	pid_t pid = fork();
	if (!pid) {
		if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT))
			raise(SIGKILL); /* a container has a filter already */
		CHECK(write(1, "strict\n", 7) == 7);
		_exit(getppid());
	}
	CHECK(WTERMSIG(reap(pid)) == SIGKILL);
}

static volatile long laps;

CASE(attach_and_look)
{
	volatile long *shared = map(PAGE, MAP_SHARED, -1);
	pid_t pid = fork();
	while (!pid)
		*shared = ++laps;
	while (!*shared)
		usleep(1000);
	int status;
	struct user_regs_struct regs;
	if (ptrace(PTRACE_ATTACH, pid, 0, 0))
		kill(pid, SIGKILL), SKIP("no ptrace");
	CHECK(waitpid(pid, &status, __WALL) == pid && WSTOPSIG(status) == SIGSTOP);
	long seen = ptrace(PTRACE_PEEKDATA, pid, &laps, 0);
	CHECK(!ptrace(PTRACE_GETREGS, pid, 0, &regs) && BY_WIDTH(regs.cs == 0x33, regs.xcs == 0x23));
	usleep(20000);
	CHECK(seen > 0 && seen - *shared <= 1 && seen >= *shared);
	SEE(seen), SEE(regs);
	CHECK(!ptrace(PTRACE_DETACH, pid, 0, 0));
	while (*shared <= seen)
		usleep(1000);
	kill(pid, SIGKILL), reap(pid);
}

static int untraced_child(void *unused) { return getppid() > 0 ? 7 : 1; }

CASE(untraced_clone)
{
	char *stack = map(16 * PAGE, MAP_PRIVATE, -1);
	CHECK(WEXITSTATUS(reap(clone(untraced_child, stack + 16 * PAGE, CLONE_VM | CLONE_UNTRACED | SIGCHLD, 0))) == 7);
}

static pthread_mutex_t *new_lock(int protocol)
{
	pthread_mutex_t *lock = map(PAGE, MAP_SHARED, -1);
	pthread_mutexattr_t attr;
	pthread_mutexattr_init(&attr);
	pthread_mutexattr_setrobust(&attr, PTHREAD_MUTEX_ROBUST);
	pthread_mutexattr_setprotocol(&attr, protocol);
	CHECK(!pthread_mutex_init(lock, &attr));
	return lock;
}

static void *die_holding(void *lock)
{
	CHECK(!pthread_mutex_lock(lock));
	signals = 1;
	usleep(20000);
	return 0;
}

static void inherit_from_the_dead(pthread_mutex_t *lock)
{
	pthread_t t = start(die_holding, lock);
	while (!signals)
		sched_yield();
	CHECK(pthread_mutex_lock(lock) == EOWNERDEAD);
	join(t);
}

CASE(first_process_of_a_namespace)
{
	if (unshare(CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS))
		SKIP("no namespaces");
	pid_t pid = fork();
	if (!pid) {
		CHECK(getpid() == 1 && !raise(SIGTERM));
		inherit_from_the_dead(new_lock(PTHREAD_PRIO_NONE));
		int fd = create("f", PAGE);
		CHECK(!chroot("."));
		volatile char *view = map(PAGE, MAP_SHARED, fd);
		CHECK(write(open("/f", O_WRONLY), "x", 1) == 1 && *view == 'x');
		while (!fork())
			pause();
		setrlimit(RLIMIT_CORE, &(struct rlimit){0});
		*(volatile int *)0 = 0;
	}
	CHECK(WIFSIGNALED(reap(pid)));
}

static void *take_turns(void *lock)
{
	for (int i = 0; i < 50; i++) {
		CHECK(!pthread_mutex_lock(lock));
		long before = laps;
		usleep(100);
		laps = before + 1, SEE(pthread_self());
		CHECK(!pthread_mutex_unlock(lock));
	}
	return 0;
}

static void *time_out(void *lock)
{
	struct timespec soon;
	clock_gettime(CLOCK_REALTIME, &soon);
	CHECK(pthread_mutex_trylock(lock) == EBUSY && pthread_mutex_timedlock(lock, &soon) == ETIMEDOUT);
	return 0;
}

CASE(priority_inheriting_lock)
{
	pthread_mutex_t *lock = new_lock(PTHREAD_PRIO_INHERIT);
	pthread_t a = start(take_turns, lock), b = start(take_turns, lock);
	take_turns(lock), join(a), join(b);
	CHECK(laps == 150);
	inherit_from_the_dead(lock);
	join(start(time_out, lock));
}

static int condition, guard;

static long futex(int *word, int op, long value, const void *timeout, long expected)
{
	return syscall(SYS_futex, word, op | FUTEX_PRIVATE_FLAG, value, timeout, &guard, expected);
}

static void *wait_to_be_requeued(void *unused)
{
	CHECK(!futex(&condition, FUTEX_WAIT_REQUEUE_PI, 0, 0, 0) && (guard & FUTEX_TID_MASK) == gettid());
	long before = laps;
	usleep(1000);
	laps = before + 1, SEE(gettid());
	CHECK(!futex(&guard, FUTEX_UNLOCK_PI, 0, 0, 0));
	return 0;
}

CASE(requeue_to_a_priority_inheriting_lock)
{
	CHECK(futex(&condition, FUTEX_WAIT_REQUEUE_PI, 1, 0, 0) && errno == EAGAIN);
	CHECK(futex(&condition, FUTEX_WAIT_REQUEUE_PI, 0, &(struct timespec){0, 1}, 0) && errno == ETIMEDOUT);
	CHECK(futex(&condition, FUTEX_CMP_REQUEUE_PI, 1, 0, 1) && errno == EAGAIN);
	CHECK(!futex(&guard, FUTEX_LOCK_PI, 0, 0, 0));
	pthread_t waiters[] = {start(wait_to_be_requeued, 0), start(wait_to_be_requeued, 0), start(wait_to_be_requeued, 0)};
	for (long moved = 0, n; moved < 3; moved += n, usleep(1000))
		CHECK((n = futex(&condition, FUTEX_CMP_REQUEUE_PI, 1, (void *)INT32_MAX, 0)) >= 0);
	CHECK(!laps && !futex(&guard, FUTEX_UNLOCK_PI, 0, 0, 0));
	for (int i = 0; i < 3; i++)
		join(waiters[i]);
	CHECK(laps == 3 && !guard);
}

CASE(write_through_proc_mem)
{
	static const volatile int constant = 1;
	int fd = open("/proc/self/mem", O_RDWR);
	CHECK(pwrite(fd, &(long){42}, 8, (off_t)&laps) == 8 && laps == 42);
	CHECK(lseek(fd, (off_t)&constant, SEEK_SET) > 0 && write(fd, &(int){2}, 4) == 4 && constant == 2);
	pid_t pid = fork();
	if (!pid) {
		while (laps == 42) {}
		_exit(laps);
	}
	char path[40];
	sprintf(path, "/proc/%d/mem", pid);
	CHECK(pwrite(open(path, O_WRONLY), &(long){9}, 8, (off_t)&laps) == 8 && WEXITSTATUS(reap(pid)) == 9);
}
