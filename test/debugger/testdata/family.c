#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

int generation;

void named(void) {}
void in_child(void) {}
void in_grandchild(void) {}
void in_new_program(void) {}
void in_parent(void) {}

void *idle(void *unused) { pause(); }

int main(int argc, char **argv) {
	if (argc > 1 && !strcmp(argv[1], "again")) {
		in_new_program();
		return 0;
	}
	if (argc > 1 && !strcmp(argv[1], "exec"))
		execl(argv[0], argv[0], "again", NULL);
	if (argc > 1 && !strcmp(argv[1], "threads")) {
		pthread_t heir, other;
		prctl(PR_SET_NAME, "<first> & only");
		pthread_create(&heir, 0, idle, 0);
		pthread_create(&other, 0, idle, 0);
		named();
		pthread_setname_np(other, "chosen");
		chdir("/usr");
		chdir("lib");
		named();
		return 0;
	}
	if (!fork()) {
		generation = 1;
		in_child();
		if (!vfork()) {
			in_grandchild();
			execl(argv[0], argv[0], "again", NULL);
		}
		wait(0);
		in_parent();
		_exit(0);
	}
	wait(0);
	in_parent();
	return 0;
}
