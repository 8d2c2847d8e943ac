#include "case.h"
#include <dirent.h>
#include <netinet/in.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/timerfd.h>
#include <termios.h>

static int ends[2];

/* Makes the main thread's call block while another thread runs. */
static void *write_later(void *arg)
{
	usleep(5000);
	uint64_t t = now();
	CHECK(write(ends[1], &t, 8) == 8);
	return 0;
}

static void drain(pthread_t writer)
{
	uint64_t t;
	CHECK(read(ends[0], &t, 8) == 8);
	SEE(t);
	join(writer);
}

CASE(files)
{
	char data[9000], a[10], b[8990], path[256];
	struct stat st;
	struct statx stx;
	int fd = create("f", 0), copy = create("g", 0);
	off_t offset = 0;
	CHECK(getrandom(data, sizeof data, 0) == sizeof data && write(fd, data, sizeof data) == sizeof data);
	CHECK(preadv(fd, (struct iovec[]){{a, sizeof a}, {b, sizeof b}}, 2, 0) == sizeof data && !memcmp(b, data + 10, sizeof b));
	CHECK(sendfile(copy, fd, &offset, 100) == 100 && offset == 100);
	CHECK(!fstat(fd, &st) && !statx(AT_FDCWD, "g", 0, STATX_ALL, &stx) && stx.stx_size == 100);
	CHECK(!symlink("f", "link") && readlink("link", path, sizeof path) == 1 && getcwd(path, sizeof path));
	see(b, sizeof b), SEE(st), SEE(stx), see(path, strlen(path));
	DIR *dir = opendir(".");
	for (struct dirent *e; (e = readdir(dir));)
		SEE(e->d_ino);
}

CASE(more_reads_than_the_buffer_holds)
{
	static char data[3 << 20];
	int fd = open("/dev/urandom", O_RDONLY);
	for (size_t n = 1; n < sizeof data; n += n / 2 + 1)
		CHECK(read(fd, data, n) == n), SEE(data[n - 1]);
}

CASE(bad_pointers)
{
	char *p = map(2 * PAGE, MAP_PRIVATE, -1);
	CHECK(!munmap(p + PAGE, PAGE));
	int fd = open("/dev/urandom", O_RDONLY);
	on(SIGSEGV, count, 0);
	mask(SIG_BLOCK, SIGSEGV);
	CHECK(read(fd, p + PAGE, 8) == -1 && errno == EFAULT);
	SEE(read(fd, p + PAGE - 64, 128)), see(p, PAGE);
	CHECK(syscall(SYS_fstat, fd, p + PAGE - 8) == -1 && errno == EFAULT);
	CHECK(open(p + PAGE, O_RDONLY) == -1 && errno == EFAULT);
	CHECK(blocked(SIGSEGV));
}

static void *write_much(void *data) { return (void *)write(ends[1], data, 1 << 20); }

CASE(large_pipe_write_is_whole)
{
	static char data[1 << 20], got[1 << 20];
	CHECK(!pipe(ends) && getrandom(data, 256, 0) == 256);
	pthread_t t = start(write_much, data);
	for (ssize_t n, done = 0; done < sizeof got; done += n)
		CHECK((n = read(ends[0], got + done, sizeof got - done)) > 0), SEE(n);
	CHECK(join(t) == (void *)sizeof data && !memcmp(data, got, sizeof got));
}

CASE(close_every_descriptor)
{
	for (int fd = 3; fd < 1100; fd++)
		SEE(close(fd));
	CHECK(dup2(1, 700) == 700 && dprintf(700, "%lu\n", now()) > 0 && dup2(create("f", 0), 700) == 700);
	CHECK(dprintf(700, "not output\n") > 0 && !close_range(3, ~0u, 0));
}

