/* Writes lines in pieces, from two processes and two threads that take turns. */
#include <pthread.h>
#include <string.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

int stage;

static void say(int fd, const char *text)
{
	stage++;
	write(fd, text, strlen(text));
}

static void *helper(void *unused)
{
	say(1, "from a thread\n");
	return NULL;
}

int main(void)
{
	pthread_t thread;
	say(1, "test one ... ");
	if (!fork()) {
		say(1, "child: a\nchild: b\nchild: unfinished");
		_exit(0);
	}
	wait(NULL);
	say(2, "\033[01;31m\033[Kerr");
	say(1, "FAILED\n");
	say(2, "or:\033[m\tcoloured\r\n");
	pthread_create(&thread, NULL, helper, NULL);
	pthread_join(thread, NULL);
	writev(1, (struct iovec[]){{"two ", 4}, {"buffers\n\n", 9}}, 2);
	say(1, "no newline");
}
