/* Its array, in a program with a fixed address, covers the usual place of the agent. A timer interrupts its loop. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static volatile long grid[1L << 28];
static volatile int rung;

static void ring(int sig) { rung = sig; }

int main(void)
{
	long laps = 0;
	signal(SIGALRM, ring);
	ualarm(5000, 0);
	for (volatile long *cell = (long *)0x70000000; !rung; laps++)
		*cell += 1;
	printf("%d %ld\n", grid[((long *)0x70000000 - grid)] == laps, laps);
}
