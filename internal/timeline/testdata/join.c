/* A short instruction that runs on every other lap, just before a branch target that runs on all. */
__attribute__((noinline)) void end(void) { __asm__ volatile(""); }

int main(void)
{
	__asm__ volatile("xor %%edi, %%edi; xor %%edx, %%edx\n"
			 "1: test $1, %%dl; jz 2f\n"
			 ".globl visit; visit: inc %%edi\n"
			 "2: inc %%edx; cmp $20000000, %%edx; jne 1b" : : : "rdi", "rdx", "cc");
	end();
}
