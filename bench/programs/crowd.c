/* Starts argv[1] threads, parks them all at a barrier, and joins them, argv[2] times. */
#include <err.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

static pthread_barrier_t everyone;
static atomic_long woken;

static void *park(void *unused)
{
	pthread_barrier_wait(&everyone);
	return (void *)woken++;
}

int main(int argc, char **argv)
{
	int count = atoi(argv[1]);
	unsigned long order = 0;
	pthread_t *threads = calloc(count, sizeof *threads);
	pthread_attr_t small;
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 64 << 10);
	pthread_barrier_init(&everyone, 0, count);
	for (int round = atoi(argv[2]); round > 0; round--) {
		for (int i = 0; i < count; i++)
			if (pthread_create(&threads[i], &small, park, 0))
				errx(1, "cannot start thread %d", i);
		for (int i = 0; i < count; i++) {
			void *place;
			pthread_join(threads[i], &place);
			order = order * 31 + (unsigned long)place;
		}
	}
	printf("laps %lx\n", order);
}
