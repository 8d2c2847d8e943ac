#include <pthread.h>
#include <string.h>

enum { N = 300000 };
long sum, rare;
struct { long field[40]; } big;
long a, b, c, d, e;

long twice(long i) {
	if (i == N - 3)
		rare = i;
	return 2 * i;
}

void *rival(void *unused) {
	for (volatile long i = 0;; i++) {}
}

int main(int argc, char **argv) {
	pthread_t thread;
	if (argc > 1)
		pthread_create(&thread, 0, rival, 0);
	sum = 1; // first
	for (long i = 0; i < 20 * N; i++) sum += i;
	sum = 2;
	for (long i = 0; i < N; i++) sum += twice(i);
	sum = 3;
	big.field[33] = 7;
	memset(&big, 1, sizeof big);
	a = b = c = d = e = 4;
	return 0;
}
