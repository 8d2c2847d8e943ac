/* Each case but the last meets a limit of which recording must warn. */
#include "../cases/case.h"
#include <sys/ptrace.h>
#include <termios.h>

static void set_low_water(int bytes) { CHECK(!setsockopt(socket(AF_UNIX, SOCK_STREAM, 0), SOL_SOCKET, SO_RCVLOWAT, &bytes, sizeof bytes)); }

static void set_minimum(int bytes)
{
	struct termios mode;
	int terminal = posix_openpt(O_RDWR | O_NOCTTY);
	CHECK(!tcgetattr(terminal, &mode));
	cfmakeraw(&mode);
	mode.c_cc[VMIN] = bytes;
	CHECK(!tcsetattr(terminal, TCSADRAIN, &mode));
}

CASE(low_water_mark) { set_low_water(100); }

CASE(terminal_minimum) { set_minimum(5); }

CASE(huge_stack)
{
	const rlim_t room = 6ul << 30;
	struct rlimit limit;
	CHECK(!getrlimit(RLIMIT_STACK, &limit));
	if (limit.rlim_max < room)
		SKIP("the stack has a hard limit");
	if (limit.rlim_cur != room) { /* exec leaves a gap of that size */
		CHECK(!setrlimit(RLIMIT_STACK, &(struct rlimit){room, limit.rlim_max}));
		execl(self, self, "huge_stack", NULL);
	}
	__asm__ volatile("sub %0, %%rsp; movq $1, (%%rsp); add %0, %%rsp" : : "r"(5ul << 30));
	execl(self, self, "usual_settings", NULL);
}

CASE(outside_process) { CHECK(ptrace(PTRACE_SEIZE, getppid(), 0, 0) == -1); }

static void *idle(void *unused) { return pause(), unused; }

CASE(bad_buffer)
{
	int ends[2];
	start(idle, 0);
	CHECK(!pipe(ends) && write(ends[1], "x", 1) == 1);
	CHECK(readv(ends[0], &(struct iovec){"read-only", 1}, 1) == -1 && errno == EFAULT);
}

CASE(written_code)
{
	int fd = create("code", PAGE);
	CHECK(mmap(0, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0) != MAP_FAILED && pwrite(fd, "x", 1, 0) == 1);
}

CASE(usual_settings)
{
	set_low_water(1);
	set_minimum(1);
}
