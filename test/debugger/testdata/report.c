#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int *volatile pointer;

// The recorder cannot see an rdrand in generated code, so replay diverges here.
void report(int sig) {
	void *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	long (*random)(void) = memcpy(code, "\x48\x0f\xc7\xf0\xc3", 5);
	write(2, "crashed\n", 8);
	lseek(-1, random(), SEEK_SET);
	signal(sig, SIG_DFL);
	raise(sig);
}

int main(void) {
	signal(SIGSEGV, report);
	pointer = (int *)8;
	return *pointer;
}
