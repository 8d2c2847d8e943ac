#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int total;
char input[8];
volatile int handled;

int add(int n) {
	total += n;
	return total;
}

double half(double x) { return x / 2; }
int length(const char *s) { return strlen(s); }
int greet(void) { return dprintf(1, "hello from a call\n"); }
int erase(void) { return unlink("keep"); }
int crash(void) { return *(volatile int *)0; }
void leave(void) { _exit(1); }
void on_signal(int sig) { handled = sig; }
void done(void) {}

int main(void) {
	int fds[2];
	add(1);
	add(2);
	add(3);
	if (pipe(fds) || write(fds[1], "abc", 3) != 3 || read(fds[0], input, 3) != 3)
		abort();
	signal(SIGUSR1, on_signal);
	raise(SIGUSR1);
	dprintf(1, "total is %d\n", total);
	done();
	return 3;
}
