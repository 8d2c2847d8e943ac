/* Runs its arguments as a chain of programs. Each adds to a count in a mapped file, at the same time as its parent. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static int try_rings(void)
{
	static long room[64];
	printf("io_uring_setup: %s\n", syscall(SYS_io_uring_setup, 1, room) < 0 ? strerror(errno) : "works");
	printf("io_setup: %s\n", syscall(SYS_io_setup, 1, room) < 0 ? strerror(errno) : "works");
	return 0;
}

int main(int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], "rings"))
		return try_rings();
	int first = !getenv("CHAINED"), fd = open("count", O_RDWR | O_CREAT | (first ? O_TRUNC : 0), 0600), status = 0;
	if (fd < 0 || ftruncate(fd, 4096) || setenv("CHAINED", "", 1))
		return 1;
	unsigned *count = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	dprintf(1, "%d ", (int)(8 * sizeof(long)));
	if (argc > 1 && !fork())
		return execv(argv[1], argv + 1);
	for (int i = 0; i < 1000; i++) {
		count[1] = count[1] * 31 + __sync_add_and_fetch(count, 1) + time(0);
		if (i % 100 == 0)
			usleep(500);
	}
	wait(&status);
	if (first)
		printf("counted %u at %u\n", count[0], count[1]);
	return status != 0;
}
