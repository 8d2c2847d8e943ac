/* Passes of a function, far enough apart for snapshots to fall between them. */
#include <pthread.h>
#include <unistd.h>

volatile unsigned long watched, work;

__attribute__((noinline)) void pass(void) { watched++; }

static void *passes(void *arg)
{
	for (int i = 0; i < 20; i++) {
		usleep(2000);
		for (int k = 0; k < 500000; k++)
			work += k;
		pass();
	}
	return arg;
}

int main(void)
{
	pthread_t thread;
	passes(0);
	pthread_create(&thread, 0, passes, 0);
	pthread_join(thread, 0);
}
