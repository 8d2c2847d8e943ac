/* Needs no C library, so that it builds for 32 bits anywhere. */
void _start(void) { __asm__ volatile("int $0x80" : : "a"(1), "b"(0)); }
