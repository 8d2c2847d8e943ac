/* Does what a server does when it is started as root: it gives up its user, and then forks, runs threads,
 * maps files and starts programs. */
#include "../cases/case.h"
#include <grp.h>

static int ends[2];
static volatile long spins;

static void *receive(void *arg)
{
	char text[16] = "";
	CHECK(read(ends[0], text, sizeof text) == 5 && !strcmp(text, "ping"));
	/* The recorder's copy of an output must obey page protections, as the kernel's does. */
	CHECK(read(ends[0], mmap(0, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1) == -1 && errno == EFAULT);
	while (!signals)
		spins++;
	return arg;
}

CASE(serve)
{
	int fd = create("shared", PAGE);
	CHECK(!pipe(ends));
	on(SIGUSR1, count, 0);
	pthread_t thread = start(receive, 0);
	CHECK(geteuid() || (!setgroups(0, 0) && !setgid(4321) && !setuid(1234)));
	CHECK(write(ends[1], "ping", 5) == 5 && !usleep(20000));
	for (int pending = 1; pending; usleep(1000))
		CHECK(!ioctl(ends[0], FIONREAD, &pending));
	CHECK(write(ends[1], "!", 1) == 1);
	while (!spins)
		usleep(1000);
	CHECK(!pthread_kill(thread, SIGUSR1));
	join(thread);
	SEE(spins);

	volatile uint64_t *shared = map(PAGE, MAP_SHARED, fd);
	pid_t worker = fork();
	if (!worker) {
		*shared = now();
		_exit(system("date +%N | cat"));
	}
	CHECK(!reap(worker) && pwrite(fd, "x", 1, 8) == 1 && shared[1] == 'x');
	SEE(*shared);
}

CASE(change_effective_user)
{
	CHECK(!seteuid(1234) && !access("/", F_OK) && !seteuid(0));
}
