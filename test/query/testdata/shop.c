// Variables of every kind, and many ways to write them. Tests find lines by their marks.
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEEP __attribute__((noinline, noclone))

enum state { OPEN, PAID, LOST = -2 };
struct item {
	int id;
	const char *name;
	double price;
	enum state state;
	unsigned taxed : 1;
	int delta : 5;
	struct item *next;
};

volatile long total;
volatile int flag;
int grid[2][3] = {{1, 2, 3}, {4, 5, 6}};
volatile int table[100];
char line[64];
int pair[2];
struct item *volatile head;
__thread int mine;
volatile int *shared;
static jmp_buf out;

static inline __attribute__((always_inline)) int twice(int n) {
	total += n; // @twice
	return 2 * n;
}

KEEP int add(struct item *it, int count, float rate) {
	static int calls;
	calls++;
	total += it->id * count + calls + (long)rate; // @add
	flag = 1;                                     // @flag
	return twice(count) + twice(it->id);
}

KEEP struct item *stock(int id, const char *name) {
	struct item *it = malloc(sizeof *it);
	*it = (struct item){0, name, id * 1.5, id % 2 ? PAID : LOST, id % 2, -id, head};
	head = it;
	*(volatile int *)&it->id = id; // @id
	return it;
}

KEEP int sum(int n) {
	volatile int acc = 100; // @acc
	for (int i = 1; i <= n; i++)
		acc += i; // @sum
	if (n == 2)
		longjmp(out, 1);
	return acc;
}

KEEP int other(int n) {
	volatile int scratch[16];
	for (int i = 0; i < 16; i++)
		scratch[i] = n;
	return scratch[3];
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

KEEP void *worker(void *arg) {
	for (int i = 0; i < 3; i++) {
		*(volatile int *)&mine = (long)arg * 10 + i;
		pthread_mutex_lock(&lock);
		total += mine; // @worker
		pthread_mutex_unlock(&lock);
		usleep(100);
	}
	return 0;
}

int main(int argc, char **argv) {
	const char *names[] = {"bolt", "nut", "\033[31m$(red)\n"};
	for (int i = 0; i < 3; i++) {
		add(stock(i + 1, names[i]), 10 * i, i + 0.25f);
		getppid();
		table[40 + i] = i;
	}
	head->id = 77; // @head
	for (volatile int n = 1; n <= 3; n++) {
		if (!setjmp(out))
			sum(n);
		other(n);
	}

	if (pipe(pair) || write(pair[1], "abcdefabc", 9) != 9) // @pipe
		return 1;
	for (int i = 0; i < 3; i++)
		if (read(pair[0], line, 3) != 3) // @read
			return 1;
	memset(line, 'x', argc + 3); // @memset
	close(-1);
	flag = 1; // @errno

	pthread_t threads[2];
	for (long i = 0; i < 2; i++)
		pthread_create(&threads[i], 0, worker, (void *)(i + 1));
	for (int i = 0; i < 2; i++)
		pthread_join(threads[i], 0);

	for (int round = 0; round < 2 && argc > 1; round++) {
		void *library = dlopen(argv[1], RTLD_NOW);
		((void (*)(int))dlsym(library, "plug"))(round + 5);
		dlclose(library);
	}

	shared = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (!fork()) {
		*shared = 9;
		add(head, 1000, 0);
		_exit(0);
	}
	wait(0);
	printf("%ld\n", total);
}
