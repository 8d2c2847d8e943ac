/* A process ends at any time while it calls exec, or while threads and children come and go. */
#include "case.h"

static void *nothing(void *arg) { return arg; }

static void *exec_again(void *arg)
{
	execl(self, self, "execs", "forever", NULL);
	CHECK(0);
}

/* With a second argument, the program execs itself before main. */
__attribute__((constructor)) static void exec_forever(int argc, char **argv)
{
	if (self = argv[0], argc > 2)
		exec_again(0);
}

static void *exec_from_a_thread(void *arg) { return join(start(exec_again, 0)); }

/* Linux refuses a new thread with EAGAIN while another thread is in exec. */
static void *make_threads(void *arg)
{
	for (pthread_t thread;;) {
		int error = pthread_create(&thread, 0, nothing, 0);
		CHECK(!error || error == EAGAIN);
		if (!error)
			join(thread);
	}
}

static void *make_children(void *arg)
{
	for (int i = 0;; i++) {
		pid_t child = i & 1 ? vfork() : fork();
		if (!child)
			_exit(0);
		reap(child);
	}
}

static void *exit_with_threads(void *arg)
{
	for (int i = 0; i < 3; i++)
		start(make_threads, 0);
	_exit(0);
}

static void *exit_soon(void *arg) { _exit(0); }

static void *exec_soon(void *arg)
{
	execl(self, self, NULL);
	CHECK(0);
}

/* The recorder stops at a call of kill, so that could not come while it is handling the victim. A write has no stop. */
static void kill_unseen(pid_t child, long us)
{
	int p[2];
	CHECK(!pipe(p) && !fcntl(p[0], F_SETOWN, child) && !fcntl(p[0], F_SETSIG, SIGKILL) && !fcntl(p[0], F_SETFL, O_ASYNC));
	usleep(us);
	CHECK(write(p[1], "", 1) == 1 && !close(p[0]) && !close(p[1]));
}

/* Has processes do some work until a thread of theirs ends them, or a kill does. The windows are microseconds
 * wide, so there are many tries. Several run at once, since the recorder then gets to their stops late. */
static void end_during(void *(*work)(void *), void *(*end)(void *), int rounds)
{
	enum { AT_ONCE = 6 };
	pid_t children[AT_ONCE];
	while (rounds--) {
		for (int i = 0; i < AT_ONCE; i++)
			if (!(children[i] = fork())) {
				close(1);
				if (end)
					start(work, 0), usleep(now() % 1500), end(0);
				work(0);
			}
		/* The work may win a race to exec, and then needs a kill too. */
		for (int i = 0; i < AT_ONCE && (!end || work == exec_again); i++)
			kill_unseen(children[i], now() % 600);
		for (int i = 0; i < AT_ONCE; i++) {
			int status = reap(children[i]);
			CHECK(status == 0 || status == SIGKILL);
			SEE(status);
		}
	}
}

CASE(killed_in_exec_clone_and_exit)
{
	end_during(exec_again, 0, 2), end_during(exec_from_a_thread, 0, 2);
	end_during(make_threads, 0, 2), end_during(make_children, 0, 2), end_during(exit_with_threads, 0, 2);
}

CASE(ended_by_another_thread)
{
	end_during(make_threads, exit_soon, 1), end_during(make_children, exit_soon, 1), end_during(exec_again, exit_soon, 1);
	end_during(make_threads, exec_soon, 1), end_during(make_children, exec_soon, 1), end_during(exec_again, exec_soon, 1);
}

static volatile int waiting;

static void *wait_forever(void *arg)
{
	for (waiting = 1;;)
		pause();
}

/* The exec ends the thread that the signal is for, before that has had the turn. */
CASE(fatal_signal_survives_an_exec)
{
	for (int i = 0; i < 4; i++) {
		pid_t child = fork();
		if (!child) {
			close(1);
			pthread_t waiter = start(wait_forever, 0);
			while (!waiting) /* a new thread blocks all signals at first */
				usleep(100);
			CHECK(!(i % 2 ? kill(getpid(), SIGTERM) : pthread_kill(waiter, SIGTERM)));
			exec_soon(0);
		}
		CHECK(reap(child) == SIGTERM);
	}
}
