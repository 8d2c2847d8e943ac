/* A timer interrupts a loop so often that it gets a counter. */
#include <signal.h>
#include <sys/time.h>

volatile int ticks;
volatile long laps, laps_at[64];
volatile double root = 1e300;

void tick(int sig) { laps_at[ticks++ % 64] = laps; }

void done(void) {}

int main(void)
{
	signal(SIGALRM, tick);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 3000}, {0, 3000}}, 0);
	while (ticks < 40 || laps < laps_at[35] + 10) {
		laps++;
		__asm__ volatile(".rept 8; sqrtsd %%xmm1, %%xmm1; .endr" : : : "xmm1");
	}
	done();
}
