// Threads that make no calls, so that they are switched in mid-loop, and then a crash.
#include <pthread.h>

volatile long rounds[2], wide[1024] __attribute__((aligned(4096)));

__attribute__((noinline, noclone)) void step(long who, long i) {
	if (i % 2000000 == 0)
		wide[who] = rounds[who]++ + 1;
}

void *spin(void *who) {
	for (long i = 0; i < 10000000; i++)
		step((long)who, i);
	return 0;
}

int main(void) {
	pthread_t other;
	pthread_create(&other, 0, spin, (void *)1);
	spin(0);
	pthread_join(other, 0);
	return *(volatile int *)rounds[0];
}
