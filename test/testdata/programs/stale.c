/* Changes an old file by a store that leaves its times alone, between two private mappings. */
#include "../cases/case.h"

CASE(stale)
{
	int fd = memfd_create("f", 0);
	CHECK(write(fd, "a", 1) == 1);
	usleep(2100000); /* until reprise trusts its times */
	for (char expected = 'a'; expected < 'd'; expected++) {
		volatile char *private = map(PAGE, MAP_PRIVATE, fd);
		CHECK(*private == expected && !munmap((char *)private, PAGE));
		volatile char *shared = map(PAGE, MAP_SHARED, fd);
		*shared = *shared + 1;
		CHECK(!munmap((char *)shared, PAGE));
	}
}
