/* Stores a number that no tracer can see, and prints it only if asked to. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static struct { long value; } __attribute__((aligned(4096))) stray[16];
static volatile long laps, done;

static void finish(int sig) { done = sig; }

int main(int argc, char **argv)
{
	/* rdrand %rax; mov %rax, (%rdi); xor %eax, %eax; ret */
	static const unsigned char bytes[] = {0x48, 0x0f, 0xc7, 0xf0, 0x48, 0x89, 0x07, 0x31, 0xc0, 0xc3};
	void *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	((void (*)(void *))memcpy(code, bytes, sizeof bytes))(stray);
	signal(SIGALRM, finish);
	ualarm(3000, 0);
	while (!done && laps < 1000000000)
		laps++;
	if (argc > 1)
		return write(1, stray, 8) != 8;
	printf("%ld\n", laps);
}
