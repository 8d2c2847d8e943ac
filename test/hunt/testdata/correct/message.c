/* The atomics are behind macros from a header. When optimised, data is read whatever flag says. */
#include <pthread.h>
#include "port.h"
int flag, data;
void *w(void *a) {
	data = 1;
	put(&flag, 1);
	return a;
}
int main(void) {
	pthread_t t; int s = 1;
	pthread_create(&t, 0, w, 0);
	if (get(&flag))
		s = data;
	pthread_join(t, 0);
	return s != 1;
}
