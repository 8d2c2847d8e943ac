/* Threads that block, and so pass the turn within the agent, while other things happen to them. */
#include "case.h"
#include <linux/futex.h>
#include <sys/epoll.h>

#define MS 1000000ul

static long futex(volatile int *word, int op, int value, const void *timeout, volatile int *other, int third)
{
	long result = syscall(SYS_futex, word, op | FUTEX_PRIVATE_FLAG, value, timeout, other, third);
	return result < 0 ? -errno : result;
}

/* Nothing precedes the instruction that a jump could replace, so this call always stops for the recorder. */
long traced_call(long a, long b, long c, long d, long e, long nr);
#ifdef __i386__
long traced_call(long a, long b, long c, long d, long e, long nr) { return syscall(nr, a, b, c, d, e); } /* as all do */
#else
__asm__("traced_call: mov %rcx, %r10; mov %r9, %rax; jmp 1f; .byte 0xcc; 1: syscall; ret");
#endif

static void *idle(void *arg)
{
	for (;;)
		pause();
	return arg;
}

/* Makes the process multithreaded, and gives the C library's sites their detours. */
static void warm_up(void)
{
	int word = 0, ends[2];
	char c;
	start(idle, 0);
	CHECK(!pipe(ends));
	for (int i = 0; i < 2; i++) {
		CHECK(write(ends[1], "x", 1) == 1 && poll(&(struct pollfd){ends[0], POLLIN}, 1, 1) == 1 && read(ends[0], &c, 1) == 1);
		CHECK(!futex(&word, FUTEX_WAKE, 1, 0, 0, 0) && !usleep(1));
		epoll_wait(-1, 0, 0, 0);
	}
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int whose_go;
static __thread long own;

static void *take_turns(void *arg)
{
	double sum = own = (long)arg;
	for (int i = 0; i < 500; i++) {
		pthread_mutex_lock(&lock);
		while (whose_go != (long)arg)
			pthread_cond_wait(&changed, &lock);
		whose_go = (whose_go + 1) % 3;
		SEE(sum = sum / 2 + own++ + now() % 7);
		pthread_cond_broadcast(&changed);
		pthread_mutex_unlock(&lock);
	}
	CHECK(own == (long)arg + 500);
	return 0;
}

CASE(threads_take_turns)
{
	pthread_t a = start(take_turns, (void *)1), b = start(take_turns, (void *)2);
	take_turns(0);
	join(a);
	join(b);
}

static int there[2], back[2];

static void *echo(void *arg)
{
	for (uint64_t n; read(there[0], &n, sizeof n) == sizeof n;)
		CHECK(write(back[1], &n, sizeof n) == sizeof n);
	return arg;
}

static void ping(int times)
{
	for (int i = 0; i < times; i++) {
		uint64_t sent = now(), got;
		CHECK(write(there[1], &sent, sizeof sent) == sizeof sent && read(back[0], &got, sizeof got) == sizeof got && got == sent);
		SEE(got);
	}
}

static pthread_t start_echo(void)
{
	CHECK(!pipe2(there, O_CLOEXEC) && !pipe2(back, O_CLOEXEC));
	return start(echo, 0);
}

CASE(pipes_between_threads)
{
	pthread_t t = start_echo();
	ping(1000);
	close(there[1]);
	join(t);
}

CASE(pipes_under_a_timer)
{
	on(SIGALRM, count, SA_RESTART);
	start_echo();
	for (tick(300); signals < 100;)
		ping(10);
	tick(0);
}

CASE(pipes_while_children_come_and_go)
{
	start_echo();
	for (int i = 0; i < 12; i++) {
		ping(20);
		pid_t pid = i % 2 ? fork() : vfork();
		if (!pid && i % 2) { /* its agent is a copy of one in which threads wait */
			start_echo();
			ping(20);
		}
		if (!pid)
			_exit(0);
		CHECK(!reap(pid));
	}
}

CASE(pipes_under_job_control)
{
	int *rounds = map(PAGE, MAP_SHARED, -1), status;
	pid_t pid = fork();
	if (!pid)
		for (start_echo();; ++*(volatile int *)rounds)
			ping(1);
	for (int i = 0; i < 20; i++) {
		for (int seen = *rounds; *(volatile int *)rounds < seen + 5;)
			usleep(100);
		CHECK(!kill(pid, SIGSTOP) && waitpid(pid, &status, WUNTRACED) == pid && WIFSTOPPED(status) && !kill(pid, SIGCONT));
	}
	CHECK(!kill(pid, SIGKILL) && reap(pid) == SIGKILL);
}

CASE(stopped_and_killed_while_switching)
{
	for (int i = 0; i < 15; i++) {
		int status, ready[2];
		CHECK(!pipe(ready));
		pid_t pid = fork();
		if (!pid)
			for (start_echo(), ping(10), write(ready[1], "x", 1);;)
				ping(1);
		CHECK(read(ready[0], &status, 1) == 1);
		CHECK(!kill(pid, SIGSTOP) && waitpid(pid, &status, WUNTRACED) == pid && !kill(pid, SIGCONT));
		usleep(200 * i);
		CHECK(!kill(pid, SIGKILL) && reap(pid) == SIGKILL);
	}
}

static volatile int word, second_word, woken;

static void *wait_on_word(void *arg)
{
	CHECK(!futex(&word, FUTEX_WAIT, 0, 0, 0, 0));
	__sync_fetch_and_add(&woken, 1);
	return arg;
}

/* Moving the waiters to the futex that they are on counts them. */
static void start_waiters(pthread_t *threads, int n)
{
	for (int i = 0; i < n; i++)
		threads[i] = start(wait_on_word, 0);
	while (futex(&word, FUTEX_CMP_REQUEUE, 0, (void *)100, &word, 0) != n)
		usleep(500);
}

CASE(futexes_wake_as_many_as_asked)
{
	pthread_t threads[7];
	warm_up();
	start_waiters(threads, 7);
	CHECK(futex(&word, FUTEX_WAIT, 1, 0, 0, 0) == -EAGAIN);
	CHECK(futex(&word, FUTEX_WAIT, 0, &(struct timespec){0, -1}, 0, 0) == -EINVAL);
	CHECK(futex(&word, FUTEX_WAIT, 0, &(struct timespec){0, MS}, 0, 0) == -ETIMEDOUT);
	CHECK(futex(&word, FUTEX_WAKE, 2, 0, 0, 0) == 2);
	CHECK(traced_call((long)&word, FUTEX_WAKE_PRIVATE, 1, 0, 0, SYS_futex) == 1);
	CHECK(futex(&word, FUTEX_CMP_REQUEUE, 1, (void *)2, &second_word, 1) == -EAGAIN);
	CHECK(futex(&word, FUTEX_CMP_REQUEUE, 1, (void *)2, &second_word, 0) == 3);
	while (woken < 4)
		usleep(500);
	/* Its second futex is woken only if the old value there is 1, which it is not. */
	CHECK(futex(&word, FUTEX_WAKE_OP, 5, (void *)5, &second_word, FUTEX_OP(FUTEX_OP_SET, 1, FUTEX_OP_CMP_EQ, 1)) == 1);
	CHECK(futex(&word, FUTEX_WAKE_OP, 5, (void *)1, &second_word, FUTEX_OP(FUTEX_OP_ADD, 1, FUTEX_OP_CMP_EQ, 1)) == 1);
	CHECK(futex(&second_word, FUTEX_WAKE, 100, 0, 0, 0) == 1 && second_word == 2);
	for (int i = 0; i < 7; i++)
		join(threads[i]);
}

static pthread_t main_thread;

static void *pester(void *sig)
{
	for (;; usleep(3000))
		pthread_kill(main_thread, (long)sig);
	return 0;
}

/* Each wait would never end if a signal started its timeout again. */
CASE(timeouts_under_ignored_signals)
{
	int epoll = epoll_create1(0);
	struct timespec length = {0, 30 * MS};
	warm_up();
	main_thread = pthread_self();
	start(pester, (void *)SIGURG);
	uint64_t began = now();
	CHECK(!nanosleep(&length, 0) && now() - began >= 30 * MS);
	CHECK(!poll(0, 0, 30) && now() - began >= 60 * MS);
	CHECK(!epoll_wait(epoll, &(struct epoll_event){0}, 1, 30) && now() - began >= 90 * MS);
	CHECK(futex(&word, FUTEX_WAIT, 0, &length, 0, 0) == -ETIMEDOUT && now() - began >= 120 * MS);
}

static void *signal_and_discard(void *arg)
{
	for (;; usleep(3000))
		pthread_kill(main_thread, SIGUSR1), signal(SIGUSR1, SIG_IGN);
	return 0;
}

/* The signal is gone by the time that the thread which it has woken gets the turn. */
CASE(discarded_signals_interrupt_nothing)
{
	signal(SIGUSR1, SIG_IGN);
	main_thread = pthread_self();
	start(signal_and_discard, 0);
	CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, there));
	CHECK(!setsockopt(there[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 20000}, sizeof(struct timeval)));
	for (int i = 0; i < 2; i++) {
		CHECK(!epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, 20));
		CHECK(recv(there[0], &(char){0}, 1, 0) < 0 && errno == EAGAIN);
	}
}

