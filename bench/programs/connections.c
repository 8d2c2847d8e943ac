/* A server with a thread for each connection. Its child opens argv[1] connections on loopback, and makes argv[2] requests on each. */
#include <err.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

struct message {
	unsigned long ticket;
	unsigned char text[248];
};

static atomic_ulong tickets;

static int receive(int fd, struct message *m) { return recv(fd, m, sizeof *m, MSG_WAITALL) == sizeof *m; }

/* Returns a sum that depends on the order in which the threads ran. */
static void *serve(void *connection)
{
	unsigned long fd = (unsigned long)connection, sum = 0;
	for (struct message m; receive(fd, &m);) {
		m.ticket = tickets++;
		for (size_t i = 0; i < sizeof m.text; i++)
			m.text[i] = sum = sum * 31 + m.text[i] + m.ticket;
		if (write(fd, &m, sizeof m) != sizeof m)
			err(1, "write");
	}
	return (void *)sum;
}

static void ask(const struct sockaddr_in *server, int connections, long requests)
{
	int fds[connections];
	struct message m = {0};
	for (int i = 0; i < connections; i++)
		if ((fds[i] = socket(AF_INET, SOCK_STREAM, 0)) < 0 || connect(fds[i], (const void *)server, sizeof *server))
			err(1, "connect");
	while (requests--) {
		for (int i = 0; i < connections; i++)
			if (write(fds[i], &m, sizeof m) != sizeof m)
				err(1, "write");
		for (int i = 0; i < connections; i++)
			if (!receive(fds[i], &m))
				errx(1, "no answer");
	}
}

int main(int argc, char **argv)
{
	int connections = atoi(argv[1]), listener = socket(AF_INET, SOCK_STREAM, 0), status;
	struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
	socklen_t size = sizeof address;
	if (bind(listener, (void *)&address, size) || listen(listener, connections) || getsockname(listener, (void *)&address, &size))
		err(1, "listen");
	if (!fork()) {
		ask(&address, connections, atol(argv[2]));
		return 0;
	}
	pthread_t threads[connections];
	unsigned long total = 0;
	for (int i = 0; i < connections; i++)
		pthread_create(&threads[i], 0, serve, (void *)(long)accept(listener, 0, 0));
	for (int i = 0; i < connections; i++) {
		void *sum;
		pthread_join(threads[i], &sum);
		total += (unsigned long)sum;
	}
	printf("laps %lx\n", total);
	return wait(&status) < 0 || status;
}
