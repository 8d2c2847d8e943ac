#include "case.h"
#include <sys/shm.h>

CASE(map_protect_unmap)
{
	volatile char *p = map(4 * PAGE, MAP_PRIVATE, -1);
	on(SIGSEGV, leap, 0);
	p[0] = p[PAGE] = p[3 * PAGE] = 1;
	CHECK(!mprotect((char *)p, PAGE, PROT_READ) && RAISED(p[0] = 2) == SIGSEGV);
	CHECK(!munmap((char *)p + 2 * PAGE, PAGE) && RAISED(p[2 * PAGE]) == SIGSEGV);
	CHECK(mprotect((char *)p + PAGE, 3 * PAGE, PROT_NONE) == -1);
	SEE(RAISED(p[PAGE])), SEE(RAISED(p[3 * PAGE]));
	CHECK(mmap((char *)p, PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == p && !p[0]);
	unsigned char resident;
	CHECK(!mincore((char *)p, PAGE, &resident) && !mlock((char *)p, PAGE) && !msync((char *)p, PAGE, MS_SYNC));
}

CASE(remap)
{
	char *p = map(PAGE, MAP_PRIVATE, -1), *q = map(64 * PAGE, MAP_PRIVATE, -1);
	p[0] = 7;
	CHECK((p = mremap(p, PAGE, 512 * PAGE, MREMAP_MAYMOVE)) != MAP_FAILED && p[0] == 7 && !p[511 * PAGE]);
	CHECK(mremap(p, 512 * PAGE, 2 * PAGE, 0) == p && mremap(p, 2 * PAGE, 4 * PAGE, 0) == p);
	CHECK(mremap(p, 4 * PAGE, 4 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP, q) == q && q[0] == 7 && !p[0]);
	volatile char *shared = map(PAGE, MAP_SHARED, -1), *twin = mremap((char *)shared, 0, PAGE, MREMAP_MAYMOVE);
	*shared = 9;
	CHECK(*twin == 9);
}

CASE(advice)
{
	int fd = create("f", PAGE);
	CHECK(write(fd, "x", 1) == 1);
	volatile char *p = map(PAGE, MAP_PRIVATE, -1), *file = map(PAGE, MAP_PRIVATE, fd), *shared = map(PAGE, MAP_SHARED, -1);
	*p = *file = *shared = 1;
	CHECK(!madvise((char *)p, PAGE, MADV_DONTNEED) && !*p && !madvise((char *)file, PAGE, MADV_DONTNEED) && *file == 'x');
	CHECK(!madvise((char *)shared, PAGE, MADV_DONTNEED) && *shared && !madvise((char *)shared, PAGE, MADV_REMOVE) && !*shared);
	*p = 1, madvise((char *)p, PAGE, MADV_FREE), SEE(*p), *p = 1;
	CHECK(!madvise((char *)p, PAGE, MADV_WIPEONFORK) && !madvise((char *)file, PAGE, MADV_DONTFORK));
	pid_t child = fork();
	if (!child)
		_exit(*p);
	CHECK(!reap(child) && *p);
}

CASE(heap_grows_and_shrinks)
{
	char *p = sbrk(10 * PAGE);
	p[9 * PAGE] = 1;
	CHECK(!brk(p) && sbrk(10 * PAGE) == p && !p[9 * PAGE]);
}

CASE(write_to_own_mapped_file)
{
	int fd = create("f", 2 * PAGE);
	volatile char *private = map(2 * PAGE, MAP_PRIVATE, fd), *shared = map(2 * PAGE, MAP_SHARED, fd);
	char c;
	private[PAGE] = 1;
	CHECK(pwrite(fd, "a", 1, 5) == 1 && shared[5] == 'a' && private[5] == 'a');
	CHECK(pwrite(fd, "b", 1, PAGE) == 1 && shared[PAGE] == 'b' && private[PAGE] == 1);
	shared[9] = shared[PAGE] = 'c';
	CHECK(pread(fd, &c, 1, 9) == 1 && c == 'c' && private[9] == 'c' && private[PAGE] == 1);
	CHECK(!fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, PAGE) && !shared[5] && !private[5]);
	CHECK(!madvise((char *)private, 2 * PAGE, MADV_DONTNEED) && private[PAGE] == 'c');
}

