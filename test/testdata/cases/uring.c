/* io_uring. Each case moves data that differs from run to run, which replay must put in the same buffers at the same points. */
#include "ring.h"
#include <netinet/in.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/random.h>

static char noise[16 * PAGE], got[sizeof noise] __attribute__((aligned(PAGE)));

static void make_noise(void)
{
	for (size_t at = 0; at < sizeof noise; at += 256)
		CHECK(getrandom(noise + at, 256, 0) == 256);
}

static int noisy_file(const char *name)
{
	int fd = create(name, 0);
	make_noise();
	CHECK(write(fd, noise, sizeof noise) == sizeof noise);
	return fd;
}

static void pair(int *fds, int type)
{
	make_noise();
	CHECK(!socketpair(AF_UNIX, type, 0, fds));
}

#define SAME(a, b, n) (CHECK(!memcmp(a, b, n)), see(a, n))
#define MS(n) (&(struct __kernel_timespec){0, (n) * 1000000})

/* A child writes so many bytes of noise, one at a time. */
static pid_t trickle(int fd, int n, int us)
{
	pid_t child = fork();
	for (int i = 0; !child && i < n; i++)
		usleep(us), CHECK(write(fd, noise + i, 1) == 1);
	if (!child)
		_exit(0);
	return child;
}

CASE(ring_files)
{
	struct ring *r = new_ring(8, 0);
	struct statx st;
	make_noise();
	for (int lap = 0; lap < 3; lap++) { /* the agent takes the later ones */
		ASK(r, OPENAT, 1, .fd = AT_FDCWD, BYTES("file", 0600), .open_flags = O_RDWR | O_CREAT | O_TRUNC);
		int fd = next(r).res;
		ASK(r, WRITEV, 2, .fd = fd, BYTES(((struct iovec[]){{noise, 100}, {noise + 100, 9900}}), 2), .flags = LINK);
		ASK(r, FSYNC, 3, .fd = fd, .flags = LINK);
		ASK(r, STATX, 4, .fd = AT_FDCWD, BYTES("file", STATX_BASIC_STATS), .off = POINTER(&st));
		EXPECT(r, 2, 10000), EXPECT(r, 3, 0), EXPECT(r, 4, 0);
		CHECK(st.stx_size == 10000);
		SEE(st.stx_mtime.tv_nsec);
		memset(got, 7, sizeof got);
		ASK(r, READ, 5, .fd = fd, BYTES(got + 1, 20000), .off = lap);
		EXPECT(r, 5, 10000 - lap);
		SAME(got + 1, noise + lap, 10000 - lap);
		CHECK(got[0] == 7 && got[10001 - lap] == 7);
		ASK(r, READV, 6, .fd = fd, BYTES(((struct iovec[]){{got + 50, 10}, {0, 0}, {got, 20}}), 3), .off = 9975, .flags = IOSQE_ASYNC);
		EXPECT(r, 6, 25);
		SAME(got + 50, noise + 9975, 10), SAME(got, noise + 9985, 15);
		ASK(r, CLOSE, 7, .fd = fd);
		EXPECT(r, 7, 0);
	}
	end_ring(r);
}

CASE(ring_bad_requests)
{
	struct ring *r = new_ring(8, 0);
	int fd = noisy_file("file");
	for (int lap = 0; lap < 2; lap++) {
		ASK(r, READ, 1, .fd = -1, BYTES(got, 8));
		EXPECT(r, 1, -EBADF);
		ASK(r, READ, 2, .fd = fd, BYTES(8, 8));
		EXPECT(r, 2, -EFAULT);
		ASK(r, READV, 3, .fd = fd, BYTES(8, 1));
		EXPECT(r, 3, -EFAULT);
		ASK(r, READ_FIXED, 4, .fd = fd, BYTES(got, 8));
		EXPECT(r, 4, -EFAULT);
		ASK(r, READ, 5, .fd = fd, .len = 8, .flags = IOSQE_BUFFER_SELECT, .buf_group = 9);
		EXPECT(r, 5, -ENOBUFS);
		ask(r, &(struct io_uring_sqe){.opcode = 200, .user_data = 6});
		EXPECT(r, 6, -EINVAL);
		ASK(r, NOP, 7);
		SQ(r, array)[(*SQ(r, tail) - 1) & 7] = 99;
		CHECK(submit(r) == 0 && *SQ(r, dropped) == lap + 1 && !ready(r));
	}
	for (int way = 0; way < 4; way++) { /* a buffer that was good */
		char *page = map(PAGE, MAP_PRIVATE, -1);
		for (int lap = 0; lap < 2; lap++)
			ASK(r, READ, 1, .fd = fd, BYTES(page, 8)), EXPECT(r, 1, 8);
		CHECK(way % 2 ? !munmap(page, PAGE) : !mprotect(page, PAGE, PROT_READ));
		ASK(r, READ, 2, .fd = fd, BYTES(page, 8));
		CHECK(await(r, 1) == 1 && take(r).res == -EFAULT);
	}
	CHECK(syscall(SYS_io_uring_enter, fd, 0, 0, 0, 0, 0) < 0 && errno == EOPNOTSUPP);
	CHECK(syscall(SYS_io_uring_setup, 1, 8) < 0 && errno == EFAULT);
	CHECK(syscall(SYS_io_uring_setup, 0, &(struct io_uring_params){}) < 0 && errno == EINVAL);
}

