#include "case.h"

/* Two pairs of processes each race on a page of their own, so the pairs run in parallel.
 * A signal goes round all four, and halfway they come to share one more page. */
CASE(parallel_pairs_signal_and_share)
{
	enum { ROUNDS = 2 };
	int common = create("common", PAGE);
	on(SIGUSR1, count, 0), mask(SIG_BLOCK, SIGUSR1); /* no fork may inherit a count */
	pid_t first = getpid(), other_pair = fork();
	volatile long *p = map(PAGE, MAP_SHARED, -1);
	pid_t partner = fork();
	pid_t next = partner ? partner : other_pair ? other_pair : first;
	int leads = getpid() == first;
	mask(SIG_UNBLOCK, SIGUSR1);
	for (int round = 1; round <= ROUNDS; round++) {
		if (round == ROUNDS / 2 + 1)
			p = map(PAGE, MAP_SHARED, common);
		if (leads)
			CHECK(!kill(next, SIGUSR1));
		while (signals < round)
			++*p;
		if (SEE(*p), !leads)
			CHECK(!kill(next, SIGUSR1));
	}
	CHECK(!partner || !reap(partner));
	CHECK(!leads || !reap(other_pair));
}

/* Replay has the agent make a run of such changes, and must still zero what comes back. */
CASE(mappings_that_come_and_go)
{
	char *kept = map(PAGE, MAP_PRIVATE, -1);
	on(SIGSEGV, leap, 0);
	for (int i = 0; i < 20; i++) {
		char *heap = sbrk(4 * PAGE), *fresh = map(2 * PAGE, MAP_PRIVATE, -1);
		CHECK(!heap[2 * PAGE] && !fresh[PAGE] && !*kept);
		heap[2 * PAGE] = fresh[PAGE] = *kept = 1, SEE(now());
		CHECK(!mprotect(fresh, PAGE, PROT_READ));
		CHECK(i % 8 || RAISED(*(volatile char *)fresh = 1) == SIGSEGV);
		CHECK(sbrk(-4 * PAGE) != (void *)-1 && !munmap(fresh, 2 * PAGE) && !madvise(kept, PAGE, MADV_DONTNEED));
		CHECK(i % 8 != 1 || RAISED(*(volatile char *)fresh) == SIGSEGV);
	}
}

/* The recorder stops watching the files that are unmapped, and no others, wherever they have moved. */
CASE(files_mapped_and_then_written)
{
	int kept = create("kept", PAGE), fds[20];
	char *moved = mremap(map(PAGE, MAP_PRIVATE, kept), PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, map(PAGE, MAP_PRIVATE, -1));
	CHECK(moved != MAP_FAILED);
	for (int i = 0; i < 20; i++) {
		fds[i] = create((char[]){'a' + i, 0}, PAGE);
		CHECK(!munmap(map(PAGE, MAP_PRIVATE, fds[i]), PAGE));
	}
	for (int i = 0; i < 2000; i++)
		CHECK(pwrite(fds[i % 20], &i, sizeof i, 0) == sizeof i);
	char *again = map(PAGE, MAP_PRIVATE, fds[0]);
	CHECK(pwrite(kept, "k", 1, 0) == 1 && pwrite(fds[0], "a", 1, 0) == 1);
	CHECK(*moved == 'k' && *again == 'a');
}
