/* Makes argv[2] million random updates to a table of argv[1] MB, while a timer samples its progress every 10 ms. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>

static volatile unsigned long done, samples;

static void sample(int signal) { samples = samples * 31 + done; }

int main(int argc, char **argv)
{
	unsigned long words = atol(argv[1]) << 17, updates = atol(argv[2]) * 1000000, random = 1;
	volatile unsigned long *table = calloc(words, sizeof *table);
	signal(SIGALRM, sample);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 10000}, {0, 10000}}, 0);
	for (; done < updates; done++) {
		random = random * 6364136223846793005 + 1442695040888963407;
		table[(random >> 32) * words >> 32] += random;
	}
	printf("laps %lx\n", samples);
}
