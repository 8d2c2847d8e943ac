/* Makes argv[1] rounds of four cheap calls. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	int self = open(argv[0], O_RDONLY), sink = open("/dev/null", O_WRONLY);
	unsigned long mix = 0;
	for (long left = atol(argv[1]); left; left--) {
		char bytes[64];
		struct stat status;
		struct timespec now;
		if (pread(self, bytes, sizeof bytes, left % 4096) < 0 || write(sink, bytes, sizeof bytes) < 0)
			return 1;
		fstat(self, &status);
		clock_gettime(CLOCK_MONOTONIC, &now);
		mix = mix * 31 + now.tv_nsec;
	}
	printf("%lu\n", mix);
}
