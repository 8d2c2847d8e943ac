/* Waits for a stranger to change the mapped file in argv[1], and passes the new byte to a call. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	volatile char *p = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, open(argv[1], O_RDWR), 0), c;
	close(-1); /* a site's first call is traced */
	dprintf(1, "%p %c ready\n", p + 2, *p);
	if (read(0, (char *)&c, 1) != 0)
		return 1;
	dprintf(1, "done\n");
	close(p[2]);
	return 0;
}
