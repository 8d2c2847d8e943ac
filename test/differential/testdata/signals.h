/* Operations on signals, and computation for them to interrupt. */

static void on_signal(int sig, siginfo_t *info, void *context)
{
	if (++me.handled == me.most_ticks)
		timer_settime(me.timer, 0, &(struct itimerspec){}, 0);
	if (sig >= SIGRTMIN)
		me.values = mix(me.values, info->si_value.sival_int);
	__asm__ volatile("pcmpeqd %%xmm0, %%xmm0; pcmpeqd %%xmm1, %%xmm1" : : : "xmm0", "xmm1"); /* the kernel must restore them */
}

static void handle(int sig, void (*handler)(int, siginfo_t *, void *), int flags)
{
	CHECK(!sigaction(sig, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags}, 0));
}

/* block SIGNAL, unblock SIGNAL, ignore SIGNAL */
OPERATION(block) { mask(SIG_BLOCK, NUMBER(0)); }
OPERATION(unblock) { mask(SIG_UNBLOCK, NUMBER(0)); }
OPERATION(ignore) { signal(NUMBER(0), SIG_IGN); }

/* timer harmless|ignored|restarting|interrupting|process MICROSECONDS TICKS: signals the actor until quiet. Unless TICKS is 0,
 * it stops after that many, or after one if there is no handler to count them. A slow recording would otherwise get ever more. */
OPERATION(timer)
{
	int sig = IS(0, "harmless") ? SIGWINCH : IS(0, "ignored") ? SIGVTALRM : IS(0, "restarting") ? SIGUSR1 : IS(0, "interrupting") ? SIGUSR2 : SIGRTMIN + me.id;
	struct sigevent event = {.sigev_notify = IS(0, "process") ? SIGEV_SIGNAL : SIGEV_THREAD_ID, .sigev_signo = sig, ._sigev_un._tid = gettid()};
	struct timespec period = microseconds(NUMBER(1));
	me.noisy = sig != SIGWINCH && sig != SIGVTALRM, me.handled = 0, me.most_ticks = me.noisy ? NUMBER(2) : 0;
	if (me.noisy)
		handle(sig, on_signal, sig == SIGUSR1 ? SA_RESTART : 0), mask(SIG_UNBLOCK, sig);
	else if (sig == SIGVTALRM)
		signal(sig, SIG_IGN);
	struct itimerspec times = {me.noisy || !NUMBER(2) ? period : microseconds(0), period};
	CHECK(!timer_create(CLOCK_MONOTONIC, &event, &me.timer) && !timer_settime(me.timer, 0, &times, 0));
}

OPERATION(quiet)
{
	me.most_ticks = 0;
	CHECK(!timer_delete(me.timer));
	mask(SIG_BLOCK, SIGRTMIN + me.id);
	me.noisy = 0;
	varies("%d", me.handled);
}

/* Does some microseconds of work, in one kind of register or instruction. */
static unsigned long work(const struct line *line)
{
	static __thread char area[2][8192];
	volatile uint64_t seed = 12345;
	uint64_t x = seed;
	if (IS(0, "integers")) {
		for (int i = 0; i < 5000; i++)
			x = mix(x, i);
	} else if (IS(0, "doubles")) {
		double d = x;
		for (int i = 0; i < 2000; i++)
			d = d * 0.999 + i;
		x = d * 1e6;
	} else if (IS(0, "x87")) {
		long double d = x;
		for (int i = 0; i < 2000; i++)
			d = d * 0.999L + i;
		x = d * 1e6;
	} else {
		for (int i = 0; i < 40; i++) {
			char *from = area[0], *to = area[1];
			long size = sizeof *area;
			from[i] = i;
			__asm__ volatile("rep movsb" : "+S"(from), "+D"(to), "+c"(size) : : "memory");
			x = mix(x, area[1][i]);
		}
	}
	return x;
}

