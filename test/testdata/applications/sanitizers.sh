# needs: gcc
cat >bad.c <<'END'
#include <pthread.h>
#include <stdlib.h>
int shared;
void *race(void *p) { shared++; return malloc(40); }
int main(int argc, char **argv)
{
	pthread_t t;
	pthread_create(&t, 0, race, 0);
	shared++;
	pthread_join(t, 0);
	return argc > 1 ? ((char *)malloc(1))[argc] : 0;
}
END
gcc -g -fsanitize=address -o asan bad.c
gcc -g -fsanitize=thread -o tsan bad.c
./asan overflow 2>&1 | grep 'ERROR: AddressSanitizer: heap-buffer-overflow'
./tsan 2>&1 | grep 'WARNING: ThreadSanitizer: data race'
./asan 2>&1 | grep 'ERROR: LeakSanitizer: detected memory leaks'
