/* The calls of i386, made by int $0x80. In a 64-bit build they are mixed with those of x86-64. */
#include "case.h"
#include <asm/ldt.h>

enum {
	EXIT = 1, FORK, READ, WRITE, OPEN, WAITPID = 7, EXECVE = 11, TIME = 13, OLD_STAT = 18, GETPID = 20, TIMES = 43, SIGNAL = 48, IOCTL = 54,
	OLDEST_UNAME = 59, SIGACTION = 67, SIGSUSPEND = 72, SIGPENDING, GETRLIMIT = 76, GETRUSAGE, GETTIMEOFDAY, GETGROUPS = 80,
	OLD_SELECT = 82, READDIR = 89, OLD_MMAP, STATFS = 99, SOCKETCALL = 102, GETITIMER = 105, STAT, OLD_UNAME = 109, SYSINFO = 116, IPC,
	ADJTIMEX = 124, SIGPROCMASK = 126, LLSEEK = 140, GETDENTS, READV = 145, NANOSLEEP = 162, GETRESUID = 165, PWRITE = 181, SIGALTSTACK = 186,
	SENDFILE, MMAP2 = 192, FTRUNCATE64 = 194, STAT64, GETRESUID32 = 209, FCNTL64 = 221, SET_THREAD_AREA = 243, GET_THREAD_AREA,
	CLOCK_GETTIME = 265, STATFS64 = 268, CLOCK_GETTIME64 = 403,
};

static int call(int nr, const uint32_t args[6])
{
	uint32_t both[2] = {nr, args[5]};
	long result = (long)both;
	__asm__ volatile("sub $128, %%" R "sp; push %%" R "bp; mov 4(%0), %%ebp; mov (%0), %%eax; int $0x80; pop %%" R "bp; add $128, %%" R "sp"
			 : "+a"(result) : "b"(args[0]), "c"(args[1]), "d"(args[2]), "S"(args[3]), "D"(args[4]) : "memory");
	return result;
}

#define CALL(nr, ...) call(nr, (uint32_t[6]){__VA_ARGS__})
#define AT(address) ((uint32_t *)(uintptr_t)(uint32_t)(address))

/* Copies data to where a 32-bit pointer reaches. With no data, it gives memory that no call has written. */
static uint32_t low(const void *data, size_t n)
{
	static char *next;
	if (!next) {
		int status = reap(fork() ?: CALL(EXIT, 0));
		if (status)
			SKIP("this kernel has no calls of i386");
		next = memset(map(4 << 20, MAP_PRIVATE | MAP_32BIT, -1), 0xa5, 4 << 20);
	}
	char *at = __sync_fetch_and_add(&next, (n + 15) & -16);
	return (uintptr_t)(data ? memcpy(at, data, n) : at);
}

#define TEXT(s) low(s, sizeof s)
#define WORDS(...) low((uint32_t[]){__VA_ARGS__}, sizeof((uint32_t[]){__VA_ARGS__}))
/* Makes a call that may use out, and sees all of that. */
#define SHOW(...) ({ uint32_t out = low(0, 512); int result_ = CALL(__VA_ARGS__); see(AT(out), 512); SEE(result_); CHECK(result_ >= 0 || result_ == -EOVERFLOW || result_ < -4095); })

static void *linger(void *unused) { return pause(), unused; }

CASE(structures_of_every_age)
{
	uint32_t here = TEXT("."), file = create("f", 100), folder = CALL(OPEN, here, O_RDONLY);
	SHOW(TIME, out), SHOW(GETTIMEOFDAY, out, out + 16), SHOW(CLOCK_GETTIME, 0, out), SHOW(TIMES, out), SHOW(GETITIMER, 0, out);
	SHOW(OLD_STAT, here, out), SHOW(STAT, here, out), SHOW(STAT64, here, out), SHOW(STATFS, here, out), SHOW(STATFS64, here, 84, out);
	SHOW(OLDEST_UNAME, out), SHOW(OLD_UNAME, out), SHOW(SYSINFO, out), SHOW(GETRUSAGE, 0, out), SHOW(GETRLIMIT, RLIMIT_NOFILE, out);
	SHOW(GETGROUPS, 100, out), SHOW(GETRESUID, out, out + 8, out + 16), SHOW(GETRESUID32, out, out + 8, out + 16);
	SHOW(READDIR, folder, out, 1), SHOW(GETDENTS, folder, out, 512), SHOW(LLSEEK, file, 1, 2, out, SEEK_SET), SHOW(SIGALTSTACK, 0, out);
	SHOW(SIGACTION, SIGUSR1, 0, out), SHOW(SIGPROCMASK, SIG_BLOCK, 0, out), SHOW(SIGPENDING, out), SHOW(IOCTL, file, FIONREAD, out);
	uint32_t lock = WORDS(F_WRLCK, 0, 0, 0, 0, 77), clock = low(0, 16), state = low((char[128]){0}, 128);
	CHECK(!CALL(FCNTL64, file, 12, lock) && (uint16_t)AT(lock)[0] == F_UNLCK);
	SEE(CALL(CLOCK_GETTIME64, 0, clock)), see(AT(clock), 16), SEE(CALL(ADJTIMEX, state)), see(AT(state), 128);
	CHECK(CALL(GETPID) == getpid() && CALL(222) == -ENOSYS && CALL(-1) == -ENOSYS);
}

