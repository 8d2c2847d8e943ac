/* Has thousands of threads alive at once. */
#include <pthread.h>
#include <stdio.h>
#include <time.h>

enum { THREADS = 3000 };
static pthread_barrier_t all;
static long order;
static void *meet(void *n) { return pthread_barrier_wait(&all), __atomic_store_n(&order, order * 31 + (long)n, 0), n; }

int main(void)
{
	static pthread_t threads[THREADS];
	pthread_attr_t small;
	pthread_attr_init(&small), pthread_attr_setstacksize(&small, 64 << 10);
	pthread_barrier_init(&all, 0, THREADS);
	for (long i = 0; i < THREADS; i++)
		if (pthread_create(&threads[i], &small, meet, (void *)i))
			return 1;
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], 0);
	return printf("laps %lx %ld\n", order, clock()) < 0;
}
