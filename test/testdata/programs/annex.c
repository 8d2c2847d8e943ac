#include "../cases/case.h"

static pthread_barrier_t barrier;
static void *meet_twice(void *arg)
{
	double kept = (long)arg;
	for (int i = 0; i < 2; i++) {
		__asm__ volatile("movsd %0, %%xmm15" : : "m"(kept) : "xmm15");
		pthread_barrier_wait(&barrier);
		__asm__ volatile("movsd %%xmm15, %0" : "=m"(kept));
	}
	return (void *)(long)kept;
}

/* Replay keeps the vector registers of a crowd at this address, until the program wants it. */
CASE(crowd_and_a_fixed_mapping)
{
	enum { N = 330 };
	pthread_t crowd[N];
	char *place = (char *)0x6b0000000000;
	pthread_barrier_init(&barrier, 0, N + 1);
	for (long i = 0; i < N; i++)
		crowd[i] = start(meet_twice, (void *)i);
	pthread_barrier_wait(&barrier);
	CHECK(mmap(place, 1 << 20, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == place);
	pthread_barrier_wait(&barrier);
	for (long i = 0; i < N; i++)
		CHECK(join(crowd[i]) == (void *)i && !place[i * 2048]);
}
