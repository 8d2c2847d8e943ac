/* Reads the clock often, and then prints its mappings. */
#include <stdio.h>
#include <time.h>

int main(void)
{
	struct timespec ts;
	for (int i = 0; i < 100000; i++) /* several buffers, since a flush may thin one out */
		clock_gettime(CLOCK_MONOTONIC, &ts);
	FILE *maps = fopen("/proc/self/maps", "r");
	for (int c; (c = getc(maps)) != EOF;)
		putchar(c);
}
