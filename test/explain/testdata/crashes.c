// Each case goes wrong at the line marked "at NAME", because of the line marked "by NAME".
#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noipa))

struct node { long value; struct node *next; };
struct table { long slots[4]; struct node *head; };
struct named { char name[16]; struct node *head; };
struct big { char bytes[20000]; struct node *head; char more[64]; };

struct node first = {1, NULL};
struct table table = {.head = &first};
struct node *shared = &first;
volatile long sink;

APART void work(long n) {
	for (long i = 0; i < n; i++) {
		sink += i;
		if (i % 100000 == 0) getppid();
	}
}

APART long value_of(struct node *n) {
	return n->value; // at bounds, thread, copy, string, bulk, syscall, null, same, held, handled, realloc, unmapped, fork, reused, bytes, unwritten, amid
}

APART void fill(long *slots, int n, long with) {
	for (int i = 0; i <= n; i++)
		slots[i] = with + i; // by bounds, copy, held, handled, realloc, fork
}

APART void set(struct node **p, struct node *to) {
	*p = to; // by same, amid
}

APART void bounds(void) {
	fill(table.slots, 4, 0x1234000);
	work(3000000);
	sink = value_of(table.head);
}

APART void *clear(void *unused) {
	shared = NULL; // by thread
	return unused;
}

APART void thread(void) {
	pthread_t t;
	pthread_create(&t, NULL, clear, NULL);
	pthread_join(t, NULL);
	work(100000);
	sink = value_of(shared);
}

APART void duplicate(void *to, const void *from, size_t n) { memcpy(to, from, n); }

// The bad pointer is copied over a good one, twice, before it is used.
APART void copy(void) {
	struct table *second = malloc(sizeof *second), third = table;
	*second = table;
	fill(table.slots, 4, 0x1234000);
	duplicate(second, &table, sizeof table);
	duplicate(&third, second, sizeof third);
	sink = value_of(third.head);
}

APART void litter(void) {
	void *volatile stale[64];
	for (int i = 0; i < 64; i++) stale[i] = &first;
	(void)stale;
}

// The text lies on the stack, over pointers that no longer matter.
APART void rename_it(struct named *n, size_t length) {
	char text[256];
	memset(text, 'A', length);
	text[length] = 0;
	strcpy(n->name, text); // by string
	sink++;
}

APART void string(void) {
	struct named *n = malloc(100);
	n->head = &first;
	litter();
	rename_it(n, 40);
	sink = value_of(n->head);
}

// The same on the heap, where the text lies over the pointers of a freed block.
APART void reused(size_t length) {
	struct named *n = malloc(200);
	n->head = &first;
	struct node *volatile *old = malloc(64);
	for (int i = 0; i < 8; i++) old[i] = &first;
	free((void *)old);
	char *text = malloc(64);
	memset(text, 'A', length);
	memcpy(n->name, text, length); // by reused
	sink = value_of(n->head);
}

APART void spell(volatile char *to, const char *from) {
	while (*from) *to++ = *from++; // by bytes
}

// No one store writes the whole pointer, and it is then copied over another.
APART void bytes(void) {
	static struct named n = {.head = &first};
	spell(n.name, "twenty-four letters long");
	set(&shared, n.head);
	sink = value_of(shared);
}

APART void bulk(size_t length) {
	struct big *b = malloc(sizeof *b);
	b->head = &first;
	memset(b->bytes, 0, length); // by bulk
	sink = value_of(b->head);
}

APART void by_syscall(size_t length) {
	struct named *n = malloc(sizeof *n);
	int fds[2];
	n->head = &first;
	if (pipe(fds) || write(fds[1], "0123456789abcdefghijklmn", 24) != 24) exit(9);
	sink = read(fds[0], n->name, length); // by syscall
	sink = value_of(n->head);
}

APART struct node *lookup(int key) {
	if (key == 1) return &first;
	sink++;
	return NULL; // by null
}

// The store changes nothing, and is still the one that counts.
APART void same(void) {
	struct node *n = calloc(1, sizeof *n);
	set(&n->next, NULL);
	sink = value_of(n->next);
}

APART long recurse(int depth) { return depth ? recurse(depth - 1) * 3 + recurse(depth - 1) + depth : sink; }

// When optimised, the pointer sits in a register that a million calls save and restore.
APART void held(void) {
	fill(table.slots, 4, 0x1234000);
	struct node *n = table.head;
	for (int i = 0; i < 5000; i++) sink += recurse(7);
	sink = value_of(n);
}

