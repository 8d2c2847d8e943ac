// Each line that a test stops at has a tag. A timer's signals and a second thread come in between.
#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>
#include <unistd.h>

static jmp_buf rescue;
static volatile long total, ticks, rounds = 3000000;
static long table[2560] __attribute__((aligned(4096))); // To watch it slows every write to its pages.

__attribute__((noipa)) static int square(int n)
{
	return n * n; // square
} // square-end

__attribute__((noipa)) static int factorial(int n)
{
	if (n < 2) // test
		return 1; // base
	int below = factorial(n - 1); // recurse
	return n * below; // multiply
} // factorial-end

__attribute__((noipa)) static void give_up(void)
{
	longjmp(rescue, 1); // jump
}

static inline __attribute__((always_inline)) void bump(long by)
{
	total += by; // bump
	total *= 2; // double
} // bump-end

static void tick(int signal) { ticks++; }

static void *company(void *unused)
{
	for (;;)
		square(usleep(500)); // company
}

static void *(*volatile start)(void *) = company;
static int (*volatile operation)(int) = square;

int main(int argc, char **argv)
{
	pthread_t thread;
	signal(SIGALRM, tick); // first
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL); // timer
	pthread_create(&thread, NULL, start, NULL); // thread
	total = factorial(3); // factorial
	while (rounds > 0) rounds--; // spin
	for (int i = 0; i < 2; i++) // for
		total += operation(i); // indirect
	switch (total) { // switch
	case 3: total = 30; break;
	case 4: total += 41; break;
	case 5: total -= 52; break;
	case 6: total *= 63; break;
	case 7: total ^= 74; break; // case
	case 8: total /= 85; break;
	}
	bump(5); // inline
	if (!setjmp(rescue)) // setjmp
		give_up(); // give-up
	table[2559] = total; // table
	if (argc > 1) { // plugin
		void *plugin = dlopen(argv[1], RTLD_NOW);
		total = ((int (*)(int))dlsym(plugin, "triple"))(14); // call-plugin
		dlclose(plugin);
	}
	dprintf(1, "total %ld\n", total); // print
	return 0; // return
} // main-end
