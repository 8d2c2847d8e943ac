// Counts up to its first argument, and spins for as many milliseconds as its second says.
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <signal.h>

volatile long total, spins;
static volatile sig_atomic_t rang;

static void ring(int sig) { rang = sig; }

__attribute__((noinline)) void add(long n) { total += n; }

int main(int argc, char **argv) {
	for (long n = 1; n <= atol(argv[1]); n++)
		add(n);
	printf("total %ld\n", total);
	fflush(stdout);
	if (argc > 2) {
		signal(SIGALRM, ring);
		setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 1000 * atol(argv[2])}, NULL);
		while (!rang)
			spins++;
	}
	return 3;
}
