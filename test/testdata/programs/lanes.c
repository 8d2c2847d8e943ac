/* Passes the widest vectors to a function that is bound lazily, whose resolver clears the upper lanes.
 * With LIBRARY defined, it is the library that has that function. */
#include <stdio.h>
#include <time.h>

typedef long vector __attribute__((vector_size(WIDTH)));
vector join(vector a, vector b, vector c, vector d, vector e, vector f, vector g, vector h);

#ifdef LIBRARY
static vector add(vector a, vector b, vector c, vector d, vector e, vector f, vector g, vector h) { return a + b + c + d + e + f + g + h; }

static void *resolve(void)
{
	__asm__ volatile("vzeroall");
	return add;
}

__typeof__(join) join __attribute__((ifunc("resolve")));
#else
int main(void)
{
	vector none = {0}, last = {0};
	last[WIDTH / 8 - 1] = 42;
	printf("%ld %ld\n", join(none, none, none, none, none, none, none, last)[WIDTH / 8 - 1], clock());
}
#endif
