// The guard of id is read with a plain move.
#include <pthread.h>
#include <unistd.h>
void *w(void *) {
	static int id = getpid();
	return (void *)(long)id;
}
int main() {
	pthread_t t;
	pthread_create(&t, 0, w, 0);
	w(0);
	pthread_join(t, 0);
}
