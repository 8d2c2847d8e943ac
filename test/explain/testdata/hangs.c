// Each case prints "ready" when it is about to hang.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct account { long balance; pthread_mutex_t lock; };
struct account accounts[2];
pthread_mutex_t ledger = PTHREAD_MUTEX_INITIALIZER;
pthread_rwlock_t catalogue = PTHREAD_RWLOCK_INITIALIZER;
pthread_cond_t arrival = PTHREAD_COND_INITIALIZER;
pthread_barrier_t both;
volatile long sink;

void *audit(void *arg) {
	struct account *account = arg;
	pthread_mutex_lock(&account->lock); // takes account
	pthread_barrier_wait(&both);
	pthread_mutex_lock(&ledger);
	return (void *)sink;
}

void *post(void *arg) {
	struct account *account = arg;
	pthread_mutex_lock(&ledger); // takes ledger
	pthread_barrier_wait(&both);
	pthread_mutex_lock(&account->lock);
	return (void *)sink;
}

void *browse(void *unused) {
	pthread_rwlock_rdlock(&catalogue);
	return unused;
}

void *leave_locked(void *unused) {
	pthread_mutex_lock(&ledger);
	return unused;
}

__attribute__((noipa)) void spin(void) {
	for (;;) sink++;
}

int main(int argc, char **argv) {
	pthread_t a, b;
	int fds[2];
#define CASE(text) if (argc > 1 && !strcmp(argv[1], text))
	pthread_barrier_init(&both, NULL, 2);
	puts("ready");
	fflush(stdout);
	struct account *account = &accounts[1];
	CASE("heap") account = calloc(1, sizeof *account);
	if (account != &accounts[1] || !strcmp(argv[1], "cycle")) {
		pthread_create(&a, NULL, audit, account);
		pthread_create(&b, NULL, post, account);
		pthread_join(a, NULL);
	}
	CASE("self") pthread_mutex_lock(&ledger), pthread_mutex_lock(&ledger);
	CASE("join") pthread_rwlock_wrlock(&catalogue), pthread_create(&a, NULL, browse, NULL), pthread_join(a, NULL);
	CASE("ended") pthread_create(&a, NULL, leave_locked, NULL), pthread_join(a, NULL), pthread_mutex_lock(&ledger);
	CASE("condition") pthread_mutex_lock(&ledger), pthread_cond_wait(&arrival, &ledger);
	CASE("read") sink = pipe(fds) + read(fds[0], &a, 1);
	CASE("spin") spin();
	return 0;
}
