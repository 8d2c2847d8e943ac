int main(void) {
	static const long lanes[8] = {1, 2, 3, 4, 5, 6, 7, 8};
	__asm__ volatile("fldpi");
	if (__builtin_cpu_supports("avx"))
		__asm__ volatile("vmovdqu %0, %%ymm9" : : "m"(lanes));
	if (__builtin_cpu_supports("avx512f"))
		__asm__ volatile("vmovdqu64 %0, %%zmm10; vmovdqu64 %0, %%zmm29; kxnorw %%k3, %%k3, %%k3" : : "m"(lanes));
	__builtin_trap();
}
