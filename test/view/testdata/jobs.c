/* A pool of workers. The reaper expires a session that one of them is still using. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct user { long credit; };
struct session { struct user *user; _Atomic int busy, expired; };

static struct session sessions[12];
static _Atomic int next_job;

static long render(int job)
{
	volatile long sum = 0;
	for (int tile = 0; tile < 2 + job % 3; tile++) {
		for (int i = 0; i < 700000; i++)
			sum += i % 7;
		access(tile == 2 ? "cache/tile" : ".", R_OK);
		usleep(1500);
	}
	return sum;
}

static void charge(struct session *s, long cost)
{
	s->user->credit -= cost;
}

static void *worker(void *unused)
{
	for (int job; (job = next_job++) < 12;) {
		struct session *s = &sessions[job];
		long cost = render(job) % 97;
		s->busy = 1;
		while (job == 9 && !s->expired)
			usleep(9000);
		if (job == 9)
			cost += render(2) % 97;
		charge(s, cost);
		printf("job %d done, cost %ld\n", job, cost);
		usleep(2000);
	}
	return NULL;
}

static void expire(struct session *s)
{
	s->user = NULL;
	s->expired = 1;
}

static void *reaper(void *unused)
{
	do
		usleep(12000);
	while (!sessions[9].busy);
	fprintf(stderr, "reaper: session 9 timed out\n");
	expire(&sessions[9]);
	pause();
	return NULL;
}

int main(void)
{
	pthread_t threads[5];
	setlinebuf(stdout);
	for (int i = 0; i < 12; i++)
		sessions[i].user = calloc(1, sizeof(struct user));
	printf("starting 4 workers\n");
	for (int i = 0; i < 5; i++)
		pthread_create(&threads[i], NULL, i < 4 ? worker : reaper, NULL);
	for (int i = 0; i < 5; i++)
		pthread_join(threads[i], NULL);
}
