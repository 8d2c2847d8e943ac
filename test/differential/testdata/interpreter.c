/* Runs the scenario in $SCENARIO, as the actor that its argument names, or else as actor 0.
 *
 * Each line of a scenario is "ACTOR OPERATION ARGUMENT...". An actor is a thread or a process, and runs its own
 * lines in order. It prints what Linux defines as "LINE OPERATION: RESULT", and what may vary after a "~". */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* Each actor has a real-time signal of its own, which bounds their number. */
enum { PAGE = 4096, RW = PROT_READ | PROT_WRITE, MOST_ACTORS = 28, MOST_LINES = 2048, MOST_WORDS = 8 };

struct line {
	int actor;
	const char *name, *words[MOST_WORDS];
};

static struct operation {
	const char *name;
	void (*run)(const struct line *);
} operations[64];
static int noperations;

static struct line lines[MOST_LINES];
static int nlines;
static char *program;

static __thread struct actor {
	int id, at;
	int muted;  /* it will be killed at some point, so nothing that it could print is defined */
	int noisy;  /* a handler may cut its calls short */
	int file;   /* the one that it maps, or 0 */
	timer_t timer;
	int most_ticks; /* of the timer, or 0 */
	volatile int handled;
	volatile unsigned long values; /* a hash of those that signals have brought */
	size_t used;
	char text[PIPE_BUF];
} me;

#define OPERATION(name) \
	static void run_##name(const struct line *line); \
	__attribute__((constructor)) static void add_##name(void) { operations[noperations++] = (struct operation){#name, run_##name}; } \
	static void run_##name(const struct line *line)
#define NUMBER(i) atol(line->words[i])
#define IS(i, word) (!strcmp(line->words[i], word))
#define CHECK(x) ((x) ? (void)0 : (dprintf(2, "line %d, %s:%d: %s (errno %d)\n", me.at + 1, __FILE__, __LINE__, #x, errno), _exit(99)))
/* The result of a call as the kernel gives it. */
#define RESULT(call) ({ long r_ = (long)(call); r_ == -1 ? -errno : r_; })
#define RETRY(call) ({ long n_; do n_ = RESULT(call); while (n_ == -EINTR && me.noisy); n_; })

static uint64_t mix(uint64_t hash, uint64_t value) { return (hash ^ value) * 0x100000001b3 + 1; }

static long long now(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1000000000LL + t.tv_nsec;
}

static struct timespec microseconds(long long us) { return (struct timespec){us / 1000000, us % 1000000 * 1000}; }

static void doze(long us)
{
	for (struct timespec end = microseconds(now() / 1000 + us); clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, 0);)
		continue;
}

static void *allocate(size_t size)
{
	void *p = mmap(0, size, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	CHECK(p != MAP_FAILED);
	return p;
}

static void mask(int how, int sig)
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, sig);
	CHECK(!pthread_sigmask(how, &set, 0));
}

/* A write of at most PIPE_BUF is never mixed with another actor's. */
static void flush(void)
{
	if (me.used)
		CHECK(RETRY(write(1, me.text, me.used)) == (long)me.used);
	me.used = 0;
}

__attribute__((format(printf, 2, 3))) static void print(const char *prefix, const char *format, ...)
{
	if (me.muted)
		return;
	if (me.used > sizeof me.text - 512)
		flush();
	va_list args;
	va_start(args, format);
	me.used += sprintf(me.text + me.used, "%s%d %s: ", prefix, me.at + 1, lines[me.at].name);
	me.used += vsprintf(me.text + me.used, format, args);
	me.text[me.used++] = '\n';
	va_end(args);
}

#define certain(...) print("", __VA_ARGS__)
#define varies(...) print("~", __VA_ARGS__)

/* The tester sets a breakpoint on begin_line, and a watchpoint on lines_begun. */
volatile long lines_begun;
__attribute__((noipa)) void begin_line(int at) { __atomic_fetch_add(&lines_begun, 1, __ATOMIC_RELAXED), me.at = at; }

static void *act(void *id)
{
	me = (struct actor){.id = (long)id};
	/* A signal for the whole process must find only one thread that takes it, or it would cut another's call short. */
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, SIGCHLD);
	for (int i = 0; i < MOST_ACTORS; i++)
		sigaddset(&set, SIGRTMIN + i);
	CHECK(!pthread_sigmask(SIG_BLOCK, &set, 0));
	for (int at = 0; at < nlines; at = me.at + 1) {
		while (at < nlines && lines[at].actor != me.id)
			at++;
		if (at == nlines)
			break;
		begin_line(at);
		const struct operation *o = operations;
		for (; strcmp(o->name, lines[at].name); o++)
			CHECK(o + 1 < operations + noperations);
		o->run(&lines[at]);
	}
	flush();
	return id;
}

#include "actors.h"
#include "sync.h"
#include "transfers.h"
#include "signals.h"
#include "mappings.h"
#include "resources.h"

int main(int argc, char **argv)
{
	CHECK(getenv("SCENARIO"));
	program = argv[0];
	for (char *rest = strdup(getenv("SCENARIO")), *text; (text = strsep(&rest, "\n")) && *text; nlines++) {
		CHECK(nlines < MOST_LINES);
		struct line *line = &lines[nlines];
		line->actor = atoi(strsep(&text, " "));
		line->name = strsep(&text, " ");
		for (int i = 0; i < MOST_WORDS; i++)
			line->words[i] = text ? strsep(&text, " ") : "";
	}
	act((void *)(argc > 1 ? atol(argv[1]) : 0));
	return 0;
}
