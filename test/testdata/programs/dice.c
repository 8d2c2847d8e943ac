/* Runs rdrand in generated code. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

int main(void)
{
	void *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	long (*roll)(void) = memcpy(code, "\x48\x0f\xc7\xf0\x73\xfa\xc3", 7); /* rdrand %rax; jnc back; ret */
	return printf("%lx\n", roll()) < 0;
}