CASE(offsets_in_two_registers)
{
	uint64_t time = now();
	uint32_t data = low(&time, 8), fd = create("f", 2 * PAGE);
	volatile uint64_t *view = (uint64_t *)AT(CALL(MMAP2, 0, PAGE, PROT_READ, MAP_SHARED, fd, 1));
	volatile uint64_t *again = (uint64_t *)AT(CALL(OLD_MMAP, WORDS(0, PAGE, PROT_READ, MAP_PRIVATE, fd, PAGE)));
	CHECK(CALL(OLD_MMAP, WORDS(0, PAGE, PROT_READ, MAP_PRIVATE, fd, 1)) == -EINVAL && CALL(OLD_MMAP, 8) == -EFAULT);
	CHECK(CALL(PWRITE, fd, data, 8, PAGE + 8, 0) == 8 && view[1] == time && again[1] == time);
	CHECK(!CALL(FTRUNCATE64, fd, 0, 1) && CALL(PWRITE, fd, data, 8, PAGE, 1) == 8 && !view[0]);
	CHECK(pwrite(fd, "sent\n", 5, 0) == 5);
	uint32_t offset = WORDS(0, 77);
	CHECK(CALL(SENDFILE, 1, fd, offset, 5) == 5 && AT(offset)[0] == 5 && CALL(WRITE, 1, TEXT("written\n"), 8) == 8);
}

static int ends[2];
enum { LARGE = 1 << 20 };

static void *feed(void *unused)
{
	static uint64_t data[LARGE / 8];
	for (int i = 0; i < 4; i++) {
		usleep(3000), data[0] = now();
		CHECK(write(ends[1], data, i < 3 ? 8 : LARGE) > 0);
	}
	return unused;
}

/* With a second thread, their outputs go by way of scratch memory. */
CASE(blocked_calls_with_packed_arguments)
{
	enum { PAIR = 8, RECV = 10, RECVMSG = 17 };
	uint32_t pair = low(0, 8), buffer = low(0, LARGE), vector = WORDS(buffer, 3, buffer + 16, 5), header = WORDS(0, 0, vector, 2, 0, 0, 77);
	CHECK(!CALL(SOCKETCALL, PAIR, WORDS(AF_UNIX, SOCK_STREAM, 0, pair)) && CALL(SOCKETCALL, 99, pair) == -EINVAL && CALL(SOCKETCALL, PAIR, 8) == -EFAULT);
	memcpy(ends, AT(pair), 8);
	pthread_t feeder = start(feed, 0);
	uint32_t set = WORDS(1 << ends[0], 77), timeout = WORDS(60, 0, 77);
	CHECK(CALL(OLD_SELECT, WORDS(ends[0] + 1, set, 0, 0, timeout)) == 1 && AT(set)[1] == 77 && AT(timeout)[2] == 77);
	CHECK(CALL(SOCKETCALL, RECV, WORDS(ends[0], buffer, 8, 0)) == 8), see(AT(buffer), 32), see(AT(timeout), 8);
	CHECK(CALL(SOCKETCALL, RECVMSG, WORDS(ends[0], header, 0)) == 8 && !AT(header)[6]), see(AT(buffer), 32);
	CHECK(CALL(READV, ends[0], vector, 2) == 8), see(AT(buffer), 32);
	CHECK(CALL(SOCKETCALL, RECV, WORDS(ends[0], buffer, LARGE, MSG_WAITALL)) == LARGE), see(AT(buffer), 32);
	join(feeder);
}

