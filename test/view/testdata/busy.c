/* Makes argv[1] calls from four threads. No two are alike, and one in a thousand prints a line. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static _Atomic long next;
static long total;
static int file;

static void *work(void *unused)
{
	for (long i; (i = next++) < total;)
		if (i % 1000 == 0)
			dprintf(1, "reached %ld\n", i);
		else
			lseek(file, i, SEEK_SET);
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t threads[4];
	total = atol(argv[1]);
	file = open(argv[0], O_RDONLY);
	for (int i = 0; i < 4; i++)
		pthread_create(&threads[i], NULL, work, NULL);
	for (int i = 0; i < 4; i++)
		pthread_join(threads[i], NULL);
}
