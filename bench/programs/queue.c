/* The main thread hands argv[1] small jobs to four workers, through a bounded queue with condition variables. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { WORKERS = 4, ROOM = 16, NO_MORE = -1 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_room = PTHREAD_COND_INITIALIZER, has_job = PTHREAD_COND_INITIALIZER;
static long jobs[ROOM], added, taken;
static unsigned long order; /* a hash of the results, as they came */

static void add(long job)
{
	pthread_mutex_lock(&lock);
	while (added - taken == ROOM)
		pthread_cond_wait(&has_room, &lock);
	jobs[added++ % ROOM] = job;
	pthread_cond_signal(&has_job);
	pthread_mutex_unlock(&lock);
}

static long exchange(unsigned long result)
{
	pthread_mutex_lock(&lock);
	order = order * 31 + result;
	while (added == taken)
		pthread_cond_wait(&has_job, &lock);
	long job = jobs[taken++ % ROOM];
	pthread_cond_signal(&has_room);
	pthread_mutex_unlock(&lock);
	return job;
}

static void *work(void *unused)
{
	unsigned long result = 0;
	for (long job; (job = exchange(result)) != NO_MORE;)
		for (int i = 0; i < 1000; i++)
			result = (result >> 7 ^ job) * 0x9e3779b97f4a7c15;
	return 0;
}

int main(int argc, char **argv)
{
	pthread_t workers[WORKERS];
	for (int i = 0; i < WORKERS; i++)
		pthread_create(&workers[i], 0, work, 0);
	for (long job = atol(argv[1]); job > -WORKERS; job--)
		add(job > 0 ? job : NO_MORE);
	for (int i = 0; i < WORKERS; i++)
		pthread_join(workers[i], 0);
	printf("laps %lx\n", order);
}