CASE(ring_sockets)
{
	struct ring *r = new_ring(8, 0);
	struct sockaddr_un { short family; char name[16]; } address = {AF_UNIX, "socket"}, peer;
	int listener = socket(AF_UNIX, SOCK_STREAM, 0), results[3];
	make_noise();
	CHECK(!bind(listener, (void *)&address, sizeof address) && !listen(listener, 4));
	for (int lap = 0; lap < 3; lap++) {
		socklen_t size = sizeof peer;
		ASK(r, SOCKET, 0, .fd = AF_UNIX, .off = SOCK_STREAM);
		int client = next(r).res;
		CHECK(!bind(client, (void *)&address, sizeof(short))); /* the kernel makes up a name */
		ASK(r, ACCEPT, 1, .fd = listener, .addr = POINTER(&peer), .addr2 = POINTER(&size));
		ASK(r, CONNECT, 2, .fd = client, .addr = POINTER(&address), .off = sizeof address);
		gather(r, 2, results);
		CHECK(results[1] > 0 && !results[2] && size == 8);
		see(&peer, size);
		int server = results[1];

		union { struct cmsghdr header; char room[CMSG_SPACE(sizeof(int))]; } in, out = {{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
		memcpy(CMSG_DATA(&out.header), &listener, sizeof listener);
		struct msghdr receiving = {0, 0, (struct iovec[]){{got, 3}, {got + 3, 99}}, 2, &in, sizeof in};
		ASK(r, RECVMSG, 1, .fd = server, .addr = POINTER(&receiving));
		CHECK(submit(r) == 1 && !ready(r));
		ASK(r, SENDMSG, 2, .fd = client, .addr = POINTER((&(struct msghdr){0, 0, &(struct iovec){noise + lap, 40}, 1, &out, sizeof out})));
		gather(r, 2, results);
		CHECK(results[1] == 40 && results[2] == 40 && in.header.cmsg_type == SCM_RIGHTS && !close(*(int *)CMSG_DATA(&in.header)));
		SAME(got, noise + lap, 40);

		ASK(r, RECV, 1, .fd = client, BYTES(got, sizeof got), .msg_flags = MSG_WAITALL);
		ASK(r, SEND, 2, .fd = server, BYTES(noise, sizeof noise), .msg_flags = MSG_WAITALL);
		gather(r, 2, results);
		CHECK(results[1] == sizeof got);
		SAME(got, noise, sizeof got);
	}
}

CASE(ring_timeouts)
{
	struct ring *r = new_ring(8, 0);
	int fds[2], results[3];
	pair(fds, SOCK_STREAM);
	for (int lap = 0; lap < 2; lap++) {
		uint64_t began = now();
		ASK(r, TIMEOUT, 1, BYTES(MS(5), 1));
		EXPECT(r, 1, -ETIME);
		struct io_uring_getevents_arg limit = {.ts = POINTER(MS(5))};
		CHECK(enter(r, 1, IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG, &limit, sizeof limit) < 0 && errno == ETIME);
		ASK(r, RECV, 1, .fd = fds[0], BYTES(got, 8), .flags = LINK);
		ASK(r, LINK_TIMEOUT, 2, BYTES(MS(5), 1));
		gather(r, 2, results);
		CHECK(results[1] == -ECANCELED && results[2] == -ETIME && now() - began >= 15000000);
		ASK(r, TIMEOUT, 1, BYTES(&(struct __kernel_timespec){1000}, 1));
		ASK(r, TIMEOUT_REMOVE, 2, .addr = 1);
		gather(r, 2, results);
		CHECK(results[1] == -ECANCELED && !results[2]);
	}
}

/* The write sends what the read before it has yet to receive. */
CASE(ring_links)
{
	struct ring *r = new_ring(8, 0);
	int from = noisy_file("from"), to = create("to", 0);
	for (int lap = 0; lap < 6; lap++) {
		int silent = lap % 2 ? SILENT : 0;
		ASK(r, READ, 1, .fd = from, BYTES(got + 8, 100), .off = lap, .flags = LINK | silent);
		memcpy(got, "a header", 8);
		ASK(r, WRITE, 2, .fd = to, BYTES(got, 108));
		if (!silent)
			EXPECT(r, 1, 100);
		EXPECT(r, 2, 108);
		SAME(got + 8, noise + lap, 100);
		CHECK(pread(to, got + PAGE, 108, 0) == 108);
		SAME(got + PAGE, got, 108);

		ASK(r, READ, 3, .fd = from, BYTES(got, 100), .off = sizeof noise - 10, .flags = LINK | silent); /* a short read ends the chain */
		ASK(r, READ, 4, .fd = from, BYTES(got + 200, 100));
		EXPECT(r, 3, 10);
		if (!silent)
			EXPECT(r, 4, -ECANCELED);
		SAME(got, noise + sizeof noise - 10, 10);
	}
	ASK(r, READ, 5, .fd = from, BYTES(got, 100), .off = 500);
	ASK(r, WRITE, 6, .fd = to, BYTES(got, 100), .flags = IOSQE_IO_DRAIN);
	if (next(r).res == 100 && next(r).res == 100) { /* the kernel refuses drains after a silent request */
		CHECK(pread(to, got + PAGE, 100, 0) == 100);
		SAME(got + PAGE, noise + 500, 100);
	}
}

CASE(ring_drains)
{
	struct ring *r = new_ring(8, 0);
	int fds[2], to = create("to", 0);
	pair(fds, SOCK_STREAM);
	ASK(r, RECV, 1, .fd = fds[0], BYTES(got, 100));
	CHECK(submit(r) == 1);
	ASK(r, WRITE, 2, .fd = to, BYTES(got, 100), .flags = IOSQE_IO_DRAIN);
	CHECK(submit(r) == 1 && write(fds[1], noise, 100) == 100);
	EXPECT(r, 1, 100), EXPECT(r, 2, 100);
	CHECK(pread(to, got + PAGE, 100, 0) == 100);
	SAME(got + PAGE, noise, 100);
}

CASE(ring_cancellation)
{
	struct ring *r = new_ring(8, 0);
	int fds[2], results[4];
	pair(fds, SOCK_STREAM);
	for (int lap = 0; lap < 2; lap++) {
		ASK(r, RECV, 1, .fd = fds[0], BYTES(got, 8));
		ASK(r, ASYNC_CANCEL, 2, .addr = 1);
		gather(r, 2, results);
		CHECK(results[1] == -ECANCELED && !results[2]);
		ASK(r, ASYNC_CANCEL, 2, .addr = 1);
		EXPECT(r, 2, -ENOENT);

		ASK(r, RECV, 1, .fd = fds[0], BYTES(got, 8));
		ASK(r, RECV, 1, .fd = fds[1], BYTES(got + 8, 8));
		ASK(r, POLL_ADD, 1, .fd = fds[0], .poll32_events = POLLIN);
		ASK(r, ASYNC_CANCEL, 2, .addr = 1, .cancel_flags = IORING_ASYNC_CANCEL_ALL);
		CHECK(await(r, 4) == 4);
		gather(r, 4, results);
		CHECK(results[1] == -ECANCELED && results[2] == 3);

		ASK(r, RECV, 1, .fd = fds[0], BYTES(got, 8));
		ASK(r, ASYNC_CANCEL, 2, .fd = fds[0], .cancel_flags = IORING_ASYNC_CANCEL_FD);
		gather(r, 2, results);
		CHECK(results[1] == -ECANCELED && !results[2]);

		ASK(r, RECV, 3, .fd = fds[0], BYTES(got, 8));
		CHECK(submit(r) == 1);
		CHECK(!control(r, IORING_REGISTER_SYNC_CANCEL, &(struct io_uring_sync_cancel_reg){.addr = 3, .timeout = {-1, -1}}, 1));
		EXPECT(r, 3, -ECANCELED);
	}
	CHECK(write(fds[1], noise, 8) == 8 && read(fds[0], got, 8) == 8);
	SAME(got, noise, 8);
}

CASE(ring_registered_buffers_and_files)
{
	struct ring *r = new_ring(8, 0);
	int files[] = {noisy_file("from"), create("to", 0), -1};
	CHECK(!control(r, IORING_REGISTER_BUFFERS, &(struct iovec){got, 2 * PAGE}, 1) && !control(r, IORING_REGISTER_FILES, files, 3));
	close(files[0]);
	struct io_uring_rsrc_update index = {.offset = -1, .data = r->fd};
	CHECK(control(r, IORING_REGISTER_RING_FDS, &index, 1) == 1);
	for (int lap = 0; lap < 3; lap++) {
		ASK(r, READ_FIXED, 1, BYTES(got + 5, PAGE), .off = lap, .flags = IOSQE_FIXED_FILE);
		CHECK(syscall(SYS_io_uring_enter, index.offset, 1, 1, IORING_ENTER_GETEVENTS | IORING_ENTER_REGISTERED_RING, 0, 0) == 1);
		CHECK(take(r).res == PAGE);
		SAME(got + 5, noise + lap, PAGE);
		ASK(r, WRITE_FIXED, 2, .fd = 1, BYTES(got + 5, PAGE), .flags = IOSQE_FIXED_FILE | LINK);
		ASK(r, OPENAT, 3, .fd = AT_FDCWD, .addr = POINTER("to"), .file_index = 3, .flags = LINK);
		ASK(r, READ, 4, .fd = 2, BYTES(got + 4 * PAGE, PAGE), .flags = IOSQE_FIXED_FILE);
		EXPECT(r, 2, PAGE), EXPECT(r, 3, 0), EXPECT(r, 4, PAGE);
		SAME(got + 4 * PAGE, noise + lap, PAGE);
		ASK(r, READ_FIXED, 5, BYTES(got + PAGE + 1, PAGE), .flags = IOSQE_FIXED_FILE);
		EXPECT(r, 5, -EFAULT);
	}
}

CASE(ring_provided_buffers)
{
	struct ring *r = new_ring(8, 0);
	int fds[2];
	pair(fds, SOCK_DGRAM);
	for (int lap = 0; lap < 12; lap++) { /* in more groups than the agent knows */
		ASK(r, PROVIDE_BUFFERS, 1, .fd = 3, BYTES(got, 64), .off = 10, .buf_group = lap);
		EXPECT(r, 1, 0);
		for (int i = 0; i < 2; i++) {
			ASK(r, RECV, 2, .fd = fds[0], .len = 64, .flags = IOSQE_BUFFER_SELECT, .buf_group = lap);
			CHECK(submit(r) == 1 && write(fds[1], noise + lap + i, 50) == 50);
			int id = EXPECT(r, 2, 50).flags >> 16;
			SAME(got + 64 * (id - 10), noise + lap + i, 50);
		}
		ASK(r, REMOVE_BUFFERS, 3, .fd = 9, .buf_group = lap);
		EXPECT(r, 3, 1);
	}
}

static struct io_uring_buf_ring *buffer_ring(struct ring *r)
{
	struct io_uring_buf_ring *b = map(PAGE, MAP_PRIVATE, -1);
	CHECK(!control(r, IORING_REGISTER_PBUF_RING, &(struct io_uring_buf_reg){POINTER(b), 4, 7}, 1));
	return b;
}

static void lend(struct io_uring_buf_ring *b, int id)
{
	struct io_uring_buf *entry = (struct io_uring_buf *)b + b->tail % 4;
	entry->addr = POINTER(got + 256 * id), entry->len = 256, entry->bid = id;
	STORE(&b->tail, b->tail + 1);
}

CASE(ring_multishot)
{
	struct ring *r = new_ring(8, 0);
	struct io_uring_buf_ring *b = buffer_ring(r);
	int fds[2];
	pair(fds, SOCK_DGRAM);
	for (int id = 0; id < 4; id++)
		lend(b, id);
	for (int whole = 0; whole < 2; whole++) {
		if (whole)
			ASK(r, RECVMSG, 1, .fd = fds[0], .addr = POINTER(&(struct msghdr){}), .ioprio = IORING_RECV_MULTISHOT, .flags = IOSQE_BUFFER_SELECT, .buf_group = 7), submit(r);
		else
			ASK(r, RECV, 1, .fd = fds[0], .ioprio = IORING_RECV_MULTISHOT, .flags = IOSQE_BUFFER_SELECT, .buf_group = 7);
		int header = whole * sizeof(struct io_uring_recvmsg_out);
		for (int i = 1; i < 40; i++) {
			CHECK(write(fds[1], noise + i, i) == i);
			unsigned flags = EXPECT(r, 1, header + i).flags;
			CHECK(flags & IORING_CQE_F_MORE);
			SAME(got + 256 * (flags >> 16) + header, noise + i, i);
			lend(b, flags >> 16);
		}
		int results[3];
		ASK(r, ASYNC_CANCEL, 2, .addr = 1);
		gather(r, 2, results);
		CHECK(results[1] == -ECANCELED);
	}
	ASK(r, POLL_ADD, 3, .fd = fds[0], .poll32_events = POLLIN, .len = IORING_POLL_ADD_MULTI);
	for (int i = 0; i < 3; i++)
		CHECK(write(fds[1], "x", 1) == 1 && next(r).flags & IORING_CQE_F_MORE && read(fds[0], got, 1) == 1);
}

/* More complete than the ring holds, and their data must wait with them. */
CASE(ring_overflows)
{
	struct ring *r = new_ring(2, 0);
	int fd = noisy_file("file");
	for (int i = 0; i < 40; i++) {
		ASK(r, READ, i, .fd = fd, BYTES(got + 100 * i, 100), .off = i);
		CHECK(submit(r) == 1);
	}
	for (int i = 0; i < 40; i++) {
		struct io_uring_cqe c = next(r);
		SAME(got + 100 * c.user_data, noise + c.user_data, 100);
	}
}

/* They are more, and larger, than one of the agent's records can hold. */
CASE(ring_large_batches)
{
	struct ring *r = new_ring(1024, 0);
	int fd = noisy_file("file");
	char *room = map(1024 * PAGE, MAP_PRIVATE, -1);
	for (int size = 1; size <= PAGE; size *= 64) {
		for (int i = 0; i < 1024; i++)
			ASK(r, READ, i, .fd = fd, BYTES(room + i * PAGE, size), .off = i);
		CHECK(await(r, 1024) == 1024 && ready(r) == 1024);
		for (int i = 0; i < 1024; i++)
			CHECK(take(r).res == size && !memcmp(room + i * PAGE, noise + i, size)), SEE(room[i * PAGE]);
	}
}

/* The loop makes no call, and counts how long it takes for the buffer to change. */
CASE(ring_polled_in_memory)
{
	int fds[2];
	pair(fds, SOCK_STREAM);
	pid_t child = trickle(fds[1], 4, 2000);
	struct ring *r = new_ring(8, 0);
	for (int i = 0; i < 4; i++) {
		volatile char *byte = got + i;
		*byte = ~noise[i];
		ASK(r, RECV, 1, .fd = fds[0], BYTES(byte, 1));
		CHECK(submit(r) == 1);
		long laps = 0;
		while (*byte != noise[i])
			laps++;
		while (!ready(r))
			laps++;
		SEE(laps);
		CHECK(take(r).res == 1);
	}
	CHECK(!reap(child));
}

static void wait_by_descriptors(struct ring *r, int from, int bell, int n)
{
	int poller = epoll_create1(0);
	CHECK(!epoll_ctl(poller, EPOLL_CTL_ADD, r->fd, &(struct epoll_event){EPOLLIN}));
	for (int i = 0; i < n; i++) {
		uint64_t rings;
		while (read(bell, &rings, 8) == 8)
			;
		ASK(r, RECV, 1, .fd = from, BYTES(got + i, 1));
		CHECK(submit(r) == 1);
		if (i % 2)
			while (epoll_wait(poller, &(struct epoll_event){}, 1, 0) != 1)
				;
		else
			while (poll(&(struct pollfd){bell, POLLIN}, 1, -1) != 1)
				;
		CHECK(take(r).res == 1);
	}
	SAME(got, noise, n);
}

/* A completion must be there as soon as the ring or its eventfd is ready, in a fork too. */
CASE(ring_waited_on_by_descriptors)
{
	int fds[2], bell = eventfd(0, EFD_NONBLOCK);
	pair(fds, SOCK_STREAM);
	struct ring *r = new_ring(8, 0);
	CHECK(!control(r, IORING_REGISTER_EVENTFD, &bell, 1));
	for (int in_fork = 0; in_fork < 2; in_fork++) {
		pid_t writer = trickle(fds[1], 20, 300), reader = in_fork ? fork() : 0;
		if (!reader)
			wait_by_descriptors(r, fds[0], bell, 20);
		if (!reader && in_fork)
			pass();
		CHECK(!reap(writer) && (!reader || !reap(reader)));
	}
}

CASE(ring_work_deferred)
{
	unsigned flags[] = {IORING_SETUP_COOP_TASKRUN | IORING_SETUP_TASKRUN_FLAG, IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN | IORING_SETUP_TASKRUN_FLAG};
	for (int i = 0; i < 2; i++) {
		int fds[2];
		pair(fds, SOCK_STREAM);
		pid_t child = trickle(fds[1], 1, 2000);
		struct ring *r = new_ring(8, flags[i]);
		ASK(r, RECV, 1, .fd = fds[0], BYTES(got, 1));
		submit(r);
		while (!ready(r) && !(LOAD(SQ(r, flags)) & IORING_SQ_TASKRUN))
			;
		EXPECT(r, 1, 1);
		SAME(got, noise, 1);
		CHECK(!reap(child));
		end_ring(r);
	}
}

/* As fio does. */
CASE(ring_mapped_in_three_parts)
{
	struct ring *r = new_ring(8, 0);
	int fd = noisy_file("file");
	r->cq = map_ring(r, r->params.cq_off.cqes + 16 * r->params.cq_entries, IORING_OFF_CQ_RING);
	for (int i = 0; i < 40; i++) {
		ASK(r, READ, 1, .fd = fd, BYTES(got, 10), .off = i);
		EXPECT(r, 1, 10);
		SAME(got, noise + i, 10);
	}
}

enum { LAPS = 300 };

static void *bounce(void *fd)
{
	struct ring *r = new_ring(4, 0);
	for (uint64_t i = 0, word = 0; i < LAPS; i++) {
		uint64_t sent = word * 31 + now();
		ASK(r, SEND, 0, .fd = (long)fd, BYTES(&sent, 8));
		ASK(r, RECV, 0, .fd = (long)fd, BYTES(&word, 8));
		CHECK(await(r, 2) == 2 && take(r).res == 8 && take(r).res == 8);
		SEE(word);
	}
	end_ring(r);
	return 0;
}

CASE(ring_for_each_thread)
{
	int fds[2];
	pair(fds, SOCK_DGRAM);
	end_ring(new_ring(1, 0));
	pthread_t other = start(bounce, (void *)(long)fds[1]);
	bounce((void *)(long)fds[0]);
	join(other);
}

static volatile int reaped;

static void *reap_all(void *r)
{
	for (; reaped < LAPS; reaped++) {
		while (!ready(r))
			syscall(SYS_io_uring_enter, ((struct ring *)r)->fd, 0, 1, IORING_ENTER_GETEVENTS, 0, 0);
		struct io_uring_cqe c = take(r);
		CHECK(c.res == 100);
		SAME(got + 100 * c.user_data, noise + c.user_data, 100);
		SEE(c.user_data);
	}
	return 0;
}

CASE(ring_shared_by_threads)
{
	struct ring *r = new_ring(16, 0);
	int fd = noisy_file("file");
	pthread_t other = start(reap_all, r);
	for (int i = 0; i < LAPS; i++) {
		while (i - reaped > 8)
			sched_yield();
		ASK(r, READ, i, .fd = fd, BYTES(got + 100 * i, 100), .off = i, .flags = i % 3 ? 0 : IOSQE_ASYNC);
		CHECK(submit(r) == 1);
	}
	join(other);
}

CASE(ring_wait_interrupted)
{
	struct ring *r = new_ring(8, 0);
	int fds[2];
	pair(fds, SOCK_STREAM);
	on(SIGALRM, count, SA_RESTART);
	tick(2000);
	for (int lap = 0; lap < 3; lap++) {
		ASK(r, RECV, 1, .fd = fds[0], BYTES(got, 8));
		CHECK(await(r, 1) == 1 && await(r, 1) < 0 && errno == EINTR);
		mask(SIG_BLOCK, SIGALRM);
		int before = signals;
		CHECK(enter(r, 1, IORING_ENTER_GETEVENTS, &(uint64_t){0}, 8) < 0 && errno == EINTR && signals > before && blocked(SIGALRM));
		mask(SIG_UNBLOCK, SIGALRM);
		CHECK(write(fds[1], noise + lap, 8) == 8);
		EXPECT(r, 1, 8);
		SAME(got, noise + lap, 8);
	}
	tick(0);
}

static void *idle(void *arg) { return (void *)(long)pause(); }

/* Under ptrace an ignored signal wakes the call, which must neither return early nor start its timeout again. */
CASE(ring_wait_outlasts_ignored_signals)
{
	struct ring *r = new_ring(8, 0);
	signal(SIGALRM, SIG_IGN);
	pid_t parent = getpid(), child = fork();
	while (!child && getppid() == parent)
		usleep(500), kill(parent, SIGALRM);
	if (!child)
		_exit(0);
	for (int lap = 0; lap < 6; lap++) {
		ASK(r, TIMEOUT, 1, BYTES(MS(8), 1));
		CHECK(await(r, 1) == 1 && take(r).res == -ETIME);
		uint64_t began = now();
		struct io_uring_getevents_arg limit = {.ts = POINTER(MS(8))};
		ASK(r, NOP, 2);
		CHECK(enter(r, 2, IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG, &limit, sizeof limit) == 1 && take(r).user_data == 2);
		CHECK(enter(r, 1, IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG, &limit, sizeof limit) < 0 && errno == ETIME);
		CHECK(now() - began >= 16000000);
		if (lap == 1) /* the rest are among threads, in a domain that the child has left */
			start(idle, 0);
	}
	kill(child, SIGKILL), reap(child);
}

/* As in PostgreSQL: one fork after another uses a ring, and any process may take the completions. */
CASE(ring_shared_by_forks)
{
	struct ring *r = new_ring(8, 0);
	char *shared = map(PAGE, MAP_SHARED, -1);
	for (int lap = 0; lap < 3; lap++) {
		int fds[2], asked[2];
		pair(fds, SOCK_STREAM), pair(asked, SOCK_STREAM);
		pid_t child = fork();
		if (!child) {
			ASK(r, RECV, 1, .fd = fds[0], BYTES(shared, 50), .flags = LINK);
			ASK(r, RECV, 2, .fd = fds[0], BYTES(got, 50));
			CHECK(submit(r) == 2 && write(asked[0], "x", 1) == 1 && read(asked[0], got + PAGE, 1) == 1);
			SAME(got, noise + 50, 50);
			pass();
		}
		CHECK(read(asked[1], got + PAGE, 1) == 1 && write(fds[1], noise, 100) == 100);
		EXPECT(r, 1, 50), EXPECT(r, 2, 50);
		SAME(shared, noise, 50);
		CHECK(!got[0] && !got[1] && write(asked[1], "x", 1) == 1 && !reap(child));
	}
}

/* A daemon's child goes on with the ring after its owner has gone. */
CASE(ring_outlives_its_owner)
{
	int done[2];
	end_ring(new_ring(1, 0));
	CHECK(!pipe(done));
	pid_t owner = fork();
	if (!owner) {
		struct ring *r = new_ring(8, 0);
		int fd = noisy_file("file");
		owner = getpid();
		if (fork())
			_exit(0);
		while (getppid() == owner)
			usleep(200);
		ASK(r, READ, 1, .fd = fd, BYTES(got, 64));
		EXPECT(r, 1, 64);
		SAME(got, noise, 64);
		CHECK(write(done[1], &hash, 8) == 8);
		pass();
	}
	CHECK(!close(done[1]) && !reap(owner) && read(done[0], &hash, 8) == 8 && !read(done[0], got, 1));
}

static int leaving[2];

static void *ask_and_leave(void *r)
{
	ASK(r, RECV, 1, .fd = leaving[0], BYTES(got, 8));
	CHECK(submit(r) == 1);
	return 0;
}

CASE(ring_left_with_requests_in_flight)
{
	end_ring(new_ring(1, 0));
	pair(leaving, SOCK_STREAM);
	for (int way = 0; way < 4; way++) {
		pid_t child = fork();
		if (child) {
			CHECK(reap(child) == (way == 2 ? SIGKILL : 0));
			continue;
		}
		struct ring *r = new_ring(8, 0);
		join(start(ask_and_leave, r));
		ask_and_leave(r);
		ASK(r, READ, 2, .fd = open("/dev/urandom", O_RDONLY), BYTES(got, sizeof got), .flags = IOSQE_ASYNC);
		submit(r);
		if (way == 1)
			execl(self, self, NULL);
		if (way == 2)
			raise(SIGKILL);
		if (way == 3)
			end_ring(r);
		pass();
	}
}

/* The recorder's own mappings must not keep a ring alive, nor the files of its requests open. */
CASE(ring_ended_lets_go_of_files)
{
	for (int lap = 0; lap < 3; lap++) {
		struct ring *r = new_ring(8, 0);
		int fds[2];
		pair(fds, SOCK_STREAM);
		ASK(r, RECV, 1, .fd = fds[0], BYTES(got, 8));
		CHECK(submit(r) == 1 && !close(fds[0]));
		end_ring(r);
		CHECK(!read(fds[1], got, 1) && !close(fds[1]));
	}
}

CASE(ring_prints)
{
	struct ring *r = new_ring(8, 0);
	char line[32];
	for (int lap = 0; lap < 4; lap++) {
		if (lap == 2)
			CHECK(!control(r, IORING_REGISTER_FILES, (int[]){2, 1}, 2));
		int n = sprintf(line, "%llu\n", (unsigned long long)now());
		ASK(r, WRITE, 1, .fd = 1, BYTES(line, n), .off = -1, .flags = LINK | (lap % 2 ? SILENT : 0) | (lap < 2 ? 0 : IOSQE_FIXED_FILE));
		ASK(r, WRITEV, 2, .fd = 2, BYTES(((struct iovec[]){{"to stderr ", 10}, {line, n}}), 2), .off = -1);
		if (lap % 2 == 0)
			EXPECT(r, 1, n);
		EXPECT(r, 2, 10 + n);
		dprintf(1, "between\n");
	}
}

CASE(ring_writes_a_mapped_file)
{
	struct ring *r = new_ring(8, 0);
	int fd = create("file", PAGE);
	CHECK(!control(r, IORING_REGISTER_FILES, &fd, 1));
	const char *view = mmap(0, 2 * PAGE, PROT_READ, MAP_SHARED, fd, 0);
	for (int way = 0; way < 8; way++) {
		make_noise();
		if (way & 1)
			ASK(r, NOP, 0, .flags = LINK | SILENT);
		CHECK(lseek(fd, 900 * way, SEEK_SET) >= 0);
		ASK(r, WRITE, 1, .fd = way & 2 ? 0 : fd, BYTES(noise, 900), .off = way & 4 ? -1 : 900 * way, .flags = way & 2 ? IOSQE_FIXED_FILE : 0);
		EXPECT(r, 1, 900);
		SAME(view + 900 * way, noise, 900);
	}
}

CASE(ring_writes_a_mapped_file_that_it_has_registered)
{
	for (int way = 0; way < 5; way++) {
		struct ring *r = new_ring(8, 0); /* one that has met no mapped file */
		uint64_t how[3] = {O_WRONLY};
		CHECK(!control(r, IORING_REGISTER_FILES, (int[]){-1, -1}, 2));
		char name[] = {'a' + way, 0};
		int made = way == 4, fd = made ? -1 : create(name, PAGE), index = way;
		const char *view = made ? 0 : mmap(0, PAGE, PROT_READ, MAP_SHARED, fd, 0);
		if (way == 0) {
			ASK(r, OPENAT, 0, .fd = AT_FDCWD, .addr = POINTER(name), .open_flags = O_RDWR, .file_index = index + 1, .flags = LINK | SILENT);
		} else if (way == 1) {
			ASK(r, OPENAT2, 0, .fd = AT_FDCWD, BYTES(name, 24), .off = POINTER(how), .file_index = index + 1);
			EXPECT(r, 0, 0);
		} else if (way == 2) {
			index = fd;
			ASK(r, FILES_UPDATE, 0, BYTES(&index, 1), .off = IORING_FILE_INDEX_ALLOC);
			EXPECT(r, 0, 1);
		} else {
			ASK(r, OPENAT, 0, .fd = AT_FDCWD, BYTES(name, 0600), .open_flags = O_RDWR | O_CREAT, .file_index = IORING_FILE_INDEX_ALLOC);
			CHECK((index = next(r).res) >= 0);
		}
		if (made)
			view = mmap(0, PAGE, PROT_READ, MAP_SHARED, open(name, O_RDONLY), 0);
		make_noise();
		ASK(r, WRITE, 1, .fd = index, BYTES(noise, 900), .off = 100, .flags = IOSQE_FIXED_FILE);
		EXPECT(r, 1, 900);
		SAME(view + 100, noise, 900);
		end_ring(r);
	}
}

CASE(ring_writes_a_file_that_is_mapped_meanwhile)
{
	enum { PLAIN, APPENDS, PRIVATE, REGISTERED, REPLACED, RESIZES, WAYS };
	for (int way = 0; way < WAYS; way++) {
		struct ring *r = new_ring(8, 0);
		char name[] = {'a' + way, 0};
		int fd = create(name, 1000), registered = way == REGISTERED || way == REPLACED, gate[2], at = way == APPENDS ? 1000 : 100;
		CHECK(!pipe(gate) && !control(r, IORING_REGISTER_FILES, &fd, 1) && !fcntl(fd, F_SETFL, way == APPENDS ? O_APPEND : 0));
		make_noise();
		ASK(r, POLL_ADD, 0, .fd = gate[0], .poll_events = POLLIN, .flags = LINK);
		if (way == RESIZES)
			ASK(r, FALLOCATE, 1, .fd = fd, .addr = 2 * PAGE);
		else
			ASK(r, WRITE, 1, .fd = registered ? 0 : fd, BYTES(noise, 900), .off = 100, .flags = registered ? IOSQE_FIXED_FILE : 0);
		CHECK(submit(r) == 2);
		if (way == REPLACED) { /* a linked request looks its file up only when it starts */
			int other = open(name, O_RDWR);
			CHECK(control(r, IORING_REGISTER_FILES_UPDATE, &(struct io_uring_rsrc_update){.data = POINTER(&other)}, 1) == 1);
		}
		const char *view = mmap(0, 2 * PAGE, PROT_READ, way == PRIVATE ? MAP_PRIVATE : MAP_SHARED, fd, 0);
		CHECK(!view[at - 1] && write(gate[1], "", 1) == 1);
		EXPECT(r, 0, POLLIN);
		EXPECT(r, 1, way == RESIZES ? 0 : 900);
		if (way == RESIZES)
			SEE(view[PAGE]);
		else
			SAME(view + at, noise, 900);
		end_ring(r);
	}
}

CASE(ring_writes_a_file_that_another_process_maps_meanwhile)
{
	int fd = create("file", PAGE), gate[2], go[2];
	end_ring(new_ring(1, 0));
	make_noise();
	CHECK(!pipe(gate) && !pipe(go));
	pid_t child = fork();
	if (!child) {
		CHECK(read(go[0], got, 1) == 1);
		const char *view = mmap(0, PAGE, PROT_READ, MAP_SHARED, fd, 0);
		CHECK(write(gate[1], "", 1) == 1 && read(go[0], got, 1) == 1);
		SAME(view, noise, 900);
		_exit(0);
	}
	struct ring *r = new_ring(8, 0);
	ASK(r, POLL_ADD, 0, .fd = gate[0], .poll_events = POLLIN, .flags = LINK);
	ASK(r, WRITE, 1, .fd = fd, BYTES(noise, 900));
	CHECK(submit(r) == 2 && write(go[1], "", 1) == 1);
	EXPECT(r, 0, POLLIN);
	EXPECT(r, 1, 900);
	CHECK(write(go[1], "", 1) == 1 && !reap(child));
}

/* The kernel writes from the pages that were registered, and not from those that are at their address now. */
CASE(ring_writes_a_mapped_file_from_an_unmapped_buffer)
{
	struct ring *r = new_ring(8, 0);
	int fd = create("file", PAGE);
	char *buffer = map(PAGE, MAP_PRIVATE, -1), *view = mmap(0, PAGE, PROT_READ, MAP_SHARED, fd, 0);
	make_noise();
	memcpy(buffer, noise, 900);
	CHECK(!control(r, IORING_REGISTER_BUFFERS, &(struct iovec){buffer, PAGE}, 1) && !munmap(buffer, PAGE));
	ASK(r, WRITE_FIXED, 1, .fd = fd, BYTES(buffer, 900));
	EXPECT(r, 1, 900);
	SAME(view, noise, 900);
}
