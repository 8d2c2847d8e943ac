#include "case.h"
#include <spawn.h>

CASE(fork_and_wait)
{
	for (int i = 0; i < 5; i++)
		if (!fork())
			_exit(i);
	siginfo_t info;
	struct rusage usage;
	CHECK(!waitid(P_ALL, 0, &info, WEXITED));
	SEE(info.si_status);
	for (int status; wait4(-1, &status, 0, &usage) > 0;)
		SEE(status), SEE(usage);
}

CASE(vfork_shares_memory)
{
	static volatile uint64_t written;
	pid_t child = vfork();
	if (!child)
		written = now(), _exit(3);
	CHECK(written && WEXITSTATUS(reap(child)) == 3);
	SEE(written);
}

CASE(spawn)
{
	pid_t child;
	CHECK(!posix_spawn(&child, self, 0, 0, (char *[]){self, 0}, environ) && !reap(child));
	CHECK(posix_spawn(&child, "missing", 0, 0, (char *[]){self, 0}, environ) == ENOENT);
	CHECK(WEXITSTATUS(system("echo $$; exit 4")) == 4);
}

static int set(void *p) { return *(volatile int *)p = 1, 0; }

CASE(clone_shares_memory)
{
	static volatile int flag, tid;
	pid_t child = clone(set, map(16 * PAGE, MAP_PRIVATE, -1) + 16 * PAGE, CLONE_VM | CLONE_PARENT_SETTID | SIGCHLD, (void *)&flag, &tid);
	while (!flag)
		hash++;
	CHECK(tid == child && !reap(child));
}

CASE(clone_clears_the_id_of_a_process)
{
	static volatile int flag, tid = 1;
	pid_t child = clone(set, map(16 * PAGE, MAP_PRIVATE, -1) + 16 * PAGE, CLONE_VM | CLONE_CHILD_CLEARTID | SIGCHLD, (void *)&flag, 0, 0, &tid);
	CHECK(!reap(child) && !tid);
}

CASE(exec_of_a_descriptor)
{
	CHECK(execl("missing", "missing", NULL) == -1);
	CHECK(!fexecve(open(self, O_RDONLY | O_CLOEXEC), (char *[]){self, 0}, environ));
}

static void *count_up(void *p)
{
	for (;;)
		++*(volatile long *)p;
}

CASE(killed_in_mid_slice)
{
	for (int i = 0; i < 4; i++) {
		volatile long *p = map(PAGE, i & 1 ? MAP_SHARED : MAP_PRIVATE, -1);
		pid_t child = fork();
		if (!child) {
			if (i & 2)
				start(count_up, (void *)p);
			count_up((void *)p);
		}
		usleep(5000);
		CHECK(!kill(child, SIGKILL) && WTERMSIG(reap(child)) == SIGKILL);
		SEE(*p);
	}
}

CASE(killed_at_any_stage)
{
	for (int i = 0; i < 30; i++) {
		pid_t child = fork();
		if (!child) {
			close(1);
			execl(self, self, "spawn_threads", NULL);
		}
		usleep(i * i * 10);
		kill(child, SIGKILL), SEE(reap(child));
	}
}

static void *nothing(void *arg) { return arg; }

CASE(spawn_threads)
{
	for (int i = 0; i < 20; i++)
		join(start(nothing, 0));
}

CASE(crash_with_threads)
{
	static long n;
	pid_t child = fork();
	if (!child) {
		setrlimit(RLIMIT_CORE, &(struct rlimit){0});
		start(count_up, &n), usleep(1000), abort();
	}
	CHECK(WTERMSIG(reap(child)) == SIGABRT);
}

CASE(job_control)
{
	for (int i = 0; i < 4; i++) {
		static long private;
		int status, ready[2];
		CHECK(!pipe(ready));
		pid_t child = fork();
		if (!child) {
			if (i & 1)
				start(count_up, &private);
			CHECK(write(ready[1], "", 1) == 1);
			i & 2 ? (void)count_up(&private) : (void)sleep(100);
		}
		CHECK(read(ready[0], &status, 1) == 1);
		CHECK(!kill(child, SIGSTOP) && waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
		CHECK(!kill(child, SIGCONT) && waitpid(child, &status, WCONTINUED) == child && WIFCONTINUED(status));
		CHECK(!kill(child, SIGTERM) && WTERMSIG(reap(child)) == SIGTERM);
	}
}

CASE(signal_each_other_over_shared_memory)
{
	volatile long *p = map(PAGE, MAP_SHARED, -1);
	on(SIGUSR1, count, 0);
	pid_t parent = getpid(), child = fork();
	for (int round = 1; round <= 3; round++) {
		if (child)
			kill(child, SIGUSR1);
		while (signals < round)
			++*p;
		if (SEE(*p), !child)
			kill(parent, SIGUSR1);
	}
	CHECK(!child || !reap(child));
}

CASE(signal_each_other_in_parallel)
{
	on(SIGUSR1, count, 0);
	pid_t parent = getpid(), child = fork();
	for (int round = 1; round <= 4; round++) {
		if (child)
			kill(child, SIGUSR1);
		while (signals < round)
			hash++;
		if (!child)
			kill(parent, SIGUSR1);
	}
	CHECK(!child || !reap(child));
}
