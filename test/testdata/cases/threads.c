#include "case.h"

static volatile long counter;
static volatile int lock;

static void *add(void *arg)
{
	for (int i = 0; i < 4000000; i++)
		counter += (long)arg;
	return (void *)counter;
}

CASE(racing_threads)
{
	pthread_t t[4];
	for (long i = 0; i < 4; i++)
		t[i] = start(add, (void *)i + 1);
	for (int i = 0; i < 4; i++)
		SEE(join(t[i]));
}

static void *spin(void *arg)
{
	for (long turn = (long)arg; turn < 6; turn += 2, counter++)
		while (counter != turn)
			__asm__ volatile("pause");
	return 0;
}

CASE(spin_lock)
{
	pthread_t t = start(spin, (void *)1);
	spin(0), join(t);
}

static void *release(void *arg) { return lock = 1, arg; }

CASE(spin_on_the_clock_and_on_yield)
{
	for (start(release, 0); !lock;)
		SEE(now());
	for (lock = 0, start(release, 0); !lock; hash++)
		sched_yield();
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

static void *take_turns(void *arg)
{
	pthread_mutex_lock(&mutex);
	for (int i = 0; i < 20; i++, counter++, pthread_cond_broadcast(&changed))
		while (counter % 3 != (long)arg)
			pthread_cond_wait(&changed, &mutex);
	pthread_mutex_unlock(&mutex);
	return 0;
}

CASE(condition_variables)
{
	pthread_t a = start(take_turns, (void *)1), b = start(take_turns, (void *)2);
	take_turns(0), join(a), join(b);
	pthread_mutex_lock(&mutex);
	CHECK(counter == 60 && pthread_cond_timedwait(&changed, &mutex, &(struct timespec){1}) == ETIMEDOUT);
}

static pthread_mutex_t *new_mutex(int robust)
{
	pthread_mutex_t *m = map(PAGE, MAP_SHARED, -1);
	pthread_mutexattr_t a;
	pthread_mutexattr_init(&a);
	pthread_mutexattr_setrobust(&a, robust);
	pthread_mutexattr_setpshared(&a, PTHREAD_PROCESS_SHARED);
	CHECK(!pthread_mutex_init(m, &a));
	return m;
}

static void *hold(void *m) { return (void *)(long)pthread_mutex_lock(m); }

CASE(robust_mutex_of_a_thread)
{
	pthread_mutex_t *m = new_mutex(PTHREAD_MUTEX_ROBUST);
	CHECK(!join(start(hold, m)) && pthread_mutex_lock(m) == EOWNERDEAD);
}

CASE(robust_mutex_of_a_process)
{
	enum { EXIT, EXEC, KILLED_ASLEEP, KILLED_RUNNING };
	for (int end = EXIT; end <= KILLED_RUNNING; end++) {
		pthread_mutex_t *m = new_mutex(PTHREAD_MUTEX_ROBUST);
		volatile long *held = map(PAGE, MAP_SHARED, -1);
		pid_t child = fork();
		if (!child) {
			hold(m), *held = 1, usleep(2000);
			if (end == EXEC)
				execl(self, self, NULL);
			while (end >= KILLED_ASLEEP)
				end == KILLED_ASLEEP ? pause() : ++*held;
			_exit(0);
		}
		while (*held < (end == KILLED_RUNNING ? 2 : 1))
			usleep(500);
		if (end >= KILLED_ASLEEP)
			kill(child, SIGKILL);
		CHECK(pthread_mutex_lock(m) == EOWNERDEAD);
		reap(child), SEE(*held);
	}
}

static void cleaned(void *arg) { counter++; }

static void *block(void *ends)
{
	char c;
	pthread_cleanup_push(cleaned, 0);
	lock = 1;
	CHECK(read(*(int *)ends, &c, 1) == 2);
	pthread_cleanup_pop(0);
	return 0;
}

CASE(cancel_blocked_thread)
{
	int ends[2];
	CHECK(!pipe(ends));
	pthread_t t = start(block, ends);
	while (!lock)
		usleep(1000);
	CHECK(!pthread_cancel(t) && join(t) == PTHREAD_CANCELED && counter == 1);
}

static void *forever(void *arg)
{
	pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, 0);
	for (;;)
		counter++;
}

CASE(cancel_spinning_thread)
{
	pthread_t t = start(forever, 0);
	while (!counter)
		usleep(1000);
	CHECK(!pthread_cancel(t) && join(t) == PTHREAD_CANCELED);
	SEE(counter);
}

CASE(exit_while_threads_run)
{
	start(forever, 0), start(forever, 0), usleep(3000), SEE(counter);
}

static void *outlive(void *leader) { return join((pthread_t)leader), add((void *)1), pass(), leader; }

CASE(leader_exits_first)
{
	start(add, 0), start(outlive, (void *)pthread_self());
	pthread_exit(0);
}

static void *run_self(void *arg) { return execl(self, self, NULL), arg; }

CASE(exec_from_a_thread)
{
	start(forever, 0), start(run_self, 0), forever(0);
}

CASE(exec_from_the_leader)
{
	start(forever, 0), usleep(1000), run_self(0);
}

CASE(fork_among_threads)
{
	start(forever, 0);
	for (int i = 0; i < 3; i++) {
		pid_t child = fork();
		if (!child)
			SEE(counter), pass();
		CHECK(!reap(child));
	}
}

CASE(many_short_threads)
{
	for (long i = 0; i < 40; i++)
		i % 2 ? (void)join(start(release, 0)) : (void)pthread_detach(start(release, 0));
}
