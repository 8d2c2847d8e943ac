/* Natively, a signal that is ignored wakes no call, and neither does a switch of threads. */
#include "case.h"
#include <netinet/in.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/sem.h>
#include <sys/sendfile.h>

enum { SIZE = 600 << 10, MILLISECOND = 1000000 };
static unsigned char sent[SIZE], got[SIZE];
static int ends[2];

static void fill(void)
{
	for (int i = 0; i < SIZE; i++)
		sent[i] = i % 251;
}

static void *idle(void *unused) { return pause(), unused; }

/* Runs a case alone, and then beside another thread. */
static void alone_and_not(void (*run)(void))
{
	fill();
	run();
	start(idle, 0);
	run();
}

static void connect_by_tcp(void)
{
	struct sockaddr_in at = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
	int server = socket(AF_INET, SOCK_STREAM, 0), room = 64 << 10;
	ends[1] = socket(AF_INET, SOCK_STREAM, 0);
	CHECK(!setsockopt(server, SOL_SOCKET, SO_RCVBUF, &room, sizeof room) && !setsockopt(ends[1], SOL_SOCKET, SO_SNDBUF, &room, sizeof room));
	CHECK(!bind(server, &at, sizeof at) && !listen(server, 1) && !getsockname(server, &at, &(socklen_t){sizeof at}));
	CHECK(!connect(ends[1], &at, sizeof at) && (ends[0] = accept(server, 0, 0)) >= 0 && !close(server));
}

static void connect_locally(void) { CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends)); }

/* Has a child move the data through the other end, in pieces, with an ignored signal before each. */
static pid_t serve(int reads)
{
	pid_t child = fork();
	if (child)
		return close(ends[!reads]), child;
	close(ends[reads]);
	for (long done = 0, n; done < SIZE; done += n) {
		long most = SIZE - done < 100000 ? SIZE - done : 100000;
		usleep(500);
		kill(getppid(), SIGWINCH);
		CHECK((n = reads ? read(ends[0], got + done, most) : write(ends[1], sent + done, most)) > 0);
	}
	_exit(reads && memcmp(sent, got, SIZE));
}

#define SENDS(call) ({ pid_t child = serve(1); CHECK((call) == SIZE && !close(ends[1]) && !reap(child)); })
#define GETS(call) ({ \
	pid_t child = serve(0); \
	memset(got, 0, SIZE); \
	CHECK((call) == SIZE && !memcmp(sent, got, SIZE) && !close(ends[0]) && !reap(child)); \
})
#define THIRDS(b) (struct iovec[]){{b, 1}, {b + 1, SIZE / 2}, {0, 0}, {b + 1 + SIZE / 2, SIZE / 2 - 1}}, 4

static void send_in_each_way(void)
{
	int file = create("data", 0);
	CHECK(write(file, sent, SIZE) == SIZE);
	for (int lap = 0; lap < 2; lap++) { /* the first call at a site is traced */
		void (*join_ends)(void) = lap ? connect_locally : connect_by_tcp;
		CHECK(!pipe(ends)), SENDS(write(ends[1], sent, SIZE));
		CHECK(!pipe(ends)), SENDS(writev(ends[1], THIRDS(sent)));
		join_ends(), SENDS(send(ends[1], sent, SIZE, 0));
		join_ends(), SENDS(sendmsg(ends[1], &(struct msghdr){.msg_iov = THIRDS(sent)}, 0));
		off_t offset = 0;
		join_ends(), SENDS(sendfile(ends[1], file, &offset, 2 * SIZE));
		CHECK(offset == SIZE);
	}
	int full[2];
	CHECK(!pipe(full) && fcntl(full[1], F_SETPIPE_SZ, SIZE) > 0 && write(full[1], sent, SIZE) == SIZE);
	connect_locally(), SENDS(splice(full[0], 0, ends[1], 0, 2 * SIZE, 0));
}

CASE(sends_are_whole) { alone_and_not(send_in_each_way); }

