#include <pthread.h>
#include <stdint.h>

static __thread long own = -1;
long shared;
static pthread_barrier_t barrier;

long set_library_local(long value);

void mark(long id) { shared = id; }

static void *work(void *arg) {
	own = (intptr_t)arg;
	set_library_local(10 * own);
	pthread_barrier_wait(&barrier);
	mark(own);
	return 0;
}

int main(void) {
	pthread_t threads[2];
	pthread_barrier_init(&barrier, 0, 2);
	for (intptr_t i = 0; i < 2; i++)
		pthread_create(&threads[i], 0, work, (void *)(i + 1));
	for (int i = 0; i < 2; i++)
		pthread_join(threads[i], 0);
	return 0;
}
