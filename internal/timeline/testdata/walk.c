/* Short runs that a test can single-step whole, between begin and end. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

volatile unsigned long watched, ticks;
volatile unsigned long *shared;
char text[200];
pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

__attribute__((noinline)) void begin(void) { __asm__ volatile(""); }
__attribute__((noinline)) void end(void) { __asm__ volatile(""); }

static unsigned long collatz(unsigned long n)
{
	return n <= 1 ? 0 : 1 + collatz(n % 2 ? 3 * n + 1 : n / 2);
}

static void compute(int rounds)
{
	for (int i = 0; i < rounds; i++) {
		struct timespec now;
		clock_gettime(CLOCK_MONOTONIC, &now);
		watched += collatz(now.tv_nsec % 20) + __rdtsc() % 3;
		getrandom((void *)&watched, 1, 0);
		void *to = text;
		unsigned long n = sizeof text;
		__asm__ volatile("rep stosb; pushf; popf" : "+D"(to), "+c"(n) : "a"(i) : "memory");
	}
}

static void *worker(void *arg)
{
	for (int i = 0; i < 4; i++) {
		pthread_mutex_lock(&lock);
		compute(1);
		sched_yield();
		pthread_mutex_unlock(&lock);
	}
	return arg;
}

static void handler(int sig)
{
	watched += sig;
	ticks++;
	if (sig == SIGSEGV)
		mprotect((void *)shared, 4096, PROT_READ | PROT_WRITE);
}

static void *spin(void *arg)
{
	while (ticks < 12)
		watched++;
	return arg;
}

/* This loop is slow enough for a counter to stay. */
static void *plod(void *arg)
{
	for (; ticks < 60; watched++)
		__asm__ volatile("fld1; fsin; fsin; fstp %st(0)");
	return arg;
}

int main(int argc, char **argv)
{
	pthread_t threads[2];
	shared = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	signal(SIGUSR1, handler);
	signal(SIGALRM, handler);
	signal(SIGSEGV, handler);
	begin();
	if (!strcmp(argv[1], "single")) {
		compute(12);
	} else if (!strcmp(argv[1], "threads")) {
		for (int i = 0; i < 2; i++)
			pthread_create(&threads[i], 0, worker, 0);
		for (int i = 0; i < 2; i++)
			pthread_join(threads[i], 0);
	} else if (!strcmp(argv[1], "signals")) {
		for (int i = 0; i < 5; i++) {
			raise(SIGUSR1);
			compute(1);
			mprotect((void *)shared, 4096, PROT_READ);
			++*shared;
			setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 1000}, 0);
			nanosleep(&(struct timespec){.tv_nsec = 20000000}, 0);
		}
	} else if (!strcmp(argv[1], "processes")) {
		for (int i = 0; i < 4; i++) {
			if (!fork()) {
				*shared += getpid();
				_exit(0);
			}
			wait(0);
			watched += *shared;
			compute(1);
		}
	} else {
		setitimer(ITIMER_REAL, &(struct itimerval){{0, 5000}, {0, 5000}}, 0);
		void *(*loop)(void *) = strcmp(argv[1], "plod") ? spin : plod;
		pthread_create(&threads[0], 0, loop, 0);
		loop(0);
		pthread_join(threads[0], 0);
	}
	end();
	printf("%lu\n", watched);
}
