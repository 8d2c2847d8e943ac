// Each case misuses the heap. The lines are marked "allocates NAME", "frees NAME", "uses NAME" and "by NAME".
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef __clang__
#define APART __attribute__((noinline))
#else
#define APART __attribute__((noipa))
#endif

struct order { long id, spare, *price; };

long price = 7;
struct order *volatile kept, *volatile other;
char *volatile text;
volatile long sink;

APART struct order *place(void) {
	struct order *o = malloc(sizeof *o); // allocates reused, late, scribble, twice, inside, list
	o->price = &price;
	return o;
}

APART void cancel(struct order *o) {
	free(o); // frees reused, late, scribble, twice, list
	sink++;
}

APART long total(struct order *o) {
	return *o->price; // uses reused, late, unset
}

APART void churn(int n) {
	for (int i = 0; i < n; i++) {
		text = malloc(sizeof(struct order));
		free(text);
		if (i % 1000 == 0) getppid();
	}
}

APART void fill(char *volatile to, size_t n) {
	for (size_t i = 0; i < n; i++)
		to[i] = 0x41; // by header, neighbour
}

APART void terminate(char *to, size_t n) {
	to[n] = 0; // by carried, under
}

APART void spoil(struct order *o, long *with) {
	o->price = with; // uses scribble
}

APART void renumber(struct order *o) {
	o->id = 0x1237; // uses list
}

APART void *grow(void *block, size_t size) {
	void *grown = realloc(block, size);
	sink++;
	return grown;
}

APART void lose(int n) {
	for (int i = 0; i < n; i++)
		text = calloc(10, 10);
}

int main(int argc, char **argv) {
#define CASE(name) if (!strcmp(argv[1], name))
	// The block changes hands many times, and only the first free is to blame.
	CASE("reused") {
		cancel(kept = place());
		churn(5000);
		text = strdup("twenty-three characters");
		sink = total(kept);
	}
	CASE("late") {
		kept = place();
		spoil(kept, NULL);
		cancel(kept);
		sink = total(kept);
	}
	CASE("scribble") {
		cancel(kept = place());
		other = place();
		spoil(kept, NULL);
		sink = total(other);
	}
	// The memory has been freed before, but this pointer is a new one.
	CASE("innocent") {
		cancel(place());
		kept = grow(place(), sizeof(struct order) - 1);
		kept = grow(kept, sizeof(struct order));
		spoil(kept, NULL);
		sink = total(kept);
	}
	// The last owner's store is innocent.
	CASE("unset") {
		spoil(kept = place(), NULL);
		cancel(kept);
		kept = malloc(sizeof *kept); // allocates unset
		sink = total(kept);
	}
	CASE("under") {
		text = malloc(40); // allocates under
		terminate(text, -8);
		free(text);
	}
	CASE("twice") cancel(kept = place()), cancel(kept);
	CASE("inside") free((char *)(kept = place()) + 16 * (argc - 1));
	CASE("header") {
		text = malloc(40); // allocates header
		other = malloc(3000);
		fill(text, 48);
		churn(2000);
		free(other);
	}
	// The damage is to the size of the free space, which each later call works out anew.
	CASE("carried") {
		text = malloc(40); // allocates carried
		terminate(text, 40);
		for (int i = 0; i < 100; i++) other = malloc(30000);
	}
	CASE("neighbour") {
		text = malloc(24);
		kept = place();
		fill(text, 56);
		sink = total(kept);
	}
	// The damage is to a list of free blocks, and shows two calls later.
	CASE("list") {
		other = place(), kept = place();
		cancel(other), cancel(kept);
		renumber(kept);
		other = place(), kept = place();
	}
	CASE("history") {
		void *aligned;
		cancel(kept = place());
		text = calloc(3, 8);
		other = grow(text, 1 << 20);
		sink = posix_memalign(&aligned, 256, 100); // allocates aligned
		other = aligned;
		lose(30);
		lose(2);
		churn(3000);
		printf("%p %p %p\n", (void *)kept, aligned, (void *)text);
	}
	return 0;
}