APART void smash_from(long *slots, int n) {
	for (int i = 0; i < n; i++)
		((volatile long *)slots)[i] = 0x4141414141414141; // by smash, canary
}

APART void smash(int n) {
	long slots[2];
	smash_from(slots, n);
	work(100000);
	sink++;
} // at smash, canary

APART void smash_low(size_t length) {
	char name[16], *text = calloc(1, 64);
	for (int i = 0; i < 64; i += 8) memcpy(text + i, "\x34\x12\x40", 3);
	memcpy(name, text, length); // by low
	sink = name[3];
	work(1000);
	sink++;
} // at low

struct handlers { void (*run)(void); } handlers = {bounds};

APART void forget(struct handlers *h) {
	h->run = NULL; // by call
}

APART void call(void) {
	forget(&handlers);
	handlers.run(); // at call
	sink++;
}

struct stats { int total, count; } stats = {10, 5};

APART void reset(struct stats *s) {
	s->count = 0; // by divide
}

APART void divide(void) {
	reset(&stats);
	sink = stats.total / stats.count; // at divide
}

APART void set_count(int n) {
	stats.count = n; // by subscript
}

APART void subscript(long *slots) {
	set_count(1 << 30);
	sink = slots[stats.count]; // at subscript
}

long *volatile items = table.slots;

APART void drop(void) {
	items = NULL; // by element
}

APART void element(int i) {
	drop();
	sink = items[i]; // at element
}

APART void grown(void) {
	struct table *t = malloc(1 << 20);
	t->head = &first;
	fill(t->slots, 4, 0x1234000);
	t = realloc(t, 64 << 20);
	sink = value_of(t->head);
}

APART void unmapped(void) {
	struct node *n = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	shared = n;
	munmap(n, 4096); // by unmapped
	sink = value_of(shared);
}

// The stores lie among events that replay goes through with no stop.
APART void amid(void) {
	for (int i = 0; i < 900; i++) {
		mmap(NULL, 4096, i % 2 ? PROT_READ : PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		if (i == 100 || i == 499) shared = &first;
		if (i == 500) set(&shared, NULL);
	}
	sink = value_of(shared);
}

APART void twice(void) {
	char *volatile p = malloc(16), *volatile other = malloc(16);
	free(p); // at twice
	free(other);
	free(p);
	sink++;
}

APART void unset(void) {
	char *text = getenv("NOT_SET"); // by unset
	sink = strlen(text); // at unset
}

APART int deep(int n) {
	volatile char pad[100];
	pad[0] = n;
	return deep(n + 1) + pad[0];
}

APART void give_up(int sig) { _exit(sig); }

int main(int argc, char **argv) {
	const char *name = argc > 1 ? argv[1] : "";
#define CASE(text) if (!strcmp(name, text))
	printf("case %s\n", name);
	fflush(stdout);
	CASE("bounds") bounds();
	CASE("long") work(500000000), fill(table.slots, 4, 0x1234000), work(1500000000), sink = value_of(table.head);
	CASE("thread") thread();
	CASE("copy") copy();
	CASE("string") string();
	CASE("reused") reused(64);
	CASE("bytes") bytes();
	CASE("bulk") bulk(20040);
	CASE("syscall") by_syscall(24);
	CASE("null") sink = value_of(lookup(argc));
	CASE("same") same();
	CASE("held") held();
	CASE("smash") smash(8);
	CASE("canary") smash(8);
	CASE("low") smash_low(64);
	CASE("call") call();
	CASE("divide") divide();
	CASE("subscript") subscript(table.slots);
	CASE("element") element(argc);
	CASE("realloc") grown();
	CASE("unmapped") unmapped();
	CASE("unwritten") sink = value_of(first.next);
	CASE("amid") amid();
	CASE("twice") twice();
	CASE("unset") unset();
	CASE("overflow") deep(0);
	CASE("handled") signal(SIGSEGV, give_up), bounds();
	CASE("assert") assert(argc == 99); // at assert
	CASE("abort") abort(); // at abort
	CASE("fork") {
		fill(table.slots, 4, 0x1234000);
		if (fork() == 0) sink = value_of(table.head);
		wait(NULL);
		return 1;
	}
	CASE("exit") {
		if (open("/no/such\033[2Jfile", O_RDONLY) < 0) fprintf(stderr, "cannot \033]0;open\a it\ntraceback:\n\tin error\n");
		exit(3); // at exit
	}
	return 0;
}
