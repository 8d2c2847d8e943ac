#include <liburing.h>
#include <unistd.h>

int word;

int main(void)
{
	struct io_uring ring;
	struct io_uring_cqe *done;
	int fds[2];
	if (pipe(fds) || io_uring_queue_init(4, &ring, 0))
		return 77;
	for (int i = 1; i <= 3; i++) {
		io_uring_prep_read(io_uring_get_sqe(&ring), fds[0], &word, sizeof word, 0);
		io_uring_submit(&ring);
		write(fds[1], &i, sizeof i);
		io_uring_wait_cqe(&ring, &done);
		io_uring_cqe_seen(&ring, done);
	}
	return word - 3;
}
