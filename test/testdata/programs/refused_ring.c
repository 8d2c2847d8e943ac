/* Prints what a program is told of the parts of asynchronous I/O that are not recorded. */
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

/* Runs $COMMAND under a filter that allows everything. */
CASE(confine)
{
	struct sock_fprog filter = {1, &(struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
	CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
	CHECK(!execl("/bin/sh", "sh", "-c", getenv("COMMAND"), NULL));
}
