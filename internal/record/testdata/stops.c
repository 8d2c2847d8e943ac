/* Makes argv[2] laps of the kind of system call in argv[1]. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static int there[2], back[2];

static void *echo(void *unused)
{
	for (char c; read(there[0], &c, 1) == 1 && write(back[1], &c, 1) == 1;)
		;
	return 0;
}

int main(int argc, char **argv)
{
	pthread_t thread;
	struct rusage usage;
	char c = 0;
	alarm(120);
	int bad = pipe(there) || pipe(back) || (!strcmp(argv[1], "threads") && pthread_create(&thread, 0, echo, 0));
	for (int laps = atoi(argv[2]); laps-- && !bad;)
		if (!strcmp(argv[1], "results"))
			bad = getppid() < 0;
		else if (!strcmp(argv[1], "outputs"))
			bad = getrusage(RUSAGE_SELF, &usage) || write(there[1], &c, 1) != 1 || read(there[0], &c, 1) != 1;
		else if (!strcmp(argv[1], "threads"))
			bad = write(there[1], &c, 1) != 1 || read(back[0], &c, 1) != 1;
		else
			bad = write(2, &c, 1) != 1;
	return bad;
}
