/* A second thread that waits, a child that writes shared memory, and a clock. */
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

volatile int plain, *shared;
struct timespec when;
pthread_barrier_t started;

__attribute__((noinline)) void mark(void) { __asm__ volatile("nop; nop"); }
long now(void) { return time(0); }

static void *idle(void *arg)
{
	pthread_barrier_wait(&started);
	pause();
	return arg;
}

int main(void)
{
	pthread_t thread;
	shared = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (!fork())
		_exit(!(*shared = 42));
	wait(0);
	clock_gettime(CLOCK_REALTIME, &when);
	pthread_barrier_init(&started, 0, 2);
	pthread_create(&thread, 0, idle, 0);
	pthread_barrier_wait(&started);
	mark();
	plain = 1;
	plain = 2;
	return plain - 2;
}