static void receive_in_each_way(void)
{
	connect_by_tcp(), GETS(recv(ends[0], got, SIZE, MSG_WAITALL));
	connect_locally(), GETS(recvmsg(ends[0], &(struct msghdr){.msg_iov = THIRDS(got)}, MSG_WAITALL));

	CHECK(!socketpair(AF_UNIX, SOCK_DGRAM, 0, ends));
	struct mmsghdr batch[3] = {};
	for (int i = 0; i < 3; i++)
		batch[i].msg_hdr = (struct msghdr){.msg_iov = &(struct iovec){got, 8}, .msg_iovlen = 0};
	pid_t child = fork();
	for (int i = 0; !child; i++) {
		CHECK(send(ends[1], "", 0, 0) == 0);
		if (i == 2)
			_exit(0);
		usleep(3000), kill(getppid(), SIGWINCH), usleep(3000);
	}
	CHECK(recvmmsg(ends[0], batch, 3, 0, 0) == 3 && !reap(child));
	CHECK(recv(ends[0], got, 1, MSG_DONTWAIT) == -1 && errno == EAGAIN);
}

CASE(receives_are_whole) { alone_and_not(receive_in_each_way); }

/* These are small enough for the agent, which has the call from the second lap. The last ends at the end of the stream. */
static void receive_in_two_parts(void)
{
	for (int lap = 0; lap < 6; lap++) {
		lap % 2 ? connect_locally() : connect_by_tcp();
		pid_t child = fork();
		if (!child) {
			CHECK(write(ends[1], sent, 100) == 100);
			usleep(3000), syscall(SYS_tgkill, getppid(), getppid(), SIGWINCH), usleep(3000);
			_exit(write(ends[1], sent + 100, 200) != 200);
		}
		memset(got, 0, 400);
		CHECK(!close(ends[1]) && recv(ends[0], got, lap < 4 ? 300 : 400, MSG_WAITALL) == 300);
		CHECK(!memcmp(got, sent, 300) && !reap(child));
	}
}

/* Linux itself ends these, at the urgent mark. */
static void receive_up_to_a_mark(void)
{
	for (int lap = 0; lap < 3; lap++) {
		connect_by_tcp();
		CHECK(send(ends[1], sent, 5, 0) == 5 && send(ends[1], "!", 1, MSG_OOB) == 1 && send(ends[1], sent, 10, 0) == 10);
		CHECK(poll(&(struct pollfd){ends[0], POLLPRI}, 1, -1) == 1 && recv(ends[0], got, 10, MSG_WAITALL) == 5);
	}
}

CASE(receives_end_at_a_mark) { alone_and_not(receive_up_to_a_mark); }

CASE(small_receives_are_whole) { alone_and_not(receive_in_two_parts); }

static void *drain(void *unused)
{
	while (read(ends[0], got, 50000) > 0)
		;
	return unused;
}

CASE(another_thread_reads)
{
	connect_locally();
	start(drain, 0);
	for (int lap = 0; lap < 4; lap++)
		CHECK(writev(ends[1], THIRDS(sent)) == SIZE);
}

static void generate(void)
{
	int zero = open("/dev/zero", O_RDONLY), from = create("from", SIZE), to = create("to", 0);
	for (int lap = 0; lap < 3; lap++) {
		got[SIZE - 1] = 1;
		CHECK(read(zero, got, SIZE) == SIZE && !got[SIZE - 1]);
		CHECK(sendfile(to, from, &(off_t){0}, SIZE) == SIZE);
	}
	for (int lap = 0; lap < 2; lap++)
		CHECK(getrandom(got, SIZE / 2, 0) == SIZE / 2);
	see(got + SIZE / 2 - 8, 8);
}

CASE(generators_fill_the_buffer)
{
	signal(SIGALRM, SIG_IGN);
	tick(500);
	alone_and_not(generate);
	tick(0);
}

