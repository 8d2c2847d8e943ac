#include "../include/measure.h"

int measure(const struct sample *s)
{
	return 2 * s->weight; /* in the library */
}
