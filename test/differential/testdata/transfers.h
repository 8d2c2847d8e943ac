/* Operations on channels, and waits in the kernel. A channel is a pair of descriptors that every actor has. */

static int read_end(long channel) { return 10 + 2 * channel; }
static int write_end(long channel) { return 11 + 2 * channel; }

/* channel CHANNEL pipe|stream|packets CAPACITY */
OPERATION(channel)
{
	int ends[2], capacity = NUMBER(2);
	if (IS(1, "pipe"))
		CHECK(!pipe(ends) && fcntl(ends[1], F_SETPIPE_SZ, capacity) > 0);
	else
		CHECK(!socketpair(AF_UNIX, IS(1, "stream") ? SOCK_STREAM : SOCK_SEQPACKET, 0, ends) &&
		      !setsockopt(ends[1], SOL_SOCKET, SO_SNDBUF, &capacity, sizeof capacity));
	CHECK(dup2(ends[0], read_end(NUMBER(0))) > 0 && dup2(ends[1], write_end(NUMBER(0))) > 0 && !close(ends[0]) && !close(ends[1]));
}

/* Makes the transfer that a line names second. The vectored calls get the buffer in three parts. */
static long transfer(const struct line *line, int fd, char *at, size_t size)
{
	struct iovec parts[] = {{at, size / 3}, {at + size / 3, 0}, {at + size / 3, size - size / 3}};
	struct msghdr message = {.msg_iov = parts, .msg_iovlen = 3};
	int all = IS(2, "all") ? MSG_WAITALL : 0;
	return IS(1, "write")     ? write(fd, at, size)
	       : IS(1, "writev")  ? writev(fd, parts, 3)
	       : IS(1, "send")    ? send(fd, at, size, 0)
	       : IS(1, "sendmsg") ? sendmsg(fd, &message, 0)
	       : IS(1, "read")    ? read(fd, at, size)
	       : IS(1, "readv")   ? readv(fd, parts, 3)
	       : IS(1, "recv")    ? recv(fd, at, size, all)
				  : recvmsg(fd, &message, all);
}

/* send CHANNEL write|writev|send|sendmsg SIZE */
OPERATION(send)
{
	long size = NUMBER(2), calls = 0;
	uint64_t *data = allocate(size + 8);
	for (long i = 0; i <= size / 8; i++)
		data[i] = mix(i, size);
	for (long done = 0, n; done < size; done += n, calls++)
		CHECK((n = RETRY(transfer(line, write_end(NUMBER(0)), (char *)data + done, size - done))) > 0);
	print(me.noisy ? "~" : "", "%ld calls", calls);
	CHECK(!munmap(data, size + 8));
}

/* Waits in the named call until fd can be read. The call's output, which is larger than it need be, is in buffer. */
static long await_input(const char *call, int fd, void *buffer, const struct timespec *limit)
{
	long ms = limit ? limit->tv_sec * 1000 + limit->tv_nsec / 1000000 : -1;
	struct timeval time = {ms / 1000, ms % 1000 * 1000};
	if (strstr(call, "select")) {
		/* The kernel cuts the count down to its table of descriptors, which is small. */
		memset(buffer, 0, 64), FD_SET(fd, (fd_set *)buffer);
		return *call == 'p' ? pselect(8192, buffer, 0, 0, limit, 0) : select(8192, buffer, 0, 0, limit ? &time : 0);
	}
	if (!strcmp(call, "epoll")) {
		int set = epoll_create1(EPOLL_CLOEXEC);
		CHECK(!epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}));
		long n = epoll_wait(set, buffer, 80, ms);
		CHECK(!close(set));
		return n;
	}
	*(struct pollfd *)buffer = (struct pollfd){fd, POLLIN};
	return !strcmp(call, "ppoll") ? ppoll(buffer, 1, limit, 0) : poll(buffer, 1, ms);
}

