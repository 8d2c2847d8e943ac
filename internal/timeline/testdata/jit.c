/* Rewrites one function again and again, and sums its own code as it goes. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

volatile unsigned long watched;
unsigned char *code;

__attribute__((noinline)) void end(void) { __asm__ volatile(""); }

int main(void)
{
	code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	for (int n = 1; n <= 100; n++) {
		code[0] = 0xb8; /* mov $n, %eax; ret */
		memcpy(code + 1, &n, 4);
		code[5] = 0xc3;
		watched = ((int (*)(void))code)();
		watched += *(volatile unsigned char *)code;
	}
	end();
	printf("%lu\n", watched);
}
