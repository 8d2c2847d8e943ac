/* Three threads pass a baton round argv[1] times. Each waits in its own way: with pause, with sched_yield, or with neither. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum { PAUSE, YIELD, BARE, THREADS };

static atomic_long baton;
static long rounds, spins[THREADS];

static void *run(void *kind)
{
	long me = (long)kind, count = 0;
	for (long round = 0; round < rounds; round++, baton++)
		for (; baton % THREADS != me; count++)
			if (me == PAUSE)
				__builtin_ia32_pause();
			else if (me == YIELD)
				sched_yield();
	spins[me] = count;
	return 0;
}

int main(int argc, char **argv)
{
	pthread_t threads[THREADS];
	rounds = atol(argv[1]);
	for (long i = 0; i < THREADS; i++)
		pthread_create(&threads[i], 0, run, (void *)i);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], 0);
	printf("laps %ld %ld %ld\n", spins[PAUSE], spins[YIELD], spins[BARE]);
}
