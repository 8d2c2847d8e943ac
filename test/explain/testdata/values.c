// Each case gives report a wrong number. The line that made it is marked "makes NAME".
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noipa))

struct bill { int net, tax, due; double rate; } bill, copy;
int wanted;
struct { unsigned mode : 3, level : 4; short step; unsigned left; } state;

APART void report(int value) { printf("%d\n", value); }

APART void set_net(int n) {
	bill.net = n - 1; // makes net
}

APART void set_tax(int n) {
	bill.tax = n << 2; // makes tax
}

APART void add_up(void) {
	bill.due = bill.net + bill.tax; // makes sum
}

APART void set_rate(double r) {
	bill.rate = r * 1.5; // makes rate
}

APART void set_mode(int n) {
	state.mode = n; // makes mode
}

APART void set_rest(int n) {
	state.level = n, state.step = -n, state.left = -n;
}

APART void check(struct bill *b) {
	assert(b->net == b->tax); // makes assertion
}

APART int outer(int held) {
	report(0);
	return held + wanted;
}

int main(int argc, char **argv) {
#define CASE(name) if (!strcmp(argv[1], name))
	set_net(40 + argc);
	set_tax(argc);
	set_rate(argc);
	add_up();
	CASE("copy") memcpy(&copy, &bill, sizeof bill + argc - 2), report(copy.net);
	CASE("sum") report(bill.due);
	CASE("narrow") set_mode(argc), set_rest(argc), report(0);
	CASE("assertion") check(&bill);
	CASE("outer") wanted = outer(bill.net);
	CASE("fork") {
		if (fork() == 0) report(bill.net), exit(0);
		wait(NULL);
	}
	// The number is not in the first write, nor at the start of a buffer, and its descriptor has been copied.
	CASE("pipe") {
		int ends[2], got[4];
		if (pipe(ends)) return 1;
		if (fork() == 0) {
			set_net(100);
			dup2(ends[1], 9);
			struct iovec parts[] = {{"junk", 4}, {&bill, 8}};
			exit(write(9, "skip", 4) + writev(9, parts, 2) != 16);
		}
		wait(NULL);
		if (read(ends[0], got, 2) + read(ends[0], (char *)got + 2, 14) == 16) report(got[2]);
	}
	return 0;
}
