#include <stdio.h>

struct sample {
	int weight;
	const char *name;
	FILE *origin;
};

int measure(const struct sample *s);
