#define _GNU_SOURCE
#include <sys/mman.h>
#include <unistd.h>

char *shared, *private;

void stored(void) {}

int main(void)
{
	int fd = memfd_create("f", 0);
	ftruncate(fd, 8192);
	private = mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0);
	shared = mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	private[4096] = 9;
	for (int i = 1; i <= 3; i++) {
		shared[0] = shared[4096] = i;
		stored();
	}
	return 0;
}
