/* Reserves all of the second gigabyte, as a large heap does, then blocks in a read whose buffer another thread watches. */
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static int ends[2];
static char buffer[8 << 20];

static void *watch(void *unused)
{
	unsigned rounds = 0;
	usleep(10000);
	if (write(ends[1], "x", 1) != 1)
		_exit(1);
	while (!*(volatile char *)buffer)
		rounds++;
	printf("seen after %u\n", rounds);
	return unused;
}

int main(void)
{
	pthread_t watcher;
	for (unsigned long at = 1ul << 30; at < 1ul << 31; at += 1 << 20)
		mmap((void *)at, 1 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
	return pipe(ends) || pthread_create(&watcher, 0, watch, 0) || read(ends[0], buffer, sizeof buffer) != 1 || pthread_join(watcher, 0);
}
