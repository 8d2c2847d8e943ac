/* A signal that a thread sends itself is handled before raise returns. */
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

static volatile int handled;

static void count(int sig) { handled++; }
static void *idle(void *arg) { return pause(), arg; }

int main(void)
{
	pthread_t other;
	pthread_create(&other, 0, idle, 0);
	signal(SIGUSR1, count);
	for (int i = 1; i <= 20; i++)
		if (raise(SIGUSR1) || handled != i)
			return 1;
}
