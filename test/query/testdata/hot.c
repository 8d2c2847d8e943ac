// A loop that does next to nothing, which is the worst case for a condition.
#include <stdio.h>
#include <stdlib.h>

struct cell {
	unsigned long hash;
	double weight;
	const char *name;
} cell = {1, 0, "cell"};
long milestones;

__attribute__((noinline, noclone)) void mix(struct cell *c, long i) {
	c->hash = (c->hash ^ i) * 0x100000001b3; // @mix
	c->weight += 0.5;
}

int main(int argc, char **argv) {
	for (long i = 0, n = atol(argv[1]); i < n; i++) {
		mix(&cell, i);
		if ((i & 0x1fffff) == 0)
			milestones++;
	}
	printf("%lx %g %ld\n", cell.hash, cell.weight, milestones);
}
