/* What a snapshot in mid-run could disturb, or miss. */
#include "case.h"

/* Gives the recorder time, and points, for some snapshots. */
static void linger(void)
{
	for (int i = 0; i < 30; i++)
		usleep(1000);
}

CASE(large_write_stays_whole)
{
	static char data[4 << 20];
	int p[2], status;
	CHECK(!pipe(p));
	if (!fork()) {
		close(p[1]);
		for (int i = 0; read(p[0], data, 32768) > 0; i++)
			if (i % 8 == 0)
				usleep(1000);
		_exit(0);
	}
	for (int i = 0; i < 3; i++)
		CHECK(write(p[1], data, sizeof data) == sizeof data);
	close(p[1]);
	CHECK(wait(&status) > 0 && !status);
}

static void fail(int sig) { _exit(sig); }

CASE(has_no_strange_child)
{
	signal(SIGCHLD, fail);
	for (int i = 0; i < 3; i++) {
		linger();
		CHECK(waitpid(-1, 0, WNOHANG) < 0 && errno == ECHILD);
	}
}

CASE(unmapped_part_of_shared_file)
{
	int fd = create("shared", 64 * PAGE);
	uint64_t *first = map(PAGE, MAP_SHARED, fd), *all = map(64 * PAGE, MAP_SHARED, fd);
	all[4000] = all[30000] = *first = now();
	CHECK(!munmap(all, 64 * PAGE));
	linger();
	uint64_t *grown = mremap(first, PAGE, 16 * PAGE, MREMAP_MAYMOVE);
	all = map(64 * PAGE, MAP_SHARED, fd);
	CHECK(grown[4000] == *grown && all[30000] == *grown);
	SEE(all[30000]);
}

CASE(memory_that_a_fork_lacks)
{
	uint64_t *wiped = map(PAGE, MAP_PRIVATE, -1), *kept = map(PAGE, MAP_PRIVATE, -1), *hidden = map(PAGE, MAP_PRIVATE, -1);
	*wiped = *kept = *hidden = now();
	CHECK(!madvise(wiped, PAGE, MADV_WIPEONFORK) && !mprotect(hidden, PAGE, PROT_NONE));
	linger();
	CHECK(!madvise(kept, PAGE, MADV_DONTFORK));
	linger();
	CHECK(!mprotect(hidden, PAGE, RW) && *wiped == *kept && *kept == *hidden);
	SEE(*hidden);
}

CASE(zeroed_page_of_private_file)
{
	int fd = create("private", 0);
	CHECK(write(fd, "some text", 9) == 9);
	char *p = map(PAGE, MAP_PRIVATE, fd);
	memset(p, 0, PAGE);
	linger();
	CHECK(!*p && !madvise(p, PAGE, MADV_DONTNEED) && *p == 's');
}

CASE(shared_file_left_with_private_views)
{
	int fd = create("views", 2 * PAGE);
	volatile char *shared = map(2 * PAGE, MAP_SHARED, fd), *a = map(2 * PAGE, MAP_PRIVATE, fd), *b = map(2 * PAGE, MAP_PRIVATE, fd);
	shared[0] = shared[PAGE] = 1;
	b[0] = 2, a[PAGE] = 3, b[PAGE] = 4; /* only a shows the first page of the file, and nothing shows the second */
	CHECK(!munmap((char *)shared, 2 * PAGE));
	linger();
	CHECK(a[0] == 1 && !madvise((char *)a, 2 * PAGE, MADV_DONTNEED) && b[0] == 2 && a[PAGE] == 1 && b[PAGE] == 4);
}

CASE(private_view_of_changing_file)
{
	enum { BALLAST = 8 << 20 }; /* read before the view, so that a fork of it has time to go stale */
	int fd = create("changing", PAGE);
	volatile uint64_t *view = map(PAGE, MAP_PRIVATE, fd);
	memset(map(BALLAST, MAP_PRIVATE, -1), 1, BALLAST);
	for (int i = 0; i < 100; i++) {
		uint64_t value = now();
		CHECK(pwrite(fd, &value, sizeof value, 0) == sizeof value);
		usleep(500);
		CHECK(*view == value);
	}
}

static void *sleep_with_vectors(void *arg)
{
	uint64_t in = now(), out;
	long nr = SYS_nanosleep;
	struct timespec time = {0, 40000000};
#ifdef __i386__
	__asm__ volatile("movq %2, %%xmm5; int $0x80; movq %%xmm5, %0" : "=m"(out), "+a"(nr) : "m"(in), "b"(&time), "c"(0) : "xmm5", "memory");
#else
	__asm__ volatile("movq %2, %%xmm9; syscall; movq %%xmm9, %0" : "=r"(out), "+a"(nr) : "r"(in), "D"(&time), "S"(0) : "rcx", "r11", "xmm9", "memory");
#endif
	CHECK(in == out);
	return arg;
}

CASE(vectors_of_sleeping_threads)
{
	pthread_t thread;
	sleep_with_vectors(0);
	CHECK(!pthread_create(&thread, 0, sleep_with_vectors, 0));
	sleep_with_vectors(0);
	CHECK(!pthread_join(thread, 0));
}

CASE(computes_with_no_call)
{
	volatile uint64_t x = now();
	for (int i = 0; i < 30000000; i++)
		x = x * 6364136223846793005 + i;
	SEE(x);
}
