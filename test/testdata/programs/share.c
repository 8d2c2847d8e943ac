/* Maps a file, or a memfd that is named as PulseAudio's are, and waits for the end of its input. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	int fd = argc > 1 ? open(argv[1], O_RDWR) : memfd_create("pulseaudio", 0);
	dprintf(1, mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0) == MAP_FAILED ? "refused\n" : "mapped\n");
	return getchar() != EOF;
}
