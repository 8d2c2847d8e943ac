/* Rarer calls, each with outputs of its own kind. */
#include "case.h"
#include <sys/msg.h>
#include <sys/sem.h>

CASE(system_v_queues_and_semaphores)
{
	struct { long type; uint64_t time; } message = {1};
	unsigned short values[2];
	int queue = msgget(IPC_PRIVATE, 0600), set = semget(IPC_PRIVATE, 2, 0600);
	if (!fork()) {
		message.time = now();
		_exit(msgsnd(queue, &message, 8, 0) || semop(set, &(struct sembuf){1, 3}, 1));
	}
	CHECK(msgrcv(queue, &message, 8, 0, 0) == 8 && !semop(set, &(struct sembuf){1, -1}, 1) && wait(0) > 0);
	CHECK(!semctl(set, 0, GETALL, values) && values[1] == 2 && message.time);
	SEE(message.time);
	CHECK(!msgctl(queue, IPC_RMID, 0) && !semctl(set, 0, IPC_RMID));
}

static int words[2];

static void *wake_the_second(void *unused)
{
	while (!syscall(SYS_futex, words + 1, 1, 1))
		usleep(1000);
	return 0;
}

CASE(wait_for_several_futexes)
{
	enum { SYS_waitv = 449, SIZE_32 = 2 };
	uint64_t waiters[2][3] = {{0, (uintptr_t)words, SIZE_32}, {0, (uintptr_t)(words + 1), SIZE_32}};
	if (syscall(SYS_waitv, 0, 0, 0, 0, 0) && errno != EINVAL)
		SKIP("no futex_waitv");
	pthread_t waker = start(wake_the_second, 0);
	CHECK(syscall(SYS_waitv, waiters, 2, 0, 0, 0) == 1);
	join(waker);
}

CASE(pidfds)
{
	siginfo_t info;
	pid_t child = fork() ?: pause();
	int fd = syscall(SYS_pidfd_open, child, 0);
	CHECK(!syscall(SYS_pidfd_send_signal, fd, SIGTERM, 0, 0) && poll(&(struct pollfd){fd, POLLIN}, 1, -1) == 1);
	CHECK(!waitid(P_PIDFD, fd, &info, WEXITED) && info.si_pid == child && info.si_status == SIGTERM);
}

CASE(splice_into_a_mapped_file)
{
	int a[2], b[2], fd = create("f", PAGE);
	volatile uint64_t *view = map(PAGE, MAP_SHARED, fd);
	uint64_t time = now(), copy;
	off_t at = 8, from = 8, to = 16;
	CHECK(!pipe(a) && !pipe(b) && write(a[1], &time, 8) == 8 && tee(a[0], b[1], 8, 0) == 8);
	CHECK(splice(a[0], 0, fd, &at, 8, 0) == 8 && at == 16 && view[1] == time && read(b[0], &copy, 8) == 8 && copy == time);
	CHECK(copy_file_range(fd, &from, fd, &to, 8, 0) == 8 && to == 24 && view[2] == time);
}

static void *linger(void *unused) { return pause(), unused; }

CASE(direct_io_in_a_sparse_file)
{
	const off_t far = 1ll << 40;
	uint64_t *out = map(PAGE, MAP_PRIVATE, -1), *in = map(PAGE, MAP_PRIVATE, -1);
	int fd = open("f", O_RDWR | O_CREAT | O_DIRECT, 0600);
	*out = now();
	if (fd < 0 || pwrite(fd, out, PAGE, far) != PAGE)
		SKIP("no O_DIRECT, or no such offset");
	start(linger, 0); /* so that buffers may be redirected */
	CHECK(pread(fd, in, PAGE, far) == PAGE && *in == *out);
	CHECK(!lseek(fd, 0, SEEK_HOLE) && lseek(fd, far, SEEK_SET) == far && readv(fd, &(struct iovec){in, PAGE}, 1) == PAGE);
}

CASE(every_signal_number)
{
	int expected = 0;
	for (int sig = 1; sig <= SIGRTMAX; sig++)
		if (sig != SIGKILL && sig != SIGSTOP && (sig <= SIGSYS || sig >= SIGRTMIN)) {
			on(sig, count, 0);
			CHECK(!raise(sig) && signals == ++expected && !kill(getpid(), sig) && signals == ++expected);
		}
}