CASE(handlers_interrupt_waits)
{
	struct timespec left;
	char c;
	warm_up();
	CHECK(!pipe(there));
	on(SIGUSR1, count, 0);
	main_thread = pthread_self();
	start(pester, (void *)SIGUSR1);
	CHECK(read(there[0], &c, 1) < 0 && errno == EINTR);
	CHECK(futex(&word, FUTEX_WAIT, 0, 0, 0, 0) == -EINTR);
	CHECK(poll(0, 0, -1) < 0 && errno == EINTR);
	uint64_t began = now();
	CHECK(nanosleep(&(struct timespec){100, 0}, &left) && errno == EINTR);
	uint64_t slept = 100000 * MS - left.tv_sec * 1000 * MS - left.tv_nsec;
	CHECK(left.tv_sec > 0 && left.tv_sec <= 100 && (int64_t)slept <= (int64_t)(now() - began));
	SEE(left);
}

static struct pollfd polled[2];

static void *change_and_write(void *arg)
{
	usleep(20000);
	polled[1].events = POLLPRI;
	CHECK(write(there[1], "x", 1) == 1);
	return arg;
}

CASE(outputs_spare_what_the_kernel_left)
{
	warm_up();
	CHECK(!pipe(there));
	polled[0] = (struct pollfd){there[0], POLLIN};
	polled[1] = (struct pollfd){-1, POLLIN};
	pthread_t t = start(change_and_write, 0);
	CHECK(poll(polled, 2, -1) == 1 && polled[0].revents == POLLIN);
	join(t);
	CHECK(polled[1].events == POLLPRI);
}

