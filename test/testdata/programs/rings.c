/* Cases of asynchronous I/O that need a test of their own, mostly because a recorded run differs from a native one. */
#include "../cases/ring.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

static void say(const char *what, long result) { dprintf(1, "%s: %s\n", what, result < 0 ? strerrorname_np(errno) : "yes"); }

CASE(absent)
{
	say("io_uring", syscall(SYS_io_uring_setup, 8, &(struct io_uring_params){}));
	say("aio", syscall(SYS_io_setup, 8, &(long){0}));
}

CASE(unsupported)
{
	struct ring *r = new_ring(8, 0);
	struct io_uring_probe *probe = calloc(1, PAGE);
	say("sqpoll", syscall(SYS_io_uring_setup, 8, &(struct io_uring_params){.flags = IORING_SETUP_SQPOLL}));
	CHECK(!control(r, IORING_REGISTER_PROBE, probe, 256));
	dprintf(1, "probe: read %d, madvise %d\n", probe->ops[IORING_OP_READ].flags, probe->ops[IORING_OP_MADVISE].flags);
	for (int opcode = 0; opcode < 256; opcode++)
		if (!(probe->ops[opcode].flags & IO_URING_OP_SUPPORTED)) {
			ask(r, &(struct io_uring_sqe){.opcode = opcode, .user_data = opcode, BYTES(map(PAGE, MAP_PRIVATE, -1), PAGE)});
			EXPECT(r, opcode, -EINVAL);
		}
	ASK(r, READ, 1, .fd = open("/dev/urandom", O_RDONLY), BYTES(probe, 8), .flags = SILENT);
	EXPECT(r, 1, -EINVAL);
	say("second mapping", (long)mmap(0, PAGE, RW, MAP_SHARED, r->fd, IORING_OFF_SQES));
	CHECK(dup2(r->fd, 20) == 20);
	execl(self, self, "inherited", NULL);
}

CASE(inherited) { say("after exec", syscall(SYS_io_uring_enter, 20, 0, 0, 0, 0, 0)); }

/* It reads 256 MB, never twice to one address, beside requests that have received half of their data. */
CASE(streams)
{
	enum { PIECE = 256 << 10, PIECES = 1024 };
	static char waiting[2][PAGE];
	struct ring *r = new_ring(8, 0);
	char *room = map((size_t)PIECE * PIECES, MAP_PRIVATE | MAP_NORESERVE, -1);
	int zeros = open("/dev/zero", O_RDONLY), fds[2][2];
	ASK(r, PROVIDE_BUFFERS, 9, .fd = 1, BYTES(waiting[1], 8));
	EXPECT(r, 9, 0);
	for (int i = 0; i < 2; i++) {
		CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, fds[i]) && write(fds[i][1], "half", 4) == 4);
		ASK(r, RECV, i, .fd = fds[i][0], BYTES(i ? 0 : waiting[0], 8), .msg_flags = MSG_WAITALL, .flags = i ? IOSQE_BUFFER_SELECT : 0);
	}
	for (char *at = room; at < room + PIECE * PIECES; at += PIECE) {
		ASK(r, READ, 2, .fd = zeros, BYTES(at, PIECE));
		struct io_uring_cqe c = next(r);
		CHECK(c.user_data == 2 && c.res > 0 && !madvise(at, PIECE, MADV_DONTNEED));
	}
	for (int i = 0; i < 2; i++) {
		CHECK(write(fds[i][1], "full", 4) == 4);
		EXPECT(r, i, 8);
		CHECK(!strcmp(waiting[i], "halffull"));
	}
	static char status[8192]; /* getrusage would count the peak of whatever ran before the exec */
	CHECK(read(open("/proc/self/status", O_RDONLY), status, sizeof status - 1) > 0 && atol(strstr(status, "VmHWM:") + 6) < 128 << 10);
}

/* Each use could change a mapped file unseen. */
CASE(unseen_writes)
{
	struct ring *r = new_ring(8, 0), *other = new_ring(8, 0);
	int fd = create("file", PAGE), late = create("late", PAGE), gate[2];
	CHECK(!pipe(gate) && !control(r, IORING_REGISTER_FILES, (int[]){fd, -1}, 2) && !control(other, IORING_REGISTER_FILES, (int[]){-1}, 1));
	ASK(r, WRITE, 0, .fd = fd, BYTES("x", 1), .flags = SILENT);
	CHECK(submit(r) == 1 && mmap(0, PAGE, PROT_READ, MAP_SHARED, fd, 0) != MAP_FAILED);
	ASK(r, MSG_RING, 0, .fd = other->fd, .addr = IORING_MSG_SEND_FD, .file_index = 1);
	EXPECT(r, 0, 0);
	ASK(r, OPENAT, 0, .fd = AT_FDCWD, BYTES(".", 0600), .open_flags = O_RDWR | O_TMPFILE, .file_index = 2, .flags = SILENT);
	ASK(other, POLL_ADD, 0, .fd = gate[0], .poll_events = POLLIN, .flags = LINK);
	ASK(other, WRITE, 0, .fd = late, BYTES("x", 1));
	CHECK(submit(r) == 1 && submit(other) == 2 && mmap(0, PAGE, PROT_READ, MAP_SHARED, late, 0) != MAP_FAILED);
}

/* Runs $COMMAND under a filter that allows everything. */
CASE(confine)
{
	struct sock_fprog filter = {1, &(struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
	CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
	CHECK(!execl("/bin/sh", "sh", "-c", getenv("COMMAND"), NULL));
}
