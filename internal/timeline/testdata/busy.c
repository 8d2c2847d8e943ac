/* Computes for argv[1] rounds of five million iterations, with no system call. */
#include <stdio.h>
#include <stdlib.h>

volatile unsigned long early, watched;
unsigned long table[4096];

__attribute__((noinline)) void end(void) { __asm__ volatile(""); }

/* Ten million calls for each 2000 rounds. */
__attribute__((noipa)) void visit(unsigned long n) { table[n % 4096] ^= n; }

__attribute__((noipa)) unsigned long work(unsigned long x)
{
	static unsigned long visits;
	for (int outer = 0; outer < 5000; outer++) {
		visit(visits++);
		for (int i = 0; i < 1000; i++) {
			x = x * 6364136223846793005ul + table[i];
			watched = x;
		}
	}
	return x;
}

int main(int argc, char **argv)
{
	unsigned long x = early = (unsigned long)&argc;
	for (int rounds = atoi(argv[1]); rounds; rounds--)
		x = work(x);
	end();
	printf("%lu\n", x);
}