static void *send_descriptor(void *arg)
{
	char control[CMSG_SPACE(sizeof(int))] = {0};
	struct msghdr m = {.msg_iov = &(struct iovec){"hello", 5}, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
	*CMSG_FIRSTHDR(&m) = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
	*(int *)CMSG_DATA(CMSG_FIRSTHDR(&m)) = 1;
	usleep(5000);
	CHECK(sendmsg(ends[1], &m, 0) == 5);
	return 0;
}

CASE(ancillary_data)
{
	char text[8] = "", control[128] = "";
	CHECK(!socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) && !setsockopt(ends[0], SOL_SOCKET, SO_PASSCRED, &(int){1}, 4));
	pthread_t t = start(send_descriptor, 0);
	struct msghdr m = {.msg_iov = &(struct iovec){text, 3}, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
	CHECK(recvmsg(ends[0], &m, 0) == 3 && m.msg_flags & MSG_TRUNC);
	struct cmsghdr *c = CMSG_FIRSTHDR(&m);
	CHECK(((struct ucred *)CMSG_DATA(c))->pid == getpid());
	CHECK(dprintf(*(int *)CMSG_DATA(CMSG_NXTHDR(&m, c)), "%s\n", text) == 4);
	see(control, sizeof control), join(t);
}

static struct sockaddr_in address;

static int bound(int type)
{
	int fd = socket(AF_INET, type, 0);
	address = (struct sockaddr_in){AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
	CHECK(!bind(fd, (void *)&address, sizeof address) && !getsockname(fd, (void *)&address, &(socklen_t){sizeof address}));
	return fd;
}

static void *dial(void *arg)
{
	ends[1] = socket(AF_INET, SOCK_STREAM, 0);
	CHECK(!connect(ends[1], (void *)&address, sizeof address));
	write_later(0);
	return write_later(0);
}

CASE(tcp)
{
	struct sockaddr_in peer;
	char data[16];
	int fd = bound(SOCK_STREAM);
	CHECK(!listen(fd, 1));
	pthread_t t = start(dial, 0);
	CHECK(recv(accept(fd, (void *)&peer, &(socklen_t){sizeof peer}), data, 16, MSG_WAITALL) == 16);
	SEE(peer.sin_port), see(data, 16), join(t);
}

CASE(udp_batches)
{
	uint64_t sent[2] = {now(), now()}, got[2];
	struct sockaddr_in from;
	int fd = bound(SOCK_DGRAM);
	struct mmsghdr out[2] = {{{&address, 16, &(struct iovec){sent, 8}, 1}}, {{&address, 16, &(struct iovec){sent + 1, 8}, 1}}};
	struct mmsghdr in[2] = {{{&from, 16, &(struct iovec){got, 8}, 1}}, {{0, 0, &(struct iovec){got + 1, 8}, 1}}};
	CHECK(sendmmsg(fd, out, 2, 0) == 2 && out[1].msg_len == 8 && recvmmsg(fd, in, 2, 0, 0) == 2);
	CHECK(!memcmp(sent, got, 16) && in[1].msg_len == 8 && from.sin_port == address.sin_port);
}

CASE(poll_select_epoll)
{
	CHECK(!pipe(ends));
	pthread_t t = start(write_later, 0);
	struct pollfd p = {ends[0], POLLIN};
	CHECK(poll(&p, 1, -1) == 1 && p.revents == POLLIN);
	drain(t), t = start(write_later, 0);
	fd_set set = {0};
	struct timeval left = {50};
	FD_SET(ends[0], &set), FD_SET(ends[1], &set);
	CHECK(select(ends[1] + 1, &set, 0, 0, &left) == 1 && !FD_ISSET(ends[1], &set));
	SEE(left), drain(t), t = start(write_later, 0);
	int ep = epoll_create1(0);
	struct epoll_event e = {EPOLLIN, {.u64 = now()}}, got[4];
	CHECK(!epoll_ctl(ep, EPOLL_CTL_ADD, ends[0], &e) && epoll_wait(ep, got, 4, -1) == 1 && got->data.u64 == e.data.u64);
	drain(t);
	CHECK(epoll_wait(ep, got, 4, 2) == 0);
}

CASE(terminal)
{
	struct termios modes;
	struct winsize size = {24, 80}, got;
	char line[16];
	int master = posix_openpt(O_RDWR | O_NOCTTY), waiting;
	CHECK(master >= 0 && !unlockpt(master));
	int slave = open(ptsname(master), O_RDWR | O_NOCTTY);
	CHECK(!tcgetattr(slave, &modes) && modes.c_lflag & ICANON && !tcsetattr(slave, TCSADRAIN, &modes));
	CHECK(!ioctl(master, TIOCSWINSZ, &size) && !ioctl(slave, TIOCGWINSZ, &got) && got.ws_col == 80);
	CHECK(write(master, "hi\n", 3) == 3 && read(slave, line, 16) == 3 && !ioctl(slave, FIONREAD, &waiting) && !waiting);
}

CASE(timers_and_notifications)
{
	uint64_t n;
	char events[256];
	struct itimerspec every = {{0, 1000000}, {0, 1000000}};
	int fd = timerfd_create(CLOCK_MONOTONIC, 0);
	CHECK(!timerfd_settime(fd, 0, &every, 0) && read(fd, &n, 8) == 8 && !timerfd_gettime(fd, &every));
	SEE(n), SEE(every);
	timer_t timer;
	on(SIGALRM, count, 0);
	CHECK(!timer_create(CLOCK_MONOTONIC, 0, &timer) && !timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, 1000000}}, 0));
	while (!signals)
		SEE(now());
	CHECK(!eventfd_read(eventfd(7, 0), &n) && n == 7);
	CHECK(inotify_add_watch(fd = inotify_init(), ".", IN_CREATE) >= 0 && create("new", 0) && read(fd, events, sizeof events) > 0);
	CHECK(!strcmp(((struct inotify_event *)events)->name, "new"));
}
