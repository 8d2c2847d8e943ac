/* Two OpenMP threads run argv[1] generations of a cellular automaton, and meet at a barrier after each. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { CELLS = 1 << 16 };

static unsigned char rows[2][CELLS + 2];

int main(int argc, char **argv)
{
	long generations = atol(argv[1]), alive = 0;
	rows[0][1 + getpid() % CELLS] = 1;
#pragma omp parallel num_threads(2)
	for (long g = 0; g < generations; g++) {
		unsigned char *from = rows[g % 2], *to = rows[!(g % 2)];
#pragma omp for
		for (int i = 1; i <= CELLS; i++)
			to[i] = from[i - 1] ^ (from[i] | from[i + 1]);
	}
	for (long i = 1; i <= CELLS; i++)
		alive += i * rows[generations % 2][i];
	printf("laps %ld\n", alive);
}