/* Private mappings from before and after the shared one follow it, and outlive it. */
CASE(private_mappings_follow_stores)
{
	int fd = create("f", 3 * PAGE);
	volatile char *early = map(3 * PAGE, MAP_PRIVATE, fd);
	early[PAGE] = 1;
	CHECK(!early[0]);
	for (char round = 2; round < 4; round++) {
		volatile char *shared = map(3 * PAGE, MAP_SHARED, fd), *late = map(3 * PAGE, MAP_PRIVATE, fd);
		late[0] = 9;
		shared[0] = shared[PAGE] = shared[2 * PAGE] = round;
		CHECK(early[0] == round && early[PAGE] == 1 && early[2 * PAGE] == round && late[0] == 9 && late[PAGE] == round);
		CHECK(!munmap((char *)shared, 3 * PAGE) && pwrite(fd, &round, 1, 1) == 1 && early[1] == round && late[1] != round);
	}
}

/* Pages that are dropped, or that mremap adds, show the file as it is now. */
CASE(private_mapping_of_a_written_file)
{
	int fd = create("written", PAGE);
	char value = now() | 1, *p = map(PAGE, MAP_PRIVATE, fd);
	p[1] = 1;
	CHECK(pwrite(fd, &value, 1, 0) == 1 && pwrite(fd, &value, 1, PAGE) == 1 && p[0] == 0);
	CHECK(!madvise(p, PAGE, MADV_DONTNEED));
	p = mremap(p, PAGE, 2 * PAGE, MREMAP_MAYMOVE);
	CHECK(p[0] == value && p[1] == 0 && p[PAGE] == value);
	SEE(p[0] + p[PAGE]);
}

/* Each way of populating a private mapping copies its page, which then misses a store to the file. */
CASE(populated_pages_are_copies)
{
	int fd = create("populated", PAGE);
	char *shared = map(PAGE, MAP_SHARED, fd), *locked = map(PAGE, MAP_PRIVATE, fd), *later = map(PAGE, MAP_PRIVATE, fd);
	char *populated = map(PAGE, MAP_PRIVATE | MAP_POPULATE, fd), *follows = map(PAGE, MAP_PRIVATE, fd);
	CHECK(!mlock(locked + 1, 1) && !mprotect(later, PAGE, PROT_READ) && !mlock(later, PAGE) && !mprotect(later, PAGE, RW));
	*(volatile char *)shared = now() | 1;
	__sync_synchronize();
	CHECK(!*locked && !*later && !*populated && *follows == *shared);
}

CASE(mapped_file_changes_in_rare_ways)
{
	int fd = create("rare", 100), closed = create("closed", PAGE);
	char value = now() | 1, *p = map(PAGE, MAP_SHARED, fd), *q = map(PAGE, MAP_PRIVATE, closed), path[32];
	CHECK(pwritev2(fd, &(struct iovec){&value, 1}, 1, 0, RWF_APPEND) == 1);
	if (p[0] == value)
		SKIP("this file system ignores RWF_APPEND");
	CHECK(p[100] == value);
	sprintf(path, "/proc/self/fd/%d", dup2(fd, 200));
	CHECK(!truncate(path, 50) && p[100] == 0);
	CHECK(!fchmod(closed, 0) && pwrite(closed, &value, 1, 0) == 1 && q[0] == value);
	SEE(p[100] + q[0]);
}

CASE(private_code_of_a_shared_file)
{
	int fd = memfd_create("code", 0);
	CHECK(!ftruncate(fd, PAGE));
	memcpy(map(PAGE, MAP_SHARED, fd), "\xb8\7\0\0\0\xc3", 6);
	CHECK(((int (*)(void))mmap(0, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0))() == 7);
}

CASE(past_the_end_of_a_private_mapping)
{
	int fd = create("f", 10);
	volatile char *p = map(2 * PAGE, MAP_PRIVATE, fd);
	on(SIGBUS, leap, 0);
	CHECK(!RAISED(p[100]) && RAISED(p[PAGE]) == SIGBUS);
	CHECK(!ftruncate(fd, 0) && RAISED(p[0]) == SIGBUS && pwrite(fd, "x", 1, PAGE) == 1 && !p[0] && p[PAGE] == 'x');
}

CASE(past_the_end_of_a_shared_mapping)
{
	int fd = create("f", 10);
	volatile char *p = map(3 * PAGE, MAP_SHARED, fd);
	on(SIGBUS, leap, 0);
	CHECK(!RAISED(p[100]) && RAISED(p[PAGE]) == SIGBUS);
	CHECK(!ftruncate(fd, 2 * PAGE) && !RAISED(p[PAGE] = 1) && RAISED(p[2 * PAGE]) == SIGBUS);
	CHECK(pwrite(fd, "x", 1, 2 * PAGE) == 1 && p[2 * PAGE] == 'x');
	CHECK(!ftruncate(fd, PAGE) && RAISED(p[PAGE]) == SIGBUS);
}