CASE(blocked_read_into_bad_memory)
{
	void *page = map(PAGE, MAP_PRIVATE, -1);
	warm_up();
	CHECK(!pipe(there) && !mprotect(page, PAGE, PROT_READ));
	on(SIGSEGV, count, 0);
	mask(SIG_BLOCK, SIGSEGV);
	start(change_and_write, 0);
	CHECK(read(there[0], page, 1) < 0 && errno == EFAULT && blocked(SIGSEGV) && !signals);
}

static volatile int jobs = 4;

static void *do_jobs(void *arg)
{
	while (jobs) {
		usleep(100);
		pthread_mutex_lock(&lock);
		jobs--;
		pthread_mutex_unlock(&lock);
	}
	return arg;
}

/* The lock is free only between two calls of the thread that has the turn. */
CASE(woken_thread_gets_the_lock)
{
	pthread_t t = start(do_jobs, 0);
	while (jobs) {
		pthread_mutex_lock(&lock);
		sched_yield();
		pthread_mutex_unlock(&lock);
	}
	join(t);
}

/* Linux hands such a lock to its waiter, though the owner asks for it again at once. */
CASE(priority_lock_goes_to_its_waiter)
{
	pthread_mutexattr_t inherit;
	CHECK(!pthread_mutexattr_init(&inherit) && !pthread_mutexattr_setprotocol(&inherit, PTHREAD_PRIO_INHERIT));
	CHECK(!pthread_mutex_init(&lock, &inherit) && !pthread_mutex_lock(&lock));
	int before = jobs;
	pthread_t t = start(do_jobs, 0);
	while (lock.__data.__lock >= 0) /* FUTEX_WAITERS */
		usleep(1000);
	CHECK(!pthread_mutex_unlock(&lock) && (lock.__data.__lock || jobs < before));
	CHECK(!pthread_mutex_lock(&lock) && jobs < before && !pthread_mutex_unlock(&lock));
	join(t);
}

static void *compute(void *arg)
{
	while (!word)
		own++;
	return (void *)own;
}

CASE(pipes_beside_a_thread_that_makes_no_call)
{
	start_echo();
	pthread_t t = start(compute, 0);
	ping(4);
	word = 1;
	SEE(join(t));
}

static void *check_cores(void *expected)
{
	cpu_set_t own;
	CHECK(!sched_getaffinity(0, sizeof own, &own) && CPU_EQUAL(&own, (cpu_set_t *)expected));
	return 0;
}

/* Threads that switch this often are kept on one core. */
CASE(affinity_stays_as_it_was)
{
	cpu_set_t before;
	CHECK(!sched_getaffinity(0, sizeof before, &before));
	pipes_between_threads();
	join(start(check_cores, &before));
	pipes_between_threads();
	check_cores(&before);
}