/* receive CHANNEL read|readv|recv|recvmsg some|all|CALL-TO-WAIT-IN SIZE SPARE-ROOM */
OPERATION(receive)
{
	long size = NUMBER(3), room = size + NUMBER(4), calls = 0;
	int fd = read_end(NUMBER(0));
	uint64_t *data = allocate(room + 16), scratch[128];
	unsigned long hash = 0;
	memset(data, 0x5a, size + 16);
	for (long done = 0, n; done < size; done += n, calls++) {
		if (!IS(2, "some") && !IS(2, "all"))
			CHECK(RETRY(await_input(line->words[2], fd, scratch, 0)) == 1);
		CHECK((n = RETRY(transfer(line, fd, (char *)data + done, room - done))) > 0);
	}
	for (long i = 0; i <= size / 8 + 1; i++)
		hash = mix(hash, data[i]);
	certain("%lx", hash), print(IS(2, "all") && !me.noisy ? "" : "~", "%ld calls", calls);
	CHECK(!munmap(data, room + 16));
}

/* neighbour_wait SLOT PARTIES CHANNEL CALL: blocks with the slot's buffer for output, of which the kernel writes only the start. */
OPERATION(neighbour_wait)
{
	struct slot *s = meet(line);
	int fd = read_end(NUMBER(2));
	struct iovec parts[] = {{s->buffer, 100}, {s->buffer + 100, sizeof s->buffer - 100}};
	socklen_t length = sizeof s->buffer - 8;
	certain("%ld", RETRY(IS(3, "read")       ? read(fd, s->buffer, sizeof s->buffer)
			     : IS(3, "readv")    ? readv(fd, parts, 2)
			     : IS(3, "recvfrom") ? recvfrom(fd, s->buffer, 8, 0, (void *)s->buffer + 8, &length)
						 : await_input(line->words[3], fd, s->buffer, 0)));
	certain("%d", s->buffer[300]);
}

/* neighbour_store SLOT PARTIES CHANNEL MICROSECONDS */
OPERATION(neighbour_store)
{
	struct slot *s = meet(line);
	doze(NUMBER(3));
	s->buffer[300] = 42;
	CHECK(RETRY(write(write_end(NUMBER(2)), "x", 1)) == 1);
}

/* wait CALL MILLISECONDS: waits for something that never comes. */
OPERATION(wait)
{
	long long ms = NUMBER(1), began = now();
	long result;
	struct timespec limit = microseconds(ms * 1000), end = microseconds(began / 1000 + 1 + ms * 1000);
	int idle[2], word = 0;
	uint64_t scratch[128];
	sigset_t none;
	sigemptyset(&none);
	CHECK(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, idle));
	CHECK(!setsockopt(idle[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ms / 1000, ms % 1000 * 1000}, sizeof(struct timeval)));
	result = RESULT(IS(0, "nanosleep")      ? nanosleep(&limit, &limit)
			: IS(0, "until")        ? -clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, 0)
			: IS(0, "futex")        ? syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, &limit)
			: IS(0, "futex_until")  ? syscall(SYS_futex, &word, FUTEX_WAIT_BITSET_PRIVATE, 0, &end, 0, -1)
			: IS(0, "sigtimedwait") ? sigtimedwait(&none, 0, &limit)
			: IS(0, "recv")         ? recv(idle[0], scratch, 1, 0)
						: await_input(line->words[0], idle[0], scratch, &limit));
	/* A socket's timeout counts ticks, and can end a little early. */
	certain("%ld%s", result, now() - began < ms * 1000000 && !IS(0, "recv") ? ", early" : "");
	CHECK(!close(idle[0]) && !close(idle[1]));
}

static void *read_one(void *arg)
{
	long *fd_and_room = arg;
	return (void *)read(fd_and_room[0], allocate(fd_and_room[1]), fd_and_room[1]);
}

/* crowd THREADS ROOM MICROSECONDS: that many threads block in reads, each until it gets one packet. */
OPERATION(crowd)
{
	pthread_t crowd[64];
	int ends[2];
	CHECK(!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends));
	long fd_and_room[] = {ends[0], NUMBER(1)}, total = 0;
	for (int i = 0; i < NUMBER(0); i++)
		crowd[i] = start_thread(read_one, fd_and_room);
	doze(NUMBER(2));
	for (int i = 0; i < NUMBER(0); i++)
		CHECK(RETRY(write(ends[1], crowd, i + 1)) == i + 1);
	for (int i = 0; i < NUMBER(0); i++) {
		void *n;
		CHECK(!pthread_join(crowd[i], &n));
		total += (long)n;
	}
	certain("%ld", total);
	CHECK(!close(ends[0]) && !close(ends[1]));
}