CASE(system_v_by_one_call)
{
	enum { SEMGET = 2, SEMCTL, SEMTIMEDOP, MSGSND = 11, MSGRCV, MSGGET, MSGCTL, SHMAT = 21, SHMDT, SHMGET, SHMCTL, STATUS = 0x102 };
	uint32_t address = low(0, 4), message = low(0, 16), status = low(0, 128);
	int queue = CALL(IPC, MSGGET, 0, 0600), set = CALL(IPC, SEMGET, 0, 1, 0600), segment = CALL(IPC, SHMGET, 0, PAGE, 0600);
	CHECK(queue >= 0 && set >= 0 && segment >= 0 && !CALL(IPC, SHMAT, segment, 0, address, 0));
	volatile uint32_t *shared = AT(*AT(address));
	if (!fork())
		usleep(3000), *shared = now(), _exit(CALL(IPC, MSGSND, queue, 4, 0, WORDS(5, *shared)));
	start(linger, 0);
	CHECK(CALL(IPC, MSGRCV, queue, 4, 0, WORDS(message, 5)) == 4 && AT(message)[1] == *shared && wait(0) > 0);
	CHECK(CALL(IPC, SEMTIMEDOP, set, 1, 0, WORDS(0xffff0000, 0), WORDS(0, 1000000)) == -EAGAIN);
	SHOW(IPC, MSGCTL, queue, STATUS, 0, out), SHOW(IPC, SHMCTL, segment, STATUS, 0, out), SEE(*shared);
	CHECK(!CALL(IPC, SEMCTL, set, 0, STATUS, WORDS(status))), see(AT(status), 128);
	enum { OWN_SEMCTL = 394, OWN_MSGCTL = 402 }; /* these accept IPC_64 too */
	SHOW(OWN_SEMCTL, set, 0, STATUS, out), SHOW(OWN_MSGCTL, queue, STATUS, out);
	CHECK(!CALL(IPC, MSGCTL, queue, 0) && !CALL(IPC, SEMCTL, set, 0, 0, WORDS(0)) && !CALL(IPC, SHMCTL, segment, 0));
	CHECK(!CALL(IPC, SHMDT, 0, 0, 0, *AT(address)));
}

/* The kernel restarts the sleep by the restart_syscall of i386, and the read by its own number. */
CASE(interrupted_calls_start_again)
{
	uint32_t time = WORDS(0, 30000000), left = low(0, 8), buffer = low(0, 8);
	CHECK(!pipe(ends));
	on(SIGALRM, count, SA_RESTART);
	pid_t parent = getpid(), child = CALL(FORK);
	if (!child) {
		for (int i = 0; i < 5; i++)
			usleep(3000), kill(parent, SIGWINCH);
		usleep(60000), _exit(write(ends[1], "x", 1) != 1);
	}
	CHECK(!CALL(NANOSLEEP, time, left));
	tick(3000);
	CHECK(CALL(READ, ends[0], buffer, 8) == 1 && CALL(WAITPID, child, left, 0) == child && !*AT(left));
	CHECK(CALL(NANOSLEEP, WORDS(60, 0), left) == -EINTR), see(AT(left), 8);
	tick(0);
}

static void count_plainly(int sig) { signals++; }

CASE(old_signal_calls)
{
	if (sizeof(long) == 8)
		SKIP("the handlers would be 32-bit code");
	uint32_t handler = (uintptr_t)count_plainly, old = low(0, 16);
	CHECK(!CALL(SIGNAL, SIGUSR1, handler) && !raise(SIGUSR1) && signals == 1 && !CALL(SIGNAL, SIGUSR1, 0));
	CHECK(!CALL(SIGACTION, SIGSEGV, WORDS(handler, 1 << (SIGUSR2 - 1), SA_RESTART, 0), 0));
	mask(SIG_BLOCK, SIGSEGV);
	SEE(__builtin_ia32_rdtsc()); /* reprise's trap must leave the action and the mask alone */
	CHECK(!CALL(SIGACTION, SIGSEGV, 0, old) && AT(old)[0] == handler && AT(old)[1] == 1 << (SIGUSR2 - 1) && AT(old)[2] == SA_RESTART);
	CHECK(!raise(SIGSEGV) && signals == 1 && CALL(SIGSUSPEND, 0, 0, 0) == -EINTR && signals == 2);
}

static uint32_t values;

static void *use_own_segment(void *number)
{
	uint32_t own = values + 4 * (uintptr_t)number, segment = WORDS(-1, own, 0xfffff, 0x51), seen, limit;
	*AT(own) = now();
	CHECK(!CALL(SET_THREAD_AREA, segment));
	SHOW(GET_THREAD_AREA, (*AT(out) = *AT(segment), out));
	for (int i = 0, selector = *AT(segment) * 8 + 3; i < 20; i++) {
		usleep(100);
		__asm__ volatile("mov %2, %%" BY_WIDTH("gs", "fs") "; mov %%" BY_WIDTH("gs", "fs") ":0, %0; lsl %2, %1" : "=&r"(seen), "=r"(limit) : "r"(selector) : "cc", "memory");
		CHECK(seen == *AT(own) && limit == -1u);
	}
	return 0;
}

CASE(each_thread_has_its_segments)
{
	values = low(0, 16);
	pthread_t other = start(use_own_segment, (void *)1);
	usleep(500), use_own_segment(0), join(other);
}

CASE(exec_by_int80)
{
	uint32_t path = low(self, strlen(self) + 1);
	CALL(EXECVE, path, WORDS(path, 0), 0);
	abort();
}

/* A container may deny these. */
CASE(recent_calls)
{
	enum { CLONE = 120, PIDFD_OPEN = 434 };
	int pid = (low(0, 0), getpid());
	SEE(CALL(PIDFD_OPEN, pid, 0)), SEE(CALL(CLONE, CLONE_NEWNS | CLONE_FS));
	CHECK(CALL(GETPID) == pid);
}
