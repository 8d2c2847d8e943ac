/* strlen reads past the end of name. */
#include <pthread.h>
#include <string.h>
struct { char name[4]; int n; } __attribute__((aligned(64))) s = {"ab"};
void *w(void *a) {
	s.n = 1;
	return a;
}
int main(void) {
	pthread_t t;
	pthread_create(&t, 0, w, 0);
	int n = strlen(s.name);
	pthread_join(t, 0);
	return n != 2;
}