/* compute integers|doubles|x87|strings SIGNALS: repeats a computation, with no call, until that many have been handled. */
OPERATION(compute)
{
	unsigned long first = work(line), rounds = 0, wrong = 0;
	for (long signals = NUMBER(1); me.handled < signals; rounds++)
		wrong += work(line) != first;
	certain("%lx, %ld wrong", first, wrong), varies("%ld", rounds);
}

struct address {
	int pid, tid, sig;
};

/* collect CHANNEL suspend|ppoll|sigwaitinfo|signalfd|spin COUNT: sends its address, and takes the signals that come to it. */
OPERATION(collect)
{
	struct address address = {getpid(), gettid(), SIGRTMIN + me.id};
	sigset_t only, others;
	sigemptyset(&only), sigaddset(&only, address.sig);
	pthread_sigmask(SIG_BLOCK, 0, &others), sigdelset(&others, address.sig);
	handle(address.sig, on_signal, 0);
	me.handled = me.values = 0;
	int fd = IS(1, "signalfd") ? signalfd(-1, &only, SFD_CLOEXEC) : -1;
	CHECK(write(write_end(NUMBER(0)), &address, sizeof address) == sizeof address);
	if (IS(1, "spin"))
		mask(SIG_UNBLOCK, address.sig);
	for (long count = NUMBER(2), spins = IS(1, "spin"); me.handled < count;) {
		siginfo_t info;
		struct signalfd_siginfo fd_info;
		if (spins) {
			continue;
		} else if (IS(1, "suspend") || IS(1, "ppoll")) {
			int before = me.handled;
			CHECK(RESULT(IS(1, "ppoll") ? ppoll(0, 0, 0, &others) : sigsuspend(&others)) == -EINTR && me.handled > before);
		} else if (fd >= 0) {
			CHECK(read(fd, &fd_info, sizeof fd_info) == sizeof fd_info);
			me.handled++, me.values = mix(me.values, fd_info.ssi_int);
		} else {
			CHECK(sigwaitinfo(&only, &info) == address.sig && info.si_code == SI_QUEUE);
			on_signal(address.sig, &info, 0);
		}
	}
	mask(SIG_BLOCK, address.sig);
	CHECK(fd < 0 || !close(fd));
	certain("%d %lx", me.handled, me.values);
}

/* signal CHANNEL process|thread COUNT MICROSECONDS: queues numbered signals, which must arrive in order. */
OPERATION(signal)
{
	struct address to;
	CHECK(read(read_end(NUMBER(0)), &to, sizeof to) == sizeof to);
	for (int i = 1; i <= NUMBER(2); i++) {
		siginfo_t info = {.si_signo = to.sig, .si_code = SI_QUEUE};
		info.si_value.sival_int = i;
		if (NUMBER(3))
			doze(NUMBER(3));
		CHECK(!(IS(1, "thread") ? syscall(SYS_rt_tgsigqueueinfo, to.pid, to.tid, to.sig, &info) : sigqueue(to.pid, to.sig, info.si_value)));
	}
}

/* state: prints what a process inherits. */
OPERATION(state)
{
	sigset_t set;
	long blocked = 0, ignored = 0;
	CHECK(!pthread_sigmask(SIG_BLOCK, 0, &set));
	for (int sig = 1; sig < 32; sig++) {
		struct sigaction action;
		CHECK(!sigaction(sig, 0, &action));
		blocked |= (long)sigismember(&set, sig) << sig;
		ignored |= (long)(action.sa_handler == SIG_IGN && sig != SIGVTALRM) << sig; /* some other thread's timer may ignore that */
	}
	certain("blocked %lx, ignored %lx, dumpable %d, seccomp %d, stdin %ld", blocked, ignored, prctl(PR_GET_DUMPABLE), prctl(PR_GET_SECCOMP),
		RESULT(fcntl(0, F_GETFD)));
}

/* close DESCRIPTOR */
OPERATION(close) { CHECK(!close(NUMBER(0))); }

/* raise SIGNAL */
OPERATION(raise) { flush(), certain("%d", raise(NUMBER(0))); }
