/* Times argv[1] trivial steps with rdtsc, as a tracing profiler does, and prints the longest. */
#include <stdio.h>
#include <stdlib.h>
#include <x86intrin.h>

int main(int argc, char **argv)
{
	unsigned long longest = 0, last = __rdtsc();
	for (long steps = atol(argv[1]); steps > 0; steps--) {
		unsigned long now = __rdtsc();
		if (now - last > longest)
			longest = now - last;
		last = now;
	}
	printf("laps %lu\n", longest);
}
