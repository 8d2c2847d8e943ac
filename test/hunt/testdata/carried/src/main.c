#include "../include/measure.h"

int main(int argc, char **argv)
{
	struct sample first = {argc + 41, argv[0]};
	return measure(&first) != 84; /* the call */
}
