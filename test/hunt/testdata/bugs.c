/* Rare concurrency bugs. argv[1] names one, and a second argument corrects it. A comment marks each line of a data race. */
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
	value = value + 1; // races
	unguard();
	return arg;
}

static int lost_update(void) { return both(increment), value != 2; }

static void *withdraw(void *arg)
{
	guard();
	if (value >= 100) // races
		value -= 100; // races
	unguard();
	return arg;
}

static int check_then_act(void) { return value = 150, both(withdraw), value < 0; }

static void *use_later(void *arg)
{
	usleep(2000);
	value = *pointer; // races
	return arg;
}

static int order_violation(void)
{
	static int ready = 1;
	if (corrected)
		pointer = &ready;
	pthread_t user = start(use_later, 0);
	if (!corrected)
		pointer = &ready; // races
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
	int *held = pointer; // races
	if (arg) {
		pointer = 0; // races
		free(held); // races
	} else if (held && *(volatile int *)held != 42) { // races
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

static int hits;

/* The compiler makes this one instruction, inside which no switch of threads can fall. */
static void *count_hit(void *arg)
{
	guard();
	hits++; // races
	unguard();
	return arg;
}

static int one_instruction(void) { return both(count_hit), hits != 2; }

static volatile int low, high;

static void *move_or_check(void *checks)
{
	guard();
	if (!checks) {
		low = 10; // races
		high = 20; // races
	} else if (low > high) { // races
		abort();
	}
	unguard();
	return checks;
}

/* Only the first of ten threads to store opens the window. */
static int two_stores(void)
{
	pthread_t threads[11];
	for (int i = 0; i < 11; i++)
		threads[i] = start(move_or_check, i == 10);
	for (int i = 0; i < 11; i++)
		pthread_join(threads[i], 0);
	return 0;
}

static unsigned churn(unsigned x, int rounds)
{
	while (rounds--)
		x = x * 1664525 + 1013904223;
	return x;
}

static void *poll_or_retire(void *retires)
{
	unsigned sum = 1;
	if (retires) {
		sum = churn(sum, 500000);
		guard();
		pointer = 0; // races
		unguard();
	}
	for (int i = 0; !retires && i < 500; i++) {
		sum = churn(sum, 4000);
		guard();
		if (pointer) // races
			sum += *pointer; // races
		unguard();
	}
	return (void *)(long)sum;
}

/* The window is two instructions among some millions. */
static int narrow_window(void) { return pointer = &hits, both(poll_or_retire), 0; }

static volatile int generation;

static void *log_lines(void *arg)
{
	static int lines[2];
	for (int i = 0; i < 20000; i++) {
		pthread_mutex_lock(&other_lock);
		lines[i & 1]++;
		pthread_mutex_unlock(&other_lock);
		if (i == 17000) {
			guard();
			int last = generation; // races
			generation = last + 1; // races
			unguard();
		}
	}
	return arg;
}

static int cold_path(void) { return both(log_lines), generation != 2; }

static void *stage(void *reads)
{
	pthread_mutex_lock(&lock);
	int begun = reads ? low : (low = 1);
	if (!corrected)
		pthread_mutex_unlock(&lock);
	pthread_mutex_lock(&other_lock);
	if (!reads)
		high = 1;
	else if (begun && !high)
		abort();
	pthread_mutex_unlock(&other_lock);
	unguard();
	return reads;
}

/* The last thread must run when some have begun, and none has finished. */
static int hundred_threads(void)
{
	pthread_t threads[100];
	for (int i = 0; i < 100; i++)
		threads[i] = start(stage, i == 99);
	for (int i = 0; i < 100; i++)
		pthread_join(threads[i], 0);
	return 0;
}

static void *consume(void *arg)
{
	pthread_mutex_lock(&lock);
	for (int waited = 0; !value && (corrected || !waited); waited++)
		pthread_cond_wait(&changed, &lock);
	if (--value < 0)
		abort();
	pthread_mutex_unlock(&lock);
	return arg;
}

static void produce(void)
{
	pthread_mutex_lock(&lock);
	value++;
	pthread_cond_signal(&changed);
	pthread_mutex_unlock(&lock);
}

/* A consumer that has been woken does not look again. */
static int stolen_wake_up(void)
{
	pthread_t first = start(consume, 0);
	usleep(1000);
	produce();
	usleep(1000);
	pthread_t second = start(consume, 0);
	usleep(20000);
	produce();
	return pthread_join(first, 0), pthread_join(second, 0);
}

/* A lock-free stack of the slots 1 to 3. The correction counts changes in the upper bits of its top. */
static unsigned top = 1, below[] = {0, 2, 3, 0}, taken[4];

#define LOAD(x) __atomic_load_n(&(x), __ATOMIC_ACQUIRE)
#define STORE(x, v) __atomic_store_n(&(x), v, __ATOMIC_RELEASE)

static int replace_top(unsigned old, unsigned slot)
{
	return __sync_bool_compare_and_swap(&top, old, slot | (corrected ? (old | 255) + 1 : 0));
}

static unsigned pop(void)
{
	unsigned old;
	do
		old = LOAD(top);
	while (!replace_top(old, LOAD(below[old & 255])));
	if (__sync_fetch_and_add(&taken[old & 255], 1))
		abort();
	return old & 255;
}

static void push(unsigned slot)
{
	unsigned old;
	STORE(taken[slot], 0);
	do {
		old = LOAD(top);
		STORE(below[slot], old & 255);
	} while (!replace_top(old, slot));
}

static void *recycle(void *twice)
{
	unsigned slot = pop();
	if (twice)
		pop(), push(slot);
	return twice;
}

static int aba(void) { return both(recycle), pop(), 0; }

static FILE *stream;

static void *put_bytes(void *arg)
{
	for (int i = 0; i < 20; i++)
		corrected ? putc('x', stream) : putc_unlocked('x', stream); // races
	return arg;
}

/* The C library's streams, without their lock. */
static int unlocked_stream(void)
{
	stream = tmpfile();
	putc('x', stream);
	return both(put_bytes), ftell(stream) != 41;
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
	BUG(one_instruction);
	BUG(two_stores);
	BUG(narrow_window);
	BUG(cold_path);
	BUG(hundred_threads);
	BUG(stolen_wake_up);
	BUG(aba);
	BUG(unlocked_stream);
	return 99;
}
