/* A service with a busy thread. It obeys the commands on its standard input, and answers each with a random number. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <unistd.h>

int value, *volatile pointer = &value;
char noise[1 << 16];

void *tick(void *arg)
{
	for (;; value++)
		usleep(2000);
}

__attribute__((noinline)) void spoil(void)
{
	pointer = 0; /* the guilty store */
}

int main(void)
{
	pthread_t thread;
	pthread_create(&thread, 0, tick, 0);
	printf("pid %d\n", getpid());
	fflush(stdout);
	char command[32], *heap = 0;
	for (unsigned n, random; scanf("%31s %u", command, &n) == 2; fflush(stdout)) {
		if (!strcmp(command, "noise"))
			for (unsigned i = 0; i < n * 16; i++)
				getrandom(noise, sizeof noise, 0);
		if (!strcmp(command, "heap") && (free(heap), heap = malloc(n << 20)))
			for (unsigned i = 0; i < n; i++)
				getrandom(heap + (i << 20), 1 << 20, 0);
		if (!strcmp(command, "child") && !fork())
			raise(n);
		if (!strcmp(command, "run") && !fork())
			execlp("expr", "expr", "6", "*", "7", NULL);
		if (!strcmp(command, "spoil"))
			spoil();
		if (!strcmp(command, "use"))
			*pointer = n;
		if (!strcmp(command, "exit"))
			return n;
		wait(0);
		getrandom(&random, sizeof random, 0);
		printf("%s %u: %u\n", command, n, random);
	}
}
