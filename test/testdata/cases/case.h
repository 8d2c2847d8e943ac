/* A program runs the CASE that its argument names. If that returns, it prints
 * "ok" and a hash of all that was passed to SEE, which replay must reproduce. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PAGE 4096
#define RW (PROT_READ | PROT_WRITE)
#define CHECK(x) ((x) ? (void)0 : (dprintf(2, "%s:%d: %s (errno %d)\n", __FILE__, __LINE__, #x, errno), _exit(1)))
#define SEE(x) ({ __typeof__(x) seen_ = (x); see(&seen_, sizeof seen_); })
#define SKIP(why) (puts("skip: " why), exit(0))
#define CASE(name) \
	static void name(void); \
	__attribute__((constructor)) static void add_##name(void) { cases[ncases++] = (struct entry){#name, name}; } \
	static void name(void)

/* The cases are also built with -m32. These hide the differences in assembly and in a handler's context. */
#ifdef __i386__
#define BY_WIDTH(wide, narrow) narrow
#define REG_RIP REG_EIP
#define REG_RAX REG_EAX
#define XMM(context) ((struct _xmmreg *)((char *)(context)->fpregs + 112 + 160))
#else
#define BY_WIDTH(wide, narrow) wide
#define XMM(context) (context)->fpregs->_xmm
#endif
#define R BY_WIDTH("r", "e") /* begins a register's name */
#define Q BY_WIDTH("q", "l") /* ends an instruction's */

static struct entry { const char *name; void (*run)(void); } cases[64];
static int ncases;
static uint64_t hash;
static char *self;

static inline void see(const volatile void *p, size_t n)
{
	for (const volatile unsigned char *b = p; n--; b++)
		hash = (hash ^ *b) * 0x100000001b3;
}

static inline uint64_t now(void)
{
	struct timespec ts;
	CHECK(!clock_gettime(CLOCK_MONOTONIC, &ts));
	return ts.tv_sec * 1000000000ull + ts.tv_nsec;
}

static inline void pass(void)
{
	SEE(now());
	dprintf(1, "ok %016llx\n", (unsigned long long)hash);
	exit(0);
}

static inline void *map(size_t n, int flags, int fd)
{
	void *p = mmap(0, n, RW, flags | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
	CHECK(p != MAP_FAILED);
	return p;
}

static inline int create(const char *name, off_t size)
{
	int fd = open(name, O_RDWR | O_CREAT | O_TRUNC, 0600);
	CHECK(fd >= 0 && !ftruncate(fd, size));
	return fd;
}

static inline int reap(pid_t pid)
{
	int status;
	while (waitpid(pid, &status, 0) != pid)
		CHECK(errno == EINTR);
	return status;
}

static inline pthread_t start(void *(*f)(void *), void *arg)
{
	pthread_t t;
	CHECK(!pthread_create(&t, 0, f, arg));
	return t;
}

static inline void *join(pthread_t t)
{
	void *result;
	CHECK(!pthread_join(t, &result));
	return result;
}

static inline void on(int sig, void (*handler)(int, siginfo_t *, void *), int flags)
{
	CHECK(!sigaction(sig, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags}, 0));
}

static inline void mask(int how, int sig)
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, sig);
	CHECK(!pthread_sigmask(how, &set, 0));
}

static inline int blocked(int sig)
{
	sigset_t set;
	CHECK(!pthread_sigmask(SIG_BLOCK, 0, &set));
	return sigismember(&set, sig);
}

/* Sends SIGALRM every so many microseconds; 0 stops that. */
static inline void tick(long us) { CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){{0, us}, {0, us}}, 0)); }

static volatile int signals;
static inline void count(int sig, siginfo_t *info, void *context) { signals++; }

static sigjmp_buf escape;
static inline void leap(int sig, siginfo_t *info, void *context) { siglongjmp(escape, sig); }
/* The signal that evaluating x raises, or 0. Its handler must be leap. */
#define RAISED(x) ({ int sig_ = sigsetjmp(escape, 1); if (!sig_) (void)(x); sig_; })

int main(int argc, char **argv)
{
	self = argv[0];
	for (int i = 0; i < ncases && argc > 1; i++)
		if (!strcmp(argv[1], cases[i].name))
			cases[i].run(), pass();
	CHECK(argc == 1); /* what an exec runs */
	pass();
}
