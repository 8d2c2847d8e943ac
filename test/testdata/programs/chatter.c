/* Prints numbered lines for ever, amid threads, signals, children and shared memory. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile unsigned long *shared;
static void bump(int sig) { shared[1]++; }
static void *work(void *unused)
{
	for (;;)
		shared[2]++, usleep(500);
}

int main(void)
{
	static unsigned noise[1024];
	shared = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	signal(SIGCHLD, bump);
	pthread_create(&(pthread_t){0}, 0, work, 0);
	for (int line = 0;; line++) {
		if (!fork())
			_exit(getrandom((void *)shared, 8, 0));
		wait(0);
		getrandom(noise, sizeof noise, 0);
		dprintf(1, "%d %lx %lu %lu %x\n", line, shared[0], shared[1], shared[2], noise[line % 1024]);
		usleep(2000);
	}
}
