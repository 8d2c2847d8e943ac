/* A 64-bit program that waits for three signals in 32-bit code. It must be linked at a fixed address. */
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>

volatile int ticks;
unsigned rounds;
char low_stack[65536];
long own_stack;

static void tick(int sig) { ticks++; }

int main(void)
{
	signal(SIGALRM, tick);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 20000}, {0, 20000}}, 0);
	__asm__ volatile("mov %%rsp, own_stack; lea low_stack+65536, %%rsp; mov %%ss, %%eax; mov %%eax, %%ds; push $0x23; push $1f; lretq\n"
			 ".code32; 1: incl rounds; cmpl $3, ticks; jl 1b; ljmp $0x33, $2f\n"
			 ".code64; 2: mov own_stack, %%rsp"
			 : : : "memory", "rax", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15");
	puts("back");
}
