/* Linux AIO. */
#include "case.h"
#include <linux/aio_abi.h>
#include <sys/eventfd.h>
#include <sys/random.h>

#define POINTER(p) ((uintptr_t)(p))
#define SAME(a, b, n) (CHECK(!memcmp(a, b, n)), see(a, n))
#define ASK(op, fd, buffer, n, ...) \
	(struct iocb){.aio_lio_opcode = IOCB_CMD_##op, .aio_fildes = fd, .aio_buf = POINTER(buffer), .aio_nbytes = n, __VA_ARGS__}

static char noise[16 * PAGE] __attribute__((aligned(PAGE))), got[sizeof noise] __attribute__((aligned(PAGE)));
static aio_context_t context;

/* Returns a file of noise, which bypasses the cache if it can, so that its requests take time. */
static int begin(void)
{
	if (sizeof(long) < 8 || syscall(SYS_io_setup, 16, &context))
		SKIP("there is no AIO");
	for (size_t at = 0; at < sizeof noise; at += 256)
		CHECK(getrandom(noise + at, 256, 0) == 256);
	int fd = create("file", 0);
	CHECK(write(fd, noise, sizeof noise) == sizeof noise);
	if (!fcntl(fd, F_SETFL, O_DIRECT) && pread(fd, got, PAGE, PAGE) < 0)
		CHECK(!fcntl(fd, F_SETFL, 0));
	return fd;
}

static int submit(struct iocb *q) { return syscall(SYS_io_submit, context, 1, &q); }
static int collect(int least, int most, struct io_event *events, struct timespec *limit) { return syscall(SYS_io_getevents, context, least, most, events, limit); }

static long finish(struct iocb *q)
{
	struct io_event e;
	CHECK(submit(q) == 1 && collect(1, 1, &e, 0) == 1 && e.obj == POINTER(q) && e.data == q->aio_data);
	return e.res;
}

CASE(aio_files)
{
	int fd = begin();
	struct iocb requests[16], *list[16];
	struct io_event events[16];
	for (int lap = 0; lap < 20; lap++) { /* the kernel's ring wraps around */
		memset(got, 0, sizeof got);
		for (int i = 0; i < 16; i++)
			*(list[i] = requests + i) = ASK(PREAD, fd, got + i * PAGE, PAGE, .aio_offset = (15 - i) * PAGE, .aio_data = i);
		CHECK(syscall(SYS_io_submit, context, 16, list) == 16);
		CHECK(collect(3, 3, events, 0) == 3 && collect(13, 13, events + 3, 0) == 13);
		for (struct io_event *e = events; e < events + 16; e++) {
			CHECK(e->res == PAGE && e->obj == POINTER(requests + e->data));
			SAME(got + e->data * PAGE, noise + (15 - e->data) * PAGE, PAGE);
		}
	}
	CHECK(finish(&ASK(PWRITEV, fd, ((struct iovec[]){{noise + PAGE, PAGE}, {noise, PAGE}}), 2)) == 2 * PAGE);
	CHECK(finish(&ASK(PREADV, fd, ((struct iovec[]){{got + PAGE, PAGE}, {got, PAGE}}), 2)) == 2 * PAGE);
	SAME(got, noise, 2 * PAGE);
	CHECK(!finish(&ASK(FSYNC, fd, 0, 0)) && !syscall(SYS_io_destroy, context));
	CHECK(submit(requests) < 0 && errno == EINVAL);
}

CASE(aio_bad_requests)
{
	int fd = begin();
	CHECK(submit(&ASK(PREAD, -1, got, PAGE)) < 0 && errno == EBADF);
	CHECK(submit((void *)8) < 0 && errno == EFAULT);
	CHECK(submit(&(struct iocb){.aio_lio_opcode = 99, .aio_fildes = fd}) < 0 && errno == EINVAL);
	CHECK(syscall(SYS_io_setup, 1, &context) < 0 && errno == EINVAL);
	CHECK(syscall(SYS_io_submit, context, 2, (struct iocb *[]){&ASK(PREAD, fd, got, PAGE), &ASK(PREAD, -1, got, PAGE)}) == 1);
	CHECK(collect(1, 1, &(struct io_event){}, 0) == 1);
	SAME(got, noise, PAGE);
}

/* QEMU takes events from the context's memory, when an eventfd tells of them or while it spins. */
CASE(aio_events_read_in_memory)
{
	int fd = begin(), bell = eventfd(0, 0);
	volatile struct { unsigned id, entries, head, tail, rest[4]; struct io_event events[]; } *ring = (void *)context;
	for (int i = 0; i < 300; i++) {
		int spins = i % 100 == 50;
		struct iocb q = ASK(PREAD, fd, got, PAGE, .aio_offset = i % 16 * PAGE, .aio_data = i, .aio_flags = spins ? 0 : IOCB_FLAG_RESFD, .aio_resfd = bell);
		if (i % 100 == 99 && i > 200) {
			CHECK(finish(&q) == PAGE && ring->head == ring->tail);
			continue;
		}
		CHECK(submit(&q) == 1);
		uint64_t laps = 0;
		while (spins && ring->head == ring->tail)
			laps++;
		CHECK(spins || read(bell, &laps, 8) == 8);
		SEE(laps);
		CHECK(ring->head != ring->tail && ring->events[ring->head].data == i && ring->events[ring->head].obj == POINTER(&q));
		SAME(got, noise + i % 16 * PAGE, 64);
		ring->head = (ring->head + 1) % ring->entries;
	}
}

CASE(aio_polls_and_cancels)
{
	int fds[2];
	struct io_event e;
	begin();
	CHECK(!pipe(fds));
	struct iocb q = ASK(POLL, fds[0], POLLIN, 0, .aio_data = 5);
	CHECK(submit(&q) == 1 && !collect(1, 1, &e, &(struct timespec){0, 2000000}));
	CHECK(syscall(SYS_io_cancel, context, &q, &e) < 0 && errno == EINPROGRESS);
	CHECK(collect(1, 1, &e, 0) == 1 && e.data == 5 && e.obj == POINTER(&q));
	on(SIGALRM, count, 0);
	tick(2000);
	CHECK(submit(&q) == 1 && collect(1, 1, &e, 0) < 0 && errno == EINTR);
	tick(0);
	CHECK(write(fds[1], "x", 1) == 1 && collect(1, 1, &e, 0) == 1 && e.res & POLLIN);
}

/* Under ptrace an ignored signal wakes the call, which must not return with fewer events than it was asked for. */
CASE(aio_wait_outlasts_ignored_signals)
{
	int fd = begin(), fds[2];
	struct io_event events[2];
	CHECK(!pipe(fds));
	signal(SIGALRM, SIG_IGN);
	pid_t parent = getpid(), child = fork();
	for (int i = 0; !child && i < 20; i++)
		usleep(1000), kill(parent, SIGALRM);
	if (!child)
		_exit(write(fds[1], "x", 1) != 1);
	CHECK(submit(&ASK(PREAD, fd, got, PAGE)) == 1 && submit(&ASK(POLL, fds[0], POLLIN, 0)) == 1);
	CHECK(collect(2, 2, events, 0) == 2 && (events[0].res == PAGE || events[1].res == PAGE) && !reap(child));
	SAME(got, noise, PAGE);
}

static volatile int busy[16], collected;

static void *collect_some(void *arg)
{
	for (struct io_event e; collected < 200;)
		if (collect(1, 1, &e, &(struct timespec){0, 2000000}) == 1) {
			CHECK(!memcmp(got + e.data * PAGE, noise + e.data * PAGE, PAGE));
			SEE(got[e.data * PAGE]);
			memset(got + e.data * PAGE, 0, PAGE);
			busy[e.data] = 0;
			__sync_fetch_and_add(&collected, 1);
		}
	return 0;
}

CASE(aio_collected_by_threads)
{
	int fd = begin();
	pthread_t threads[] = {start(collect_some, 0), start(collect_some, 0)};
	for (int lap = 0; lap < 200; lap++) {
		int i = lap % 16;
		while (busy[i])
			sched_yield();
		busy[i] = 1;
		CHECK(submit(&ASK(PREAD, fd, got + i * PAGE, PAGE, .aio_offset = i * PAGE, .aio_data = i)) == 1);
	}
	join(threads[0]), join(threads[1]);
}

CASE(aio_left_with_requests_in_flight)
{
	int fd = begin();
	CHECK(submit(&ASK(PREAD, fd, got, sizeof got)) == 1);
	pid_t child = fork();
	if (!child) {
		CHECK(collect(0, 1, &(struct io_event){}, 0) < 0 && errno == EINVAL);
		context = 0;
		CHECK(!syscall(SYS_io_setup, 4, &context) && submit(&ASK(PREAD, fd, got, sizeof got)) == 1);
		execl(self, self, NULL);
	}
	CHECK(!reap(child) && submit(&ASK(PREAD, fd, got, sizeof got)) == 1);
}

CASE(aio_writes_a_mapped_file_and_prints)
{
	int fd = begin();
	const char *view = mmap(0, PAGE, PROT_READ, MAP_SHARED, fd, 0);
	SAME(view, noise, PAGE);
	CHECK(finish(&ASK(PWRITE, fd, noise + PAGE, PAGE)) == PAGE);
	SAME(view, noise + PAGE, PAGE);
	int n = sprintf(got, "%llu\n", (unsigned long long)now());
	CHECK(finish(&ASK(PWRITE, 1, got, n)) == n);
}

/* The writes are large, so that with a disk some are still in flight. */
CASE(aio_writes_a_file_that_is_mapped_meanwhile)
{
	enum { WRITES = 16 };
	static struct iocb q[WRITES];
	struct iocb *list[WRITES];
	struct io_event events[WRITES];
	int fd = begin();
	for (int i = 0; i < WRITES; i++)
		CHECK(pwrite(fd, got, sizeof got, i * sizeof got) == sizeof got);
	for (int i = 0; i < WRITES; i++)
		*(list[i] = &q[i]) = ASK(PWRITE, fd, noise, sizeof noise, .aio_offset = i * sizeof noise);
	CHECK(syscall(SYS_io_submit, context, WRITES, list) == WRITES);
	const char *view = mmap(0, WRITES * sizeof noise, PROT_READ, MAP_SHARED, fd, 0);
	CHECK(collect(WRITES, WRITES, events, 0) == WRITES);
	for (int i = 0; i < WRITES; i++)
		SAME(view + i * sizeof noise, noise, 64);
}
