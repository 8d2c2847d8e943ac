// Long ways to an instruction, and instructions that take long.
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

_Alignas(4096) long counter;
// The flag lies ahead of both buffers, so on any processor it is clear that the rep has not written it.
__asm__(".bss\n .balign 8\n from: .zero 65536\n to: .zero 65536\n flag: .zero 8\n .text\n");
extern char from[1 << 16], to[1 << 16];
volatile long a, b, c, d, finished;

__attribute__((noipa)) void mark(void) {}
__attribute__((noipa)) void begin(void) {}
__attribute__((noipa)) void end(void) {}

#define STRAIGHT ".rept 60000\n incq counter(%rip)\n test %eax, %eax\n jz 1f\n nop\n 1:\n .endr\n"
__asm__(".text\n straight:\n" STRAIGHT "call mark\n" STRAIGHT "ret\n"
	"copy: mov %rdx, %rcx\n movb $1, flag(%rip)\n copy_rep: rep movsb\n copy_done: ret\n");
void straight(void), copy(void *to, void *from, long n);

void *rival(void *unused) {
	while (!finished)
		counter++;
	return 0;
}

int main(int argc, char **argv) {
	begin();
	if (!strcmp(argv[1], "straight")) {
		straight();
	} else if (!strcmp(argv[1], "loop")) {
		mark();
		for (volatile int i = 0; i < 300000; i++) {}
		mark();
		mark();
	} else if (!strcmp(argv[1], "rep")) {
		from[40000] = 3;
		copy(to, from, sizeof to);
	} else {
		pthread_t thread;
		char *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		pthread_create(&thread, 0, rival, 0);
		for (int i = 1; i <= 4; i++) {
			// Each round's loop, of add, dec and jnz, is new code.
			memcpy(code + 64 * i, "\x48\x05\x01\x01\x00\x00\x48\xff\xcf\x75\xf5\xc3", 12);
			a = i;
			((void (*)(long))(code + 64 * i))(30000000);
			b = c = d = i;
		}
		finished = 1;
		pthread_join(thread, 0);
	}
	end();
}
