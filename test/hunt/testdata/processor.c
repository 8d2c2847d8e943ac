/* Prints what a program can see of its processor. */
#define _GNU_SOURCE
#include <cpuid.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

static const uint64_t pattern[4] = {1, 2, 3, 4};
static unsigned char area[16384] __attribute__((aligned(64)));
static struct _fpx_sw_bytes frame;
static volatile long laps, done;

static void handler(int sig, siginfo_t *info, void *context)
{
	memcpy(&frame, (char *)((ucontext_t *)context)->uc_mcontext.fpregs + 464, sizeof frame);
	asm volatile("vzeroall");
}

static void *spin(void *arg)
{
	for (double x = 0; !done; laps++)
		asm volatile("" : "=x"(x) : "0"(x + (laps * 3 >> 2)));
	return arg;
}

/* Runs code that no file holds, as a JIT does. */
static unsigned generated(const char *path)
{
	void *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char text[64];
	size_t size = fread(text, 1, sizeof text, fopen(path, "r"));
	memcpy(code, text, size);
	return ((unsigned (*)(void))code)();
}

int main(int argc, char **argv)
{
	if (argc > 1)
		return printf("generated %#x\n", generated(argv[1])) < 0;
	unsigned a, b, c, d;
	asm volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
	printf("xcr0 %#x\n", a);
	__cpuid_count(7, 0, a, b, c, d);
	printf("leaf 7 %#x %#x %#x\n", b, c, d);
	__cpuid_count(0xd, 0, a, b, c, d);
	printf("xsave area %u\nv3 %d, aes %d\n", b, !!__builtin_cpu_supports("avx2"), !!__builtin_cpu_supports("aes"));
	for (uint64_t *aux = (uint64_t *)environ, past = 0; !past || *aux; aux += 1 + past)
		if (!past && !*aux)
			past = 1, aux--;
		else if (past && *aux == AT_HWCAP2)
			printf("hwcap2 %lu\n", aux[1]);

	uint64_t kept[4];
	size_t used = sizeof area;
	memset(area + 576, 0xee, sizeof area - 576);
	asm volatile("vmovdqu %2, %%ymm5; xsave %1; vzeroall; xrstor %1; vmovdqu %%ymm5, %0"
		     : "=m"(kept), "+m"(area) : "m"(pattern), "a"(-1), "d"(-1) : "xmm5");
	while (area[used - 1] == 0xee)
		used--;
	printf("xsave wrote %zu, mask %#x, kept %d\n", used, *(unsigned *)(area + 28), !memcmp(kept, pattern, sizeof kept));

	/* The smallest stack that the C library promises to be enough. */
	stack_t stack = {.ss_size = sysconf(_SC_MINSIGSTKSZ) + 256};
	stack.ss_sp = malloc(stack.ss_size);
	sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO | SA_ONSTACK}, 0);
	if (sigaltstack(&stack, 0))
		return 1;
	asm volatile("vmovdqu %1, %%ymm5; int3; vmovdqu %%ymm5, %0" : "=m"(kept) : "m"(pattern) : "xmm5", "memory");
	printf("frame %u %#lx, kept %d\n", frame.xstate_size, (long)frame.xstate_bv, !memcmp(kept, pattern, sizeof kept));

	pthread_t spinner;
	pthread_create(&spinner, 0, spin, 0);
	for (int i = 0; i < 5; i++)
		for (long seen = laps; laps == seen;)
			usleep(1000);
	done = 1;
	return pthread_join(spinner, 0);
}
