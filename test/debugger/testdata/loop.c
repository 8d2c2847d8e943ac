#include <stdlib.h>
#include <unistd.h>

struct point { short x; unsigned char y; } point;
struct point *nowhere;

void visit(long i, int negative) {
	point.x = negative;
	point.y = i;
}

void done(void) {}

int main(int argc, char **argv) {
	long n = atol(argv[1]);
	write(1, "looping\n", 8);
	for (long i = 0; i < n; i++)
		visit(i, -i);
	done();
	return 0;
}
