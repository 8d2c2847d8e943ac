/* Makes and removes 30,000 mappings, argv[1] times. Neighbours differ in protection, so that none merge. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { COUNT = 30000, PAGE = 4096 };

int main(int argc, char **argv)
{
	static volatile char *pages[COUNT];
	unsigned long sum = 0;
	for (int round = atoi(argv[1]); round > 0; round--) {
		for (int i = 0; i < COUNT; i++) {
			pages[i] = mmap(0, PAGE, PROT_READ | (i % 2 ? PROT_WRITE : 0), MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
			if (pages[i] == MAP_FAILED)
				err(1, "mmap");
			sum += *pages[i] + (unsigned long)pages[i];
		}
		for (int i = 0; i < COUNT; i++)
			munmap((char *)pages[i], PAGE);
	}
	printf("laps %lx\n", sum);
}
