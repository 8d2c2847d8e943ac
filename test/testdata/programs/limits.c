/* Each case but the last meets a limit of which recording must warn. */
#include "../cases/case.h"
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
}

CASE(usual_settings)
{
	set_low_water(1);
	set_minimum(1);
}
