/* Two threads each make argv[3] passes over argv[2] KB of a heap of argv[1] MB, racing on a counter. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static volatile unsigned long counter;
static unsigned long passes, words;

static void *churn(void *part)
{
	volatile unsigned long *word = part;
	for (unsigned long pass = 0; pass < passes; pass++, counter++)
		for (unsigned long i = 0; i < words; i++)
			word[i] += i;
	return 0;
}

int main(int argc, char **argv)
{
	size_t size = atol(argv[1]) << 20;
	char *heap = memset(malloc(size), 1, size);
	pthread_t threads[2];
	words = atol(argv[2]) * 1024 / sizeof(long);
	passes = atol(argv[3]);
	for (int i = 0; i < 2; i++)
		pthread_create(&threads[i], 0, churn, heap + i * size / 2);
	for (int i = 0; i < 2; i++)
		pthread_join(threads[i], 0);
	printf("%lu\n", counter);
}
