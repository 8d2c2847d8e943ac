/* Threads share a counter while SIGTRAP is blocked, first with no handler and then with one. Both must stay as they were. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

static int count;

static void on_trap(int sig) { abort(); }

static void *work(void *handler)
{
	sigset_t set;
	struct sigaction action;
	sigemptyset(&set);
	__atomic_add_fetch(&count, 1, __ATOMIC_SEQ_CST);
	sigaddset(&set, SIGTRAP);
	pthread_sigmask(SIG_BLOCK, &set, 0);
	for (int i = 0; i < 3; i++)
		__atomic_add_fetch(&count, 1, __ATOMIC_SEQ_CST);
	pthread_sigmask(SIG_BLOCK, 0, &set);
	sigaction(SIGTRAP, 0, &action);
	if (!sigismember(&set, SIGTRAP) || (void *)action.sa_handler != handler)
		abort();
	return 0;
}

int main(void)
{
	void *handlers[] = {SIG_DFL, on_trap};
	for (int i = 0; i < 2; i++) {
		pthread_t first, second;
		signal(SIGTRAP, handlers[i]);
		pthread_create(&first, 0, work, handlers[i]);
		pthread_create(&second, 0, work, handlers[i]);
		pthread_join(first, 0);
		pthread_join(second, 0);
	}
	return count != 16;
}
