/* What a process with company may do without a stop, and what the tracer must still notice. */
#include "../cases/case.h"

static int there[2], back[2];

static void *echo(void *unused)
{
	char c;
	CHECK(read(there[0], &c, 1) == 1 && write(back[1], &c, 1) == 1);
	return 0;
}

/* With this many, the tracer guesses which stops next. */
CASE(hundreds_of_threads)
{
	enum { THREADS = 600 };
	pthread_attr_t small;
	pthread_t threads[THREADS];
	CHECK(!pipe(there) && !pipe(back) && !pthread_attr_init(&small) && !pthread_attr_setstacksize(&small, 1 << 16));
	for (int i = 0; i < THREADS; i++)
		CHECK(!pthread_create(&threads[i], &small, echo, 0));
	for (int i = 0; i < THREADS; i++) {
		char c = i;
		CHECK(write(there[1], &c, 1) == 1 && read(back[0], &c, 1) == 1 && c == (char)i);
	}
	for (int i = 0; i < THREADS; i++)
		join(threads[i]);
}

CASE(polls)
{
	CHECK(!pipe(there) && !pipe(back));
	pthread_t thread = start(echo, 0);
	struct pollfd both[] = {{back[0], POLLIN}, {there[1], POLLOUT}};
	for (int i = 0; i < 1000; i++)
		CHECK(poll(both, 2, -1) == 1 && !both[0].revents && both[1].revents == POLLOUT);
	CHECK(poll(both, 1, 1) == 0 && syscall(SYS_poll, 8, 1, -1) == -1 && errno == EFAULT);
	CHECK(write(there[1], "", 1) == 1 && poll(both, 1, -1) == 1);
	SEE(both[0]), join(thread);
}
