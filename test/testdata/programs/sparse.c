#include "../cases/case.h"

#define MB (1L << 20)

/* The child's last stores follow its last call, and one of them clears a page. */
CASE(killed_with_sparse_shared_memory)
{
	volatile char *p = map(1L << 30, MAP_SHARED | MAP_NORESERVE, -1);
	p[PAGE] = 1;
	pid_t child = fork();
	if (!child)
		for (p[PAGE] = 0;;)
			++*(volatile long *)(p + 600 * MB);
	while (!*(volatile long *)(p + 600 * MB))
		usleep(1000);
	usleep(1000);
	CHECK(!kill(child, SIGKILL) && reap(child) == SIGKILL && !p[PAGE]);
	SEE(*(volatile long *)(p + 600 * MB));
	unsigned char resident;
	CHECK(!mincore((char *)p + 300 * MB, PAGE, &resident) && !resident);
}
