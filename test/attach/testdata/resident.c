/* A service whose threads each keep doing one thing that attaching or detaching could disturb, and abort if it is.
 * Its arguments name the jobs, or it does the usual ones. For each line of input it waits until every job has gone on, and then answers. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

#define CHECK(x) ((x) ? (void)0 : (dprintf(2, "resident.c:%d: %s (errno %d)\n", __LINE__, #x, errno), abort()))
#define JOB(name) \
	static void name(volatile long *rounds); \
	__attribute__((constructor)) static void add_##name(void) { jobs[njobs++] = (struct job){#name, name}; } \
	static void name(volatile long *rounds)
enum { MILLISECOND = 1000000 };

static struct job { const char *name; void (*run)(volatile long *); volatile long rounds; int chosen; } jobs[32];
static int njobs;

static long now(void)
{
	struct timespec ts;
	CHECK(!clock_gettime(CLOCK_MONOTONIC, &ts));
	return ts.tv_sec * 1000000000 + ts.tv_nsec;
}

static pthread_t start(void *(*f)(void *), void *arg)
{
	pthread_t t;
	CHECK(!pthread_create(&t, 0, f, arg));
	return t;
}

static void unblock(int sig)
{
	sigset_t set;
	sigemptyset(&set), sigaddset(&set, sig);
	CHECK(!pthread_sigmask(SIG_UNBLOCK, &set, 0));
}

#define WAITS(call) ({ long began = now(); CHECK(call); CHECK(now() - began >= 3 * MILLISECOND); })

JOB(timeouts)
{
	int epoll = epoll_create1(0), ends[2];
	CHECK(!pipe(ends));
	for (struct timespec left;; ++*rounds) {
		WAITS(epoll_wait(epoll, &(struct epoll_event){}, 1, 3) == 0);
		WAITS(poll(&(struct pollfd){ends[0], POLLIN}, 1, 3) == 0);
		WAITS(!nanosleep(&(struct timespec){0, 3 * MILLISECOND}, &left));
		WAITS((left = (struct timespec){0, 3 * MILLISECOND}, !nanosleep(&left, &left)));
		WAITS(select(0, 0, 0, 0, &(struct timeval){0, 3000}) == 0);
		WAITS(sigtimedwait(&(sigset_t){}, 0, &(struct timespec){0, 3 * MILLISECOND}) == -1 && errno == EAGAIN);
	}
}

/* Were attaching or detaching to start one of these again, it would never end while they go on. */
#define LONG_WAIT(name, call) \
	JOB(name) \
	{ \
		int epoll = epoll_create1(0); \
		for (struct timespec left;; ++*rounds) { \
			long began = now(); \
			CHECK(call); \
			CHECK(now() - began >= 400 * MILLISECOND); \
			dprintf(1, #name " has ended\n"); \
		} \
	}
LONG_WAIT(long_epoll, epoll_wait(epoll, &(struct epoll_event){}, 1, 400) == 0)
LONG_WAIT(long_poll, poll(&(struct pollfd){epoll, POLLIN}, 1, 400) == 0)
LONG_WAIT(long_sleep, !usleep(400000))
LONG_WAIT(long_nap, (left = (struct timespec){0, 400 * MILLISECOND}, !nanosleep(&left, &left)))
LONG_WAIT(long_select, select(0, 0, 0, 0, &(struct timeval){0, 400000}) == 0)

static void *echo(void *end)
{
	for (long n;;) {
		struct pollfd ready = {(long)end, POLLIN};
		CHECK(poll(&ready, 1, -1) == 1 && ready.revents == POLLIN);
		CHECK(recvmsg((long)end, &(struct msghdr){.msg_iov = &(struct iovec){&n, sizeof n}, .msg_iovlen = 1}, 0) == sizeof n);
		CHECK(write((long)end, &n, sizeof n) == sizeof n);
	}
}

JOB(echoes)
{
	int ends[2];
	CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	start(echo, (void *)(long)ends[1]);
	for (long n, back;; ++*rounds) {
		n = *rounds;
		CHECK(write(ends[0], &n, sizeof n) == sizeof n && read(ends[0], &back, sizeof back) == sizeof back && back == n);
		if (n % 16 == 0)
			usleep(200);
	}
}

enum { BULK = 300 << 10 };

static void *drain(void *end)
{
	static unsigned char got[BULK / 3];
	for (long done = 0;; done = (done + sizeof got) % BULK) {
		CHECK(recv((long)end, got, sizeof got, MSG_WAITALL) == sizeof got);
		for (long i = 0; i < sizeof got; i += 997)
			CHECK(got[i] == (done + i) % 251);
		usleep(1000);
	}
}

JOB(transfers)
{
	static unsigned char sent[BULK];
	int ends[2];
	for (int i = 0; i < BULK; i++)
		sent[i] = i % 251;
	CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	start(drain, (void *)(long)ends[1]);
	for (;; ++*rounds) {
		CHECK(write(ends[0], sent, BULK) == BULK);
		CHECK(writev(ends[0], (struct iovec[]){{sent, 1000}, {sent + 1000, BULK - 1000}}, 2) == BULK);
		usleep(3000);
	}
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static long token;

static void pass_token(long mine)
{
	pthread_mutex_lock(&lock);
	while (token % 2 != mine)
		CHECK(!pthread_cond_wait(&changed, &lock));
	token++;
	pthread_cond_signal(&changed), pthread_mutex_unlock(&lock);
}

static void *pass_back(void *unused)
{
	for (;;)
		pass_token(1);
}

JOB(locks)
{
	for (start(pass_back, 0);; ++*rounds) {
		pass_token(0);
		if (*rounds % 16 == 0)
			usleep(200);
	}
}

JOB(arithmetic)
{
	for (;; ++*rounds, usleep(4000)) {
		double sum = 0;
		long n = 1000000 + *rounds % 7, check = 0;
		for (long i = 1; i <= n; i++, ({ __asm__ volatile("" : "+r"(check), "+x"(sum)); }))
			sum += i, check += 2 * i;
		CHECK(sum == n * (n + 1) / 2 && check == n * (n + 1));
	}
}

JOB(clocks)
{
	for (unsigned long count = 0, time = 0;; ++*rounds, usleep(1000))
		for (int i = 0; i < 300; i++) {
			unsigned long later = i % 30 ? count : __rdtsc(), then = now();
			CHECK(later >= count && then >= time && sched_getcpu() >= 0);
			count = later, time = then;
		}
}

static volatile long received;

static void receive(int sig, siginfo_t *info, void *context)
{
	CHECK(info->si_code == SI_QUEUE && info->si_pid == getpid() && info->si_value.sival_ptr == (void *)received);
	received++;
}

static void *take_signals(void *unused)
{
	for (unblock(SIGRTMIN);; usleep(300))
		for (long until = now() + 100000; now() < until;)
			;
}

JOB(signals)
{
	CHECK(!sigaction(SIGRTMIN, &(struct sigaction){.sa_sigaction = receive, .sa_flags = SA_SIGINFO}, 0));
	for (pthread_t taker = start(take_signals, 0);; ++*rounds) {
		struct sigaction action;
		CHECK(!pthread_sigqueue(taker, SIGRTMIN, (union sigval){.sival_ptr = (void *)*rounds}));
		while (received <= *rounds)
			usleep(300);
		CHECK(!sigaction(SIGRTMIN, 0, &action) && action.sa_sigaction == receive && !sigaction(SIGSYS, 0, &action) && action.sa_handler == SIG_DFL);
		CHECK(!pthread_sigmask(SIG_BLOCK, 0, &action.sa_mask) && sigismember(&action.sa_mask, SIGSYS) && sigismember(&action.sa_mask, SIGINT));
	}
}

static __thread sigjmp_buf escape;

static void leap(int sig) { siglongjmp(escape, 1); }

JOB(faults)
{
	volatile char *page = mmap(0, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(signal(SIGSEGV, leap) == SIG_DFL);
	for (unblock(SIGSEGV);; ++*rounds, usleep(1000))
		if (!sigsetjmp(escape, 1))
			CHECK(*page && 0);
}

static void *give_back(void *n) { return n; }

JOB(threads)
{
	for (void *result;; ++*rounds, usleep(1000))
		CHECK(!pthread_join(start(give_back, (void *)*rounds), &result) && result == (void *)*rounds);
}

JOB(children)
{
	for (int status;; ++*rounds, usleep(3000)) {
		pid_t child = *rounds % 2 ? fork() : vfork();
		if (!child)
			_exit(getppid() > 1 ? 7 : 8);
		CHECK(waitpid(child, &status, 0) == child && status == 7 << 8);
	}
}

/* A child that is in an exec does end with a recorder that is killed. */
JOB(extra_programs)
{
	for (;; ++*rounds)
		CHECK(system("exit 7") == 7 << 8);
}

static int confined;

static void confine(void)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getpriority, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EDOM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_DUMPABLE, 0));
	CHECK(!syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &(struct sock_fprog){4, code}));
	confined = 1;
}