static void end_for_a_reason(void)
{
	for (int lap = 0; lap < 4; lap++) {
		lap % 2 ? connect_locally() : connect_by_tcp();
		pid_t child = fork();
		if (!child) {
			CHECK(recv(ends[0], got, 1000, MSG_WAITALL) == 1000);
			kill(getppid(), SIGWINCH), usleep(3000);
			if (lap < 2)
				_exit(0);
			for (;; usleep(3000))
				syscall(SYS_tgkill, getppid(), getppid(), SIGUSR1);
		}
		close(ends[0]);
		long n = write(ends[1], sent, SIZE);
		CHECK(n >= 1000 && n < SIZE);
		if (!lap) /* the error is left for the next call */
			CHECK(write(ends[1], sent, 1) == -1 && errno == ECONNRESET);
		CHECK(!close(ends[1]) && !kill(child, SIGKILL));
		reap(child);
	}
}

/* The reader's exit raises no SIGPIPE, and a handler does end the call. */
CASE(short_counts_that_are_due)
{
	on(SIGUSR1, count, SA_RESTART);
	alone_and_not(end_for_a_reason);
}

/* Were a timeout to start again at each tick, the call would never end. */
#define TIMES_OUT(outcome) ({ uint64_t began = now(); CHECK(outcome); CHECK(now() - began >= 15 * MILLISECOND); })

static void time_out(void)
{
	const struct timespec limit = {0, 20 * MILLISECOND};
	const struct timeval socket_limit = {0, 20000};
	int epoll = epoll_create1(0), listener = socket(AF_INET, SOCK_STREAM, 0);
	connect_locally();
	CHECK(!bind(listener, &(struct sockaddr_in){AF_INET, 0, {htonl(INADDR_LOOPBACK)}}, sizeof(struct sockaddr_in)));
	CHECK(!listen(listener, 1) && !setsockopt(listener, SOL_SOCKET, SO_RCVTIMEO, &socket_limit, sizeof socket_limit));
	CHECK(!setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &socket_limit, sizeof socket_limit));
	CHECK(!setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &socket_limit, sizeof socket_limit));
	for (int lap = 0; lap < 2; lap++) {
		TIMES_OUT(read(ends[0], got, 1) == -1 && errno == EAGAIN);
		TIMES_OUT(epoll_wait(epoll, (struct epoll_event *)got, 1, 20) == 0);
	}
	TIMES_OUT(write(ends[1], "x", 1) == 1 && recv(ends[0], got, 2, MSG_WAITALL) == 1);
	TIMES_OUT(write(ends[0], sent, SIZE) > 0);
	TIMES_OUT(write(ends[0], sent, SIZE) == -1 && errno == EAGAIN);
	TIMES_OUT(accept(listener, 0, 0) == -1 && errno == EAGAIN);
	TIMES_OUT(sigtimedwait(&(sigset_t){}, 0, &limit) == -1 && errno == EAGAIN);
	int semaphore = semget(IPC_PRIVATE, 1, 0600);
	TIMES_OUT(semtimedop(semaphore, &(struct sembuf){0, -1, 0}, 1, &limit) == -1 && errno == EAGAIN);
	CHECK(!semctl(semaphore, 0, IPC_RMID));
}

static void *pester(void *parent)
{
	for (;; usleep(3000))
		kill((long)parent, SIGWINCH);
}

CASE(timeouts_do_not_restart)
{
	long parent = getpid(), child = fork();
	if (!child)
		pester((void *)parent);
	alone_and_not(time_out);
	kill(child, SIGKILL), reap(child);
}

CASE(job_control_does_interrupt)
{
	int epoll = epoll_create1(0);
	pid_t child = fork();
	if (!child) {
		for (int lap = 0; lap < 2; lap++)
			CHECK(epoll_wait(epoll, (struct epoll_event *)got, 1, -1) == -1 && errno == EINTR);
		_exit(0);
	}
	for (int status;; usleep(5000)) {
		CHECK(!kill(child, SIGSTOP) && waitpid(child, &status, WUNTRACED) == child);
		if (!WIFSTOPPED(status))
			return CHECK(!status);
		kill(child, SIGCONT);
	}
}
