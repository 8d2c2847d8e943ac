#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void before(void) {}

int main(void) {
	// The recorder cannot see an rdrand in generated code.
	void *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int (*random)(void) = memcpy(code, "\x0f\xc7\xf0\xc3", 4);
	before();
	write(1, "start\n", 6);
	for (int i = 0; i < 64; i++) {
		if (random() & 1)
			close(-1);
		else
			dup(-1);
	}
	return 0;
}
