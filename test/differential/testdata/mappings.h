/* Operations on a few pages that each actor has to itself, far from where the kernel puts mappings. Most take PAGE and COUNT first. */

enum { AREA_PAGES = 6 };

#ifdef __i386__
static char *page_of(long actor, long page) { return (char *)0x20000000 + (actor << 22) + page * PAGE; }
#else
static char *page_of(long actor, long page) { return (char *)0x100000000000 + (actor << 32) + page * PAGE; }
#endif

#define PAGES page_of(me.id, NUMBER(0)), NUMBER(1) * PAGE

static int own_file(void)
{
	if (!me.file) {
		char name[] = "mappedXXXXXX";
		me.file = me.id % 2 ? memfd_create(name, MFD_CLOEXEC) : mkostemp(name, O_CLOEXEC);
		CHECK(me.file > 0 && (me.id % 2 || !unlink(name)) && !ftruncate(me.file, 3 * PAGE));
	}
	return me.file;
}

static int protection(const char *word) { return (strchr(word, 'r') ? PROT_READ : 0) | (strchr(word, 'w') ? PROT_WRITE : 0); }

static __thread sigjmp_buf escape;
static void on_fault(int sig, siginfo_t *info, void *context) { siglongjmp(escape, sig); }

static void catch_faults(void)
{
	handle(SIGSEGV, on_fault, SA_NODEFER | SA_ONSTACK);
	handle(SIGBUS, on_fault, SA_NODEFER | SA_ONSTACK);
}

/* Stores a value unless it is 0. Returns the byte that is there, or minus the signal that the access raises. */
static int touch(volatile char *at, char value)
{
	int sig = sigsetjmp(escape, 0);
	if (sig)
		return -sig;
	if (value)
		*at = value;
	return *at;
}

/* map PAGE COUNT private|shared anonymous|FILE-PAGE PROTECTION */
OPERATION(map)
{
	int flags = MAP_FIXED | (IS(2, "shared") ? MAP_SHARED : MAP_PRIVATE);
	if (IS(3, "anonymous"))
		CHECK(mmap(PAGES, protection(line->words[4]), flags | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
	else
		CHECK(mmap(PAGES, protection(line->words[4]), flags, own_file(), NUMBER(3) * PAGE) != MAP_FAILED);
}

OPERATION(unmap) { CHECK(!munmap(PAGES)); }

/* protect PAGE COUNT PROTECTION */
OPERATION(protect) { certain("%ld", RESULT(mprotect(PAGES, protection(line->words[2])))); }

/* advise PAGE COUNT ADVICE */
OPERATION(advise) { certain("%ld", RESULT(madvise(PAGES, NUMBER(2)))); }

OPERATION(mlock) { certain("%ld", RESULT(mlock(PAGES))); }

/* remap PAGE COUNT FROM: moves and grows one page. Whether more could move at once depends on how the kernel has merged mappings. */
OPERATION(remap)
{
	char *to = page_of(me.id, NUMBER(0));
	long result = RESULT(mremap(page_of(me.id, NUMBER(2)), PAGE, NUMBER(1) * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, to));
	certain("%ld", result < 0 ? result : result - (long)to);
}

/* store PAGE COUNT VALUE */
OPERATION(store)
{
	catch_faults();
	for (int i = 0; i < NUMBER(1); i++)
		certain("%d", touch(page_of(me.id, NUMBER(0) + i) + 100, NUMBER(2)));
}

/* pwrite FILE-PAGE VALUE */
OPERATION(pwrite) { CHECK(pwrite(own_file(), &(char){NUMBER(1)}, 1, NUMBER(0) * PAGE + 100) == 1); }

/* truncate FILE-PAGES */
OPERATION(truncate) { CHECK(!ftruncate(own_file(), NUMBER(0) * PAGE)); }

/* look ACTOR: prints what its pages hold. */
OPERATION(look)
{
	char text[8 * AREA_PAGES], *end = text;
	catch_faults();
	for (int i = 0; i < AREA_PAGES; i++)
		end += sprintf(end, " %d", touch(page_of(NUMBER(0), i) + 100, 0));
	certain("%s", text + 1);
}

/* grow_down PAGES: touches that many pages below a mapping that grows. */
OPERATION(grow_down)
{
	char *top = page_of(me.id, 1 << 16);
	long sum = 0;
	catch_faults();
	CHECK(mmap(top, PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_GROWSDOWN, -1, 0) == top);
	for (int i = 1; i <= NUMBER(0); i++)
		sum += touch(top - i * PAGE, i);
	certain("%ld", sum);
	CHECK(!munmap(top - NUMBER(0) * PAGE, (NUMBER(0) + 1) * PAGE));
}

/* walk: inverts and restores words all over the anonymous memory, as a memory test does. No other thread may exist. */
OPERATION(walk)
{
	struct { char *start, *end; } found[64];
	char text[512], mode[5];
	int n = 0;
	FILE *maps = fopen("/proc/self/maps", "r");
	for (long inode; n < 64 && fgets(text, sizeof text, maps);)
		n += sscanf(text, "%p-%p %4s %*s %*s %ld", &found[n].start, &found[n].end, mode, &inode) == 4 && mode[1] == 'w' && !inode;
	fclose(maps);
	while (n--) {
		char *end = found[n].end;
		for (char *at = found[n].start; at < end && at < found[n].start + 64 * PAGE; at += 64)
			__asm__ volatile("not%z0 %0; not%z0 %0" : "+m"(*(long *)at));
		getppid();
	}
	certain("done");
}
