/* Behaves when recorded. In replay, finds other bytes in the agent's memory, and
 * tries to create a file through the page whose system calls are not traced. */
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	const volatile char *replaying = (char *)0x7003000e;
	getppid();
	if (*replaying)
		__asm__ volatile("jmp *%0" : : "r"(0x70000000L), "a"(SYS_open), "D"(argv[1]), "S"(O_CREAT | O_WRONLY), "d"(0600));
	return 0;
}