static void *work(void *job)
{
	((struct job *)job)->run(&((struct job *)job)->rounds);
	return 0;
}

struct account { long balance; };

static void crash(struct account *account)
{
	account->balance++; /* the line of the crash */
}

int main(int argc, char **argv)
{
	sigset_t all;
	sigfillset(&all), sigdelset(&all, SIGTERM);
	CHECK(!pthread_sigmask(SIG_BLOCK, &all, 0));
	for (int i = 0; i < njobs; i++) {
		jobs[i].chosen = argc == 1 && strncmp(jobs[i].name, "long_", 5) && strncmp(jobs[i].name, "extra_", 6);
		for (int arg = 1; arg < argc; arg++)
			jobs[i].chosen |= !strcmp(argv[arg], jobs[i].name);
		if (jobs[i].chosen)
			start(work, &jobs[i]);
	}
	for (char line[64]; fgets(line, sizeof line, stdin);) {
		if (!strcmp(line, "crash\n"))
			crash(getenv("NO_SUCH_VARIABLE") ? malloc(8) : 0);
		if (!strcmp(line, "confine\n"))
			confine();
		if (!strcmp(line, "ring\n"))
			CHECK(syscall(SYS_io_uring_setup, 4, (char[120]){}) >= 0);
		if (!strcmp(line, "no ring\n"))
			CHECK(syscall(SYS_io_uring_setup, 4, (char[120]){}) == -1 && errno == ENOSYS);
		if (!strcmp(line, "starve\n") && !fork()) /* a child in which reprise finds no room */
			for (setrlimit(RLIMIT_AS, &(struct rlimit){0, 0}), prctl(PR_SET_PDEATHSIG, SIGKILL), write(1, "starved\n", 8);;)
				pause();
		CHECK(!confined || (syscall(SYS_getpriority, 0, 0) == -1 && errno == EDOM && prctl(PR_GET_DUMPABLE) == 0));
		for (int i = 0; i < njobs; i++)
			for (long seen = jobs[i].rounds, began = now(); jobs[i].chosen && jobs[i].rounds < seen + 2; usleep(500))
				if (now() - began > 30000L * MILLISECOND)
					dprintf(2, "resident.c: %s is stuck\n", jobs[i].name), abort();
		dprintf(1, "%ld %s", now(), line);
	}
	CHECK(feof(stdin));
}
