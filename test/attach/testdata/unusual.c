/* A service that begins by giving itself the unusual state that its argument names. It answers each line of input, as resident.c does. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define CHECK(x) ((x) ? (void)0 : (dprintf(2, "unusual.c:%d: %s (errno %d)\n", __LINE__, #x, errno), abort()))
#define IS(name) !strcmp(argv[1], name)
enum { SET_MDWE = 65, GUARD_INSTALL = 102, MEMFD_SECRET = 447 };

static pid_t parent;

static int linger(void *unused)
{
	for (prctl(PR_SET_PDEATHSIG, SIGKILL); getppid() == parent;)
		pause();
	_exit(0);
}

/* The filter gives a verdict on one call, if its third argument has all of some bits. */
static void filter(int nr, int bits, int verdict)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, nr, 0, 4),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 32),
		BPF_STMT(BPF_ALU | BPF_AND | BPF_K, bits),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, bits, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, verdict),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){7, code}));
}

static void emulate(int sig, siginfo_t *info, void *context)
{
	greg_t *regs = ((ucontext_t *)context)->uc_mcontext.gregs;
	CHECK(info->si_call_addr == (void *)regs[REG_RIP] && regs[REG_RAX] == SYS_getppid);
	regs[REG_RAX] = 77;
}

static sigjmp_buf escape;

static void leap(int sig) { siglongjmp(escape, 1); }

enum { BATCH = 6 };
static int ends[2], begun[2];

static void *receive_batch(void *unused)
{
	char got[BATCH];
	struct iovec pieces[BATCH];
	struct mmsghdr batch[BATCH];
	for (int i = 0; i < BATCH; i++)
		pieces[i] = (struct iovec){&got[i], 1}, batch[i] = (struct mmsghdr){{.msg_iov = &pieces[i], .msg_iovlen = 1}};
	CHECK(recvmmsg(ends[0], batch, BATCH, 0, 0) == BATCH && !memcmp(got, "123456", BATCH));
	CHECK(recv(ends[0], got, 1, MSG_DONTWAIT) == -1 && errno == EAGAIN);
	return 0;
}

static void *write_much(void *unused)
{
	static char much[1 << 20];
	CHECK(write(ends[0], much, sizeof much) == sizeof much);
	return 0;
}

static void *keep_forking(void *unused)
{
	for (signal(SIGCHLD, SIG_IGN);; usleep(5000))
		if (!fork())
			usleep(20000), _exit(0);
}

int main(int argc, char **argv)
{
	volatile char *pages = mmap(0, 3 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	pthread_t thread;
	int lacking = 0;
	parent = getpid();
	if (IS("tracer")) {
		pid_t child = fork();
		CHECK(child ? !ptrace(PTRACE_SEIZE, child, 0, PTRACE_O_EXITKILL) : linger(0));
	} else if (IS("sharer")) {
		CHECK(clone(linger, (char *)malloc(1 << 16) + (1 << 16), CLONE_VM | SIGCHLD, 0) > 0);
	} else if (IS("secret")) {
		lacking = mmap(0, 4096, PROT_READ, MAP_SHARED, syscall(MEMFD_SECRET, 0), 0) == MAP_FAILED;
	} else if (IS("mdwe")) {
		lacking = prctl(SET_MDWE, 1, 0, 0, 0);
	} else if (IS("wx")) {
		filter(SYS_mmap, PROT_WRITE | PROT_EXEC, SECCOMP_RET_KILL_PROCESS);
	} else if (IS("writer")) {
		filter(999, 0, SECCOMP_RET_KILL_PROCESS);
		CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends) && !pthread_create(&thread, 0, write_much, 0) && read(ends[1], &(char){0}, 1) == 1);
	} else if (IS("trap")) {
		CHECK(!sigaction(SIGSYS, &(struct sigaction){.sa_sigaction = emulate, .sa_flags = SA_SIGINFO}, 0));
		filter(SYS_getppid, 0, SECCOMP_RET_TRAP);
	} else if (IS("guard")) {
		lacking = madvise((char *)pages + 4096, 4096, GUARD_INSTALL), signal(SIGSEGV, leap);
	} else if (IS("workers")) {
		CHECK(mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0) != MAP_FAILED && !pthread_create(&thread, 0, keep_forking, 0));
	} else if (IS("spawner")) { /* a worker answers, and at its second line its parent begins a vfork that lasts until the worker ends */
		CHECK(!pipe(ends) && !pipe(begun));
		if (fork()) {
			close(ends[1]);
			if (read(ends[0], &(char){0}, 1) == 1 && !vfork())
				write(begun[1], "", 1), read(ends[0], &(char){0}, 1), _exit(0);
			return 0;
		}
	} else if (IS("batch")) {
		CHECK(!socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) && !pthread_create(&thread, 0, receive_batch, 0));
	}
	if (lacking)
		dprintf(1, "the kernel lacks that\n");
	int lines = 0;
	for (char line[64]; fgets(line, sizeof line, stdin); dprintf(1, "%ld %s", clock(), line)) {
		lines++;
		if (IS("spawner") && lines == 2)
			CHECK(write(ends[1], "", 1) == 1 && read(begun[0], &(char){0}, 1) == 1);
		if (IS("trap"))
			CHECK(getppid() == 77);
		if (IS("guard") && !lacking && !sigsetjmp(escape, 1))
			CHECK((pages[0]++, pages[2 * 4096]++, pages[4096], 0));
		if (IS("batch") && lines <= BATCH)
			CHECK(write(ends[1], &(char){'0' + lines}, 1) == 1);
	}
	if (IS("batch") && lines > 0)
		CHECK(!pthread_join(thread, 0));
	if (IS("writer")) {
		for (long left = (1 << 20) - 1; left > 0;)
			left -= read(ends[1], (char[4096]){}, 4096);
		CHECK(!pthread_join(thread, 0));
	}
}
