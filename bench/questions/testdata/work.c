// With "seconds N", it works on a table for that long, printing as it goes. With "threads N" or "mappings N", it makes so many.
// Then it crashes, by a pointer that it has spoiled a little earlier, or in the other two cases at the start.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { slots = 1 << 16 };
unsigned long table[slots];
int fine, *volatile pointer = &fine;
pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;

__attribute__((noipa)) void spoil(void) { pointer = (int *)0x1234; }

__attribute__((noipa)) void request(unsigned long id) {
	for (unsigned long i = 0, hash = id; i < 1000; i++) {
		hash = hash * 6364136223846793005 + table[hash >> 48];
		table[i * id % slots] += hash;
	}
}

void *await(void *unused) {
	pthread_mutex_lock(&gate);
	return unused;
}

int main(int argc, char **argv) {
	int n = argc > 2 ? atoi(argv[2]) : 0;
	if (!strcmp(argv[1], "seconds")) {
		unsigned long id = 0;
		for (time_t end = time(NULL) + n; time(NULL) < end; fflush(stdout)) {
			for (int i = 0; i < 2000; i++) request(id++);
			printf("served %lu\n", id);
		}
	}
	spoil();
	pthread_attr_t small;
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 1 << 16);
	pthread_mutex_lock(&gate);
	for (int i = 0; i < n && !strcmp(argv[1], "threads"); i++) {
		pthread_t thread;
		pthread_create(&thread, &small, await, NULL);
	}
	// Neighbours differ, so that the kernel does not join them.
	for (int i = 0; i < n && !strcmp(argv[1], "mappings"); i++)
		mmap(NULL, 4096, PROT_READ | i % 2 * PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	puts("done");
	fflush(stdout);
	return *pointer;
}
