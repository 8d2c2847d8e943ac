/* Loops that make no call, and whose laps are hard to tell apart. A timer ends each of them three times. */
#include "case.h"
#include <ucontext.h>

static volatile uint64_t counter, outer;

static void look_and_leave(int sig, siginfo_t *info, void *p)
{
	mcontext_t *m = &((ucontext_t *)p)->uc_mcontext;
	SEE(counter), SEE(outer), see(m->gregs, REG_EFL * sizeof(greg_t)), see(XMM(m), 32);
	siglongjmp(escape, sig);
}

static void interrupt(void (*loop)(void))
{
	on(SIGALRM, look_and_leave, 0);
	for (int i = 0; i < 3; i++)
		CHECK(RAISED((ualarm(3000, 0), loop())) == SIGALRM);
}

#define LOOP(code) void loop(void) { __asm__ volatile(code : : "a"(&counter), "b"(&outer) : "memory", "cx", "si", "di"); } interrupt(loop)

CASE(nothing_changes) { LOOP("1: jmp 1b"); }
CASE(counter_in_a_register) { LOOP("1: inc %%" R "cx; jmp 1b"); }
CASE(short_instructions) { LOOP("1: inc" Q " (%%" R "ax); jmp 1b"); }
CASE(counter_in_memory) { LOOP("1: add" Q " $0x1001, (%%" R "ax); jmp 1b"); }
CASE(branch_into_the_middle) { LOOP("1: incl (%%" R "bx); 2: incb (%%" R "ax); jnz 2b; jmp 1b"); }
CASE(counter_in_xmm) { LOOP("pcmpeqd %%xmm1, %%xmm1; 1: psubq %%xmm1, %%xmm0; jmp 1b"); }
CASE(counter_in_x87) { LOOP("fninit; fld1; fldz; 1: fadd %%st(1), %%st; jmp 1b"); }
CASE(calls_and_returns) { LOOP("sub $256, %%" R "sp; 1: call 2f; jmp 1b; 2: inc" Q " (%%" R "ax); ret"); }
CASE(pushed_flags) { LOOP("sub $256, %%" R "sp; 1: pushf; pop %%" R "cx; add %%" R "cx, (%%" R "ax); jmp 1b"); }
CASE(nested_loops) { LOOP("1: mov" Q " $0, (%%" R "ax); 2: inc" Q " (%%" R "ax); cmp" Q " $1000, (%%" R "ax); jne 2b; inc" Q " (%%" R "bx); jmp 1b"); }

CASE(counter_in_the_upper_half_of_ymm)
{
	if (!__builtin_cpu_supports("avx2"))
		SKIP("no AVX2");
	LOOP("vpcmpeqd %%xmm1, %%xmm1, %%xmm1; vperm2i128 $8, %%ymm1, %%ymm1, %%ymm1; 1: vpsubq %%ymm1, %%ymm0, %%ymm0; jmp 1b");
}

CASE(rep_instructions)
{
	outer = (uintptr_t)map(1 << 20, MAP_PRIVATE, -1);
	LOOP("1: mov (%%" R "bx), %%" R "di; lea 1(%%" R "di), %%" R "si; mov $1000000, %%ecx; rep movsb; inc" Q " (%%" R "ax); jmp 1b");
}

/* Many words flip by little, and the one that tells the laps apart moves by much. */
CASE(counter_among_noise)
{
	static volatile uint64_t noise[40];
	void loop(void)
	{
		for (;; counter += 0x01010101)
			for (int i = 0; i < 40; i++)
				noise[i] = (noise[i] + 1) % 3;
	}
	interrupt(loop);
}

static volatile uint64_t *heap;

CASE(counter_deep_in_a_large_heap)
{
	heap = memset(map(16 << 20, MAP_PRIVATE, -1), 1, 16 << 20);
	void loop(void) { for (;;) __asm__ volatile("mov %0, %%" R "ax; inc" Q " 9000000(%%" R "ax); xor %%eax, %%eax" : : "m"(heap) : "ax", "memory"); }
	interrupt(loop);
	SEE(heap[9000000 / 8]);
}

/* As a sanitizer's shadow does, a mapping of terabytes holds a few pages. It must still be one mapping afterwards. */
CASE(counter_deep_in_a_sparse_mapping)
{
	const uint64_t size = 4ull << 40;
	uint64_t *base = map(size, MAP_PRIVATE | MAP_NORESERVE, -1);
	heap = base + (3ull << 40) / 8;
	void loop(void) { for (;;) __asm__ volatile("mov %0, %%" R "ax; inc" Q " 9000000(%%" R "ax); xor %%eax, %%eax" : : "m"(heap) : "ax", "memory"); }
	interrupt(loop);
	SEE(heap[9000000 / 8]);
	CHECK(mremap(base, size, size + PAGE, MREMAP_MAYMOVE) != MAP_FAILED);
}

/* The hot function is: mov $n, %eax; 1: sub $1, %eax (long form); jnz 1b; ret */
static const char hot[] = "\xb8\x00\x10\x00\x00\x2d\x01\x00\x00\x00\x75\xf9\xc3";
static volatile char *written, *executed;

static void recompile(void)
{
	for (;; counter++) {
		for (int i = 0; i < sizeof hot; i++)
			outer += written[i], written[i] = hot[i];
		written[3] = counter % 4;
		((void (*)(void))executed)();
	}
}

CASE(code_that_is_read_and_rewritten)
{
	written = executed = mmap(0, PAGE, RW | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	interrupt(recompile);
}

CASE(code_in_a_dual_mapped_memfd)
{
	int fd = memfd_create("code", 0);
	CHECK(!ftruncate(fd, PAGE));
	written = map(PAGE, MAP_SHARED, fd);
	executed = mmap(0, PAGE, PROT_READ | PROT_EXEC, MAP_SHARED, fd, 0);
	interrupt(recompile);
}

/* Each frame writes the same bytes to a large buffer, and only a count beyond it tells frames apart. */
enum { LARGE = 64 << 20 };
static volatile uint64_t *frames;
static void see_frame(int sig, siginfo_t *info, void *context) { SEE(*frames), signals++; }
__attribute__((noinline)) static int frames_are_wanted(void) { return ++*frames, signals < 3; }

CASE(same_values_in_a_large_buffer)
{
	char *buffer = map(LARGE + 2 * PAGE, MAP_PRIVATE, -1);
	frames = (uint64_t *)(buffer + LARGE + PAGE);
	/* Generated code gets no counter. It leaves no register pointing at the count:
	 * xor %eax, %eax; xor %edx, %edx; mov %rsi, %rcx; 1: movq $1, -64(%rdi,%rcx); sub $64, %rcx; jnz 1b; ret */
	static const char code[] = BY_WIDTH("\x31\xc0\x31\xd2\x48\x89\xf1\x48\xc7\x44\x0f\xc0\x01\x00\x00\x00\x48\x83\xe9\x40\x75\xf1\xc3",
					    /* the same, with the buffer in edx */
					    "\x31\xc0\x8b\x54\x24\x04\x8b\x4c\x24\x08\xc7\x44\x0a\xc0\x01\x00\x00\x00\x83\xe9\x40\x75\xf3\xc3");
	void (*fill)(char *, size_t) = memcpy(mmap(0, PAGE, RW | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), code, sizeof code);
	fill(buffer, LARGE);
	on(SIGALRM, see_frame, 0);
	tick(40000);
	do
		fill(buffer, LARGE);
	while (frames_are_wanted());
	tick(0);
}
