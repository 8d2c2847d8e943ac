/* An echo server on liburing, and a client that opens some connections on loopback and makes requests on each.
 *
 *     ringecho both|server|client CONNECTIONS REQUESTS [multishot]
 *
 * A server alone leaves its address in the file "out". With multishot it receives into a ring of provided buffers. */
#include <err.h>
#include <liburing.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MESSAGE = 256, BUFFERS = 1024 };
enum kind { ACCEPTED, RECEIVED, SENT };

static struct io_uring ring;
static struct io_uring_buf_ring *provided;
static char buffers[BUFFERS][MESSAGE] __attribute__((aligned(4096)));

static struct io_uring_sqe *request(enum kind kind, int fd, int buffer)
{
	struct io_uring_sqe *q;
	while (!(q = io_uring_get_sqe(&ring)))
		io_uring_submit(&ring);
	q->user_data = (__u64)buffer << 32 | fd << 2 | kind;
	return q;
}

static void receive(int fd)
{
	struct io_uring_sqe *q = request(RECEIVED, fd, fd);
	if (!provided)
		return io_uring_prep_recv(q, fd, buffers[fd], MESSAGE, 0);
	io_uring_prep_recv_multishot(q, fd, 0, 0, 0);
	q->flags |= IOSQE_BUFFER_SELECT;
	q->buf_group = 0;
}

static void provide(int buffer)
{
	io_uring_buf_ring_add(provided, buffers[buffer], MESSAGE, buffer, BUFFERS - 1, 0);
	io_uring_buf_ring_advance(provided, 1);
}

/* Returns a sum that depends on the order of the completions, and on their data. */
static unsigned long serve(int listener, int connections)
{
	unsigned long sum = 0;
	io_uring_prep_multishot_accept(request(ACCEPTED, listener, 0), listener, 0, 0, 0);
	while (connections) {
		struct io_uring_cqe *c;
		unsigned head, seen = 0;
		io_uring_submit_and_wait(&ring, 1);
		io_uring_for_each_cqe(&ring, head, c) {
			int kind = c->user_data & 3, fd = (__u32)c->user_data >> 2;
			int buffer = c->flags & IORING_CQE_F_BUFFER ? c->flags >> IORING_CQE_BUFFER_SHIFT : c->user_data >> 32;
			seen++;
			if (c->res < 0)
				errx(1, "%s", strerror(-c->res));
			if (kind == ACCEPTED) {
				receive(c->res);
			} else if (kind == SENT) {
				provided ? provide(buffer) : receive(fd);
			} else if (!c->res) {
				connections--;
			} else {
				sum = sum * 31 + fd + buffers[buffer][0];
				io_uring_prep_send(request(SENT, fd, buffer), fd, buffers[buffer], c->res, 0);
				if (provided && !(c->flags & IORING_CQE_F_MORE))
					receive(fd);
			}
		}
		io_uring_cq_advance(&ring, seen);
	}
	return sum;
}

static void ask(const struct sockaddr_in *server, int connections, long requests)
{
	int fds[connections];
	char sent[MESSAGE], answer[MESSAGE];
	for (int i = 0; i < connections; i++)
		if ((fds[i] = socket(AF_INET, SOCK_STREAM, 0)) < 0 || connect(fds[i], (const void *)server, sizeof *server))
			err(1, "connect");
	for (unsigned seed = getpid(); requests--; seed++) {
		memset(sent, seed, sizeof sent);
		for (int i = 0; i < connections; i++)
			if (write(fds[i], sent, sizeof sent) != sizeof sent)
				err(1, "write");
		for (int i = 0; i < connections; i++)
			if (recv(fds[i], answer, sizeof answer, MSG_WAITALL) != sizeof answer || memcmp(sent, answer, sizeof sent))
				errx(1, "wrong answer");
	}
}

int main(int argc, char **argv)
{
	int connections = atoi(argv[2]), listener = socket(AF_INET, SOCK_STREAM, 0), status;
	struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
	socklen_t size = sizeof address;
	if (connections > BUFFERS / 2)
		errx(1, "too many connections");
	if (!strcmp(argv[1], "client")) {
		for (int fd; (fd = open("out", O_RDONLY)) < 0 || read(fd, &address, size) != size; close(fd))
			usleep(500);
		ask(&address, connections, atol(argv[3]));
		return 0;
	}
	if (bind(listener, (void *)&address, size) || listen(listener, connections) || getsockname(listener, (void *)&address, &size))
		err(1, "listen");
	int alone = !strcmp(argv[1], "server");
	if (alone && write(creat("out", 0600), &address, size) != size)
		err(1, "out");
	if (!alone && !fork()) {
		close(listener);
		ask(&address, connections, atol(argv[3]));
		return 0;
	}
	if ((errno = -io_uring_queue_init(256, &ring, 0)))
		err(1, "io_uring_queue_init");
	if (argc > 4) {
		static struct io_uring_buf entries[BUFFERS] __attribute__((aligned(4096)));
		provided = (void *)entries;
		if ((errno = -io_uring_register_buf_ring(&ring, &(struct io_uring_buf_reg){(__u64)entries, BUFFERS}, 0)))
			err(1, "io_uring_register_buf_ring");
		for (int i = 0; i < BUFFERS; i++)
			provide(i);
	}
	printf("laps %lx\n", serve(listener, connections));
	return !alone && (wait(&status) < 0 || status);
}
