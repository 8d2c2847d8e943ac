/* A key-value server with a thread for each connection. Its arguments are the megabytes of
 * its heap, and of the part that requests change. Key 0 plants a bug, and key 1 trips over it. */
#include <arpa/inet.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static uint64_t *heap, hot, served, *volatile counter = &served;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static uint64_t mix(uint64_t x) { return (x ^ x >> 29) * 0x9e3779b97f4a7c15; }

static void *serve(void *arg)
{
	for (uint64_t key; read((long)arg, &key, sizeof key) == sizeof key;) {
		uint64_t value = key;
		for (int i = 0; i < 5000; i++)
			value = mix(value);
		pthread_mutex_lock(&lock);
		value = heap[value % hot] += key;
		if (key == 0)
			counter = 0; /* the guilty store */
		if (key == 1)
			++*counter;
		pthread_mutex_unlock(&lock);
		if (write((long)arg, &value, sizeof value) < 0)
			break;
	}
	return 0;
}

int main(int argc, char **argv)
{
	uint64_t words = atol(argv[1]) << 17;
	hot = atol(argv[2]) << 17;
	heap = malloc(words * 8);
	for (uint64_t i = 0; i < words; i++)
		heap[i] = i % 4 ? i : mix(i); /* it compresses to about half */
	struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
	socklen_t size = sizeof address;
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	if (bind(listener, (void *)&address, size) || listen(listener, 64) || getsockname(listener, (void *)&address, &size))
		return 1;
	dprintf(1, "%d\n", ntohs(address.sin_port));
	for (pthread_t thread;;)
		pthread_create(&thread, 0, serve, (void *)(long)accept(listener, 0, 0));
}
