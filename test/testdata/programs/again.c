/* Replaces itself with itself as often as its argument says. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	char left[16];
	if (argc < 2 || atoi(argv[1]) == 0)
		return puts("done") < 0;
	snprintf(left, sizeof left, "%d", atoi(argv[1]) - 1);
	return execl(argv[0], argv[0], left, NULL);
}
