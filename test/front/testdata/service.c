// Four workers take jobs from a queue, compute, and log them, for as many milliseconds of processor time as the argument says.
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned long table[1 << 20], jobs;
static clock_t end;
static int journal;

static unsigned long mix(unsigned long h, unsigned long value)
{
	h ^= value;
	h *= 0x100000001b3;
	return h ^ h >> 29;
}

static unsigned long work(unsigned long job)
{
	unsigned long h = job;
	for (int i = 0; i < 20000; i++)
		h = mix(h, table[(job + i) % (1 << 20)]);
	table[h % (1 << 20)] = h;
	return h;
}

static void *worker(void *unused)
{
	while (clock() < end) {
		pthread_mutex_lock(&lock);
		unsigned long job = jobs++;
		pthread_mutex_unlock(&lock);
		unsigned long result = work(job);
		dprintf(journal, "job %lu: %lx\n", job, result);
		if (job % 16 == 0)
			usleep(200);
	}
	return unused;
}

int main(int argc, char **argv)
{
	pthread_t threads[4];
	end = atol(argv[1]) * (CLOCKS_PER_SEC / 1000);
	journal = open("/dev/null", O_WRONLY);
	for (int i = 0; i < 4; i++)
		pthread_create(&threads[i], NULL, worker, NULL);
	for (int i = 0; i < 4; i++)
		pthread_join(threads[i], NULL);
}
