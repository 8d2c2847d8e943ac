/* Operations that set limits and run into them. */

/* limit RESOURCE VALUE */
OPERATION(limit)
{
	struct rlimit limit;
	CHECK(!getrlimit(NUMBER(0), &limit));
	limit.rlim_cur = NUMBER(1);
	certain("%ld", RESULT(setrlimit(NUMBER(0), &limit)));
}

/* reserve MEGABYTES */
OPERATION(reserve)
{
	long result = RESULT(mmap(0, NUMBER(0) << 20, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
	certain("%ld", result % PAGE ? result : munmap((void *)result, NUMBER(0) << 20));
}

OPERATION(lock_all) { certain("%ld", RESULT(mlockall(MCL_CURRENT | MCL_ONFAULT))); }

/* open_all: uses up the descriptors. */
OPERATION(open_all)
{
	long last = -1, fd;
	while ((fd = RESULT(dup(1))) >= 0)
		last = fd;
	certain("%ld, then %ld", last, fd);
}

/* fill_file: writes until the limit on a file's size is in the way. */
OPERATION(fill_file)
{
	long total = 0, n;
	me.handled = 0;
	handle(SIGXFSZ, on_signal, 0);
	while ((n = RESULT(write(own_file(), lines, 3000))) > 0)
		total += n;
	certain("%ld, then %ld and %d signals", total, n, me.handled);
}

static char *volatile deepest;

static int recurse(long kilobytes)
{
	volatile char frame[1000];
	deepest = (char *)frame, frame[0] = 1;
	return kilobytes ? recurse(kilobytes - 1) + frame[0] : 0;
}

/* recurse KILOBYTES: uses that much stack, unless it overflows first. */
OPERATION(recurse)
{
	CHECK(!sigaltstack(&(stack_t){.ss_sp = allocate(1 << 16), .ss_size = 1 << 16}, 0));
	catch_faults();
	int sig = sigsetjmp(escape, 0);
	if (!sig)
		recurse(NUMBER(0));
	certain("signal %d", sig), varies("%p", deepest);
}
