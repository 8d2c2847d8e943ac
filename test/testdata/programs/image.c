/* Changes mapped files that came with a container's image, which overlayfs copies up. They are in $REPRISE_TEST_IMAGE. */
#include "../cases/case.h"

static int open_in_image(const char *name)
{
	char *folder = getenv("REPRISE_TEST_IMAGE");
	int fd = folder ? openat(open(folder, O_DIRECTORY), name, O_RDWR) : create(name, 2 * PAGE);
	CHECK(fd >= 0);
	return fd;
}

static void check_follows_writes(int fd, volatile uint64_t *view)
{
	uint64_t stamp = now();
	CHECK(pwrite(fd, &stamp, sizeof stamp, 0) == sizeof stamp && *view == stamp);
	SEE(*view);
}

CASE(change_files)
{
	int shared = open_in_image("0"), private = open_in_image("1");
	volatile uint64_t *first = map(PAGE, MAP_SHARED, shared), *second = map(PAGE, MAP_SHARED, shared);
	check_follows_writes(shared, first);
	check_follows_writes(private, map(PAGE, MAP_PRIVATE, private));
	*first = now();
	CHECK(*second == *first);
	if (!fork())
		second[1] = now(), _exit(0);
	CHECK(wait(0) > 0 && first[1]);
	SEE(first[1]);
}

CASE(copy_up_a_mapped_file)
{
	int fd = openat(open(getenv("REPRISE_TEST_IMAGE"), O_DIRECTORY), "2", O_RDONLY);
	CHECK(mmap(0, PAGE, PROT_READ, MAP_SHARED, fd, 0) != MAP_FAILED);
	usleep(20000); /* file times are coarse */
	map(PAGE, MAP_SHARED, open_in_image("2"));
}
