/* Threads race with each kind of instruction that a debug register can stop at, while a timer's signal comes in between. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <time.h>

static volatile long plain, ticks;
static long updated, block[64];
static struct timespec now;

static void tick(int sig) { ticks++; }

static void *work(void *arg)
{
	for (int i = 0; i < 30; i++) {
		long *to = block, count = 64;
		plain = plain * 3 + (long)arg;
		__asm__ volatile("addq %1, %0" : "+m"(updated) : "r"(plain));
		__asm__ volatile("rep stosq" : "+D"(to), "+c"(count) : "a"(plain) : "memory");
		plain += block[20];
		clock_gettime(CLOCK_MONOTONIC, &now); /* reprise's own code writes this */
		plain += now.tv_nsec;
	}
	return arg;
}

int main(void)
{
	pthread_t threads[3];
	signal(SIGALRM, tick);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 5000}, {0, 5000}}, 0);
	for (long i = 0; i < 3; i++)
		pthread_create(&threads[i], 0, work, (void *)i);
	for (int i = 0; i < 3; i++)
		pthread_join(threads[i], 0);
	printf("run %s: %ld %ld %ld\n", getenv("REPRISE_HUNT_RUN"), plain, updated, ticks);
}
