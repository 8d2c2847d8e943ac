/* It has a data race, and never fails. */
#include <pthread.h>

int value;

static void *increment(void *arg)
{
	value = value + 1;
	return arg;
}

int main(void)
{
	pthread_t threads[2];
	for (int i = 0; i < 2; i++)
		pthread_create(&threads[i], 0, increment, 0);
	for (int i = 0; i < 2; i++)
		pthread_join(threads[i], 0);
}
