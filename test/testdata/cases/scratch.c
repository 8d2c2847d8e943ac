/* The outputs of calls that block while other threads run. */
#include "case.h"
#include <netinet/in.h>
#include <sys/msg.h>
#include <sys/select.h>

static int ends[2];
static volatile int entered;

/* Gives a thread that has counted itself the time to block. The cases hold whether or not it has. */
static void await(int threads)
{
	while (entered < threads)
		usleep(1000);
	usleep(20000);
}

static void *read_a_byte(void *size)
{
	char *buffer = map((size_t)size, MAP_PRIVATE | MAP_NORESERVE, -1);
	__sync_fetch_and_add(&entered, 1);
	CHECK(read(ends[0], buffer, (size_t)size) == 1 && buffer[0] == 'x' && !buffer[1]);
	return 0;
}

CASE(gigabytes_of_blocked_reads)
{
	enum { THREADS = BY_WIDTH(12, 9) };
	pthread_t readers[THREADS];
	CHECK(!socketpair(AF_UNIX, SOCK_DGRAM, 0, ends));
	for (int i = 0; i < THREADS; i++)
		readers[i] = start(read_a_byte, (void *)(1ul << (20 + i)));
	await(THREADS);
	pid_t child = fork();
	if (!child)
		pass();
	CHECK(!reap(child));
	for (int i = 0; i < THREADS; i++)
		CHECK(write(ends[1], "x", 1) == 1);
	for (int i = 0; i < THREADS; i++)
		join(readers[i]);
}

static void *idle(void *unused) { return pause(), unused; }

CASE(large_read_is_whole)
{
	enum { SIZE = 17 << 20 };
	start(idle, 0);
	char *buffer = map(SIZE, MAP_PRIVATE, -1);
	buffer[SIZE - 1] = 1;
	CHECK(read(open("/dev/zero", O_RDONLY), buffer, SIZE) == SIZE && !buffer[SIZE - 1]);
	munmap(buffer, SIZE);
}

/* Returns size bytes that end where memory stops being writable. */
static void *at_the_edge(size_t size, int beyond)
{
	char *p = map(2 * PAGE, MAP_PRIVATE, -1);
	CHECK(!mprotect(p + PAGE, PAGE, beyond));
	return p + PAGE - size;
}

CASE(counts_beyond_the_buffer)
{
	start(idle, 0);
	CHECK(!pipe(ends) && write(ends[1], "x", 1) == 1);
	fd_set *set = at_the_edge(sizeof *set, PROT_READ);
	FD_SET(ends[0], set);
	FD_SET(ends[1], set);
	CHECK(select(1 << 20, set, 0, 0, 0) == 1 && FD_ISSET(ends[0], set) && !FD_ISSET(ends[1], set));

	static const struct timespec brief = {0, 1000};
	CHECK(!syscall(SYS_nanosleep, &brief, &brief));

	struct note { long type; char text[8]; } *got = at_the_edge(sizeof *got, PROT_NONE);
	int queue = msgget(IPC_PRIVATE, 0600);
	CHECK(!msgsnd(queue, &(struct note){7, "queued"}, 8, 0));
	long size = msgrcv(queue, got, 1 << 20, 0, 0);
	CHECK(!msgctl(queue, IPC_RMID, 0) && size == 8 && got->type == 7 && !strcmp(got->text, "queued"));
}

CASE(discarded_bytes_are_not_written)
{
	struct sockaddr_in at = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
	int server = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
	CHECK(!bind(server, &at, sizeof at) && !listen(server, 1) && !getsockname(server, &at, &(socklen_t){sizeof at}));
	CHECK(!connect(client, &at, sizeof at) && write(accept(server, 0, 0), "abcdefgh", 8) == 8);
	start(idle, 0);
	char kept[] = "kept";
	CHECK(recv(client, kept, 4, MSG_TRUNC | MSG_WAITALL) == 4);
	CHECK(recvmsg(client, &(struct msghdr){.msg_iov = &(struct iovec){kept, 4}, .msg_iovlen = 1}, MSG_TRUNC) == 4);
	CHECK(!strcmp(kept, "kept"));
}

static int status;

static void *wait_for_child(void *unused)
{
	entered = 1;
	CHECK(wait(&status) > 0);
	return unused;
}

CASE(output_equal_to_its_old_value)
{
	CHECK(!pipe(ends));
	for (int lap = 0; lap < 2; lap++) {
		if (!fork())
			_exit(read(ends[0], &lap, 1) != 1);
		entered = status = 0;
		pthread_t waiter = start(wait_for_child, 0);
		await(1);
		status = -1;
		CHECK(write(ends[1], "x", 1) == 1);
		join(waiter);
		CHECK(status == 0);
	}
}

static void *poll_with_stale_events(void *unused)
{
	struct pollfd p = {ends[0], POLLIN, POLLIN};
	entered = 1;
	CHECK(poll(&p, 1, -1) == 1 && p.revents == POLLIN);
	return unused;
}

CASE(resumed_call_writes_twice)
{
	CHECK(!pipe(ends));
	pthread_t poller = start(poll_with_stale_events, 0);
	await(1);
	pthread_kill(poller, SIGWINCH);
	await(1);
	CHECK(write(ends[1], "x", 1) == 1);
	join(poller);
}