CASE(open_truncates_a_mapped_file)
{
	volatile char *p = map(PAGE, MAP_SHARED, create("f", PAGE));
	on(SIGBUS, leap, 0);
	p[0] = p[1] = 1;
	int fd = open("f", O_WRONLY | O_TRUNC);
	CHECK(RAISED(p[0]) == SIGBUS && write(fd, "x", 1) == 1 && p[0] == 'x' && !p[1]);
	CHECK(write(creat("f", 0600), "yz", 2) == 2 && p[1] == 'z');
	uint64_t how[3] = {O_WRONLY | O_TRUNC};
	CHECK(syscall(SYS_openat2, AT_FDCWD, "f", how, sizeof how) < 0 ? errno == ENOSYS : RAISED(p[0]) == SIGBUS);
}

/* Two processes count together without a lock, and then the second reports. */
static void race(volatile long *p)
{
	__sync_fetch_and_add(p + 1, 1);
	while (p[1] < 2)
		;
	for (int i = 0; i < 3000000; i++)
		++*p;
	SEE(*p);
}

CASE(shared_with_a_child)
{
	volatile long *p = map(PAGE, MAP_SHARED, -1);
	pid_t child = fork();
	race(p);
	CHECK(!child || !reap(child));
}

CASE(file_shared_after_the_fork)
{
	int fd = create("f", PAGE);
	pid_t child = fork();
	race(map(PAGE, MAP_SHARED, fd));
	CHECK(!child || !reap(child));
}

CASE(system_v_segment)
{
	struct shmid_ds ds;
	int id = shmget(IPC_PRIVATE, PAGE, 0600);
	pid_t child = fork();
	long *p = shmat(id, 0, 0);
	race(p);
	CHECK(!shmdt(p));
	CHECK(!child || (!reap(child) && !shmctl(id, IPC_STAT, &ds) && *(long *)shmat(id, 0, SHM_RDONLY) && !shmctl(id, IPC_RMID, 0)));
}

/* Starts a child that spins until a byte, at first the one given, changes. */
static pid_t spinner(volatile char *p, int fd, int flags, char first)
{
	int ready[2];
	CHECK(!pipe(ready));
	pid_t child = fork();
	if (!child) {
		long laps = 0;
		if (!p)
			CHECK((p = mmap(0, PAGE, PROT_READ, flags, fd, 0)) != MAP_FAILED);
		CHECK(write(ready[1], "", 1) == 1);
		while (*p == first)
			laps++;
		SEE(laps), pass();
	}
	CHECK(read(ready[0], &first, 1) == 1);
	usleep(2000);
	return child;
}

CASE(write_under_a_running_process)
{
	int fd = create("f", PAGE);
	pid_t shared = spinner(0, fd, MAP_SHARED, 0), private = spinner(0, fd, MAP_PRIVATE, 0);
	CHECK(write(fd, "x", 1) == 1 && !reap(shared) && !reap(private));
}

CASE(store_under_running_processes)
{
	int fd = create("f", PAGE);
	pid_t early = spinner(0, fd, MAP_PRIVATE, 0);
	volatile char *shared = map(PAGE, MAP_SHARED, fd), *private = map(PAGE, MAP_PRIVATE, fd);
	CHECK(!madvise((char *)shared, PAGE, MADV_DONTFORK));
	pid_t late = spinner(0, fd, MAP_PRIVATE, 0), heir = spinner(private, -1, 0, 0);
	*shared = 1;
	CHECK(!reap(early) && !reap(late) && !reap(heir));
}

CASE(truncate_under_a_running_process)
{
	int fd = create("f", PAGE);
	pid_t child = spinner(0, fd, MAP_SHARED, 0);
	CHECK(!setrlimit(RLIMIT_CORE, &(struct rlimit){0}) && !truncate("f", 0) && WTERMSIG(reap(child)) == SIGBUS);
}

CASE(poke_a_running_process)
{
	static char flag;
	pid_t child = spinner(&flag, -1, 0, 0);
	CHECK(process_vm_writev(child, &(struct iovec){"x", 1}, 1, &(struct iovec){&flag, 1}, 1, 0) == 1 && !reap(child));
}

/* A call from generated code is traced, and the agent's earlier ones must be recorded before it. */
CASE(traced_and_untraced_breaks)
{
	static const char call_brk[] = BY_WIDTH("\xb8\x0c\0\0\0\x0f\x05\xc3", "\x53\x8b\x5c\x24\x08\xb8\x2d\0\0\0\xcd\x80\x5b\xc3");
	void *code = mmap(0, PAGE, RW | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char *(*traced_brk)(char *) = memcpy(code, call_brk, sizeof call_brk);
	volatile char *start = sbrk(64 * PAGE);
	start[PAGE] = 1;
	CHECK(traced_brk((char *)start + 32 * PAGE) == start + 32 * PAGE && start[PAGE] == 1);
	CHECK(!brk((char *)start));
}
