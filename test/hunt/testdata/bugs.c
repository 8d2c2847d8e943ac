/* Rare concurrency bugs. argv[1] names one, and a second argument corrects it. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static int corrected;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER, other_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static volatile int value;
static int *volatile pointer;

static void guard(void) { if (corrected) pthread_mutex_lock(&lock); }
static void unguard(void) { if (corrected) pthread_mutex_unlock(&lock); }

static pthread_t start(void *(*f)(void *), long arg)
{
	pthread_t thread;
	pthread_create(&thread, 0, f, (void *)arg);
	return thread;
}

static void both(void *(*f)(void *))
{
	pthread_t first = start(f, 0), second = start(f, 1);
	pthread_join(first, 0);
	pthread_join(second, 0);
}

static void *increment(void *arg)
{
	guard();
	value = value + 1;
	unguard();
	return arg;
}

static int lost_update(void) { return both(increment), value != 2; }

static void *withdraw(void *arg)
{
	guard();
	if (value >= 100)
		__atomic_sub_fetch(&value, 100, __ATOMIC_SEQ_CST);
	unguard();
	return arg;
}

static int check_then_act(void) { return value = 150, both(withdraw), value < 0; }

static void *use_later(void *arg)
{
	usleep(2000);
	value = *pointer;
	return arg;
}

static int order_violation(void)
{
	static int ready = 1;
	if (corrected)
		pointer = &ready;
	pthread_t user = start(use_later, 0);
	pointer = &ready;
	return pthread_join(user, 0);
}

static void *announce(void *arg)
{
	usleep(500);
	guard();
	value = 1;
	pthread_cond_signal(&changed);
	unguard();
	return arg;
}

static int missed_wake_up(void)
{
	pthread_t announcer = start(announce, 0);
	pthread_mutex_lock(&lock);
	while (!value)
		pthread_cond_wait(&changed, &lock);
	pthread_mutex_unlock(&lock);
	return pthread_join(announcer, 0);
}

static void *take_both(void *arg)
{
	pthread_mutex_lock(arg && !corrected ? &other_lock : &lock);
	pthread_mutex_lock(arg && !corrected ? &lock : &other_lock);
	pthread_mutex_unlock(&lock);
	pthread_mutex_unlock(&other_lock);
	return arg;
}

static int deadlock(void) { return both(take_both), 0; }

static void *use_or_free(void *arg)
{
	guard();
	int *held = pointer;
	if (arg) {
		pointer = 0;
		free(held);
	} else if (held && *(volatile int *)held != 42) {
		abort();
	}
	unguard();
	return arg;
}

static int use_after_free(void)
{
	pointer = malloc(sizeof *pointer);
	*pointer = 42;
	return both(use_or_free), 0;
}

static int timeout_taken_for_granted(void)
{
	pthread_t worker = start(increment, 0);
	if (corrected)
		pthread_join(worker, 0);
	usleep(30000);
	return value != 1;
}

static int race_between_processes(void)
{
	char path[4096];
	snprintf(path, sizeof path, "%s/race-%d", getenv("TMPDIR"), getpid());
	if (!fork())
		_exit(fclose(fopen(path, "w")));
	if (corrected)
		wait(0);
	usleep(20000);
	int missing = unlink(path);
	return wait(0), missing != 0;
}

int main(int argc, char **argv)
{
	corrected = argc > 2;
#define BUG(name) if (!strcmp(argv[1], #name)) return name()
	BUG(lost_update);
	BUG(check_then_act);
	BUG(order_violation);
	BUG(missed_wake_up);
	BUG(deadlock);
	BUG(use_after_free);
	BUG(timeout_taken_for_granted);
	BUG(race_between_processes);
	return 99;
}
