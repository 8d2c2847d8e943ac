# needs: gcc gdb
cat >sum.c <<'END'
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>
long total;
long add(long n)
{
	total += n;
	return total;
}
void *work(void *p) { return (void *)add(getpid()); }
int main(void)
{
	pthread_t t;
	pthread_create(&t, 0, work, 0);
	pthread_join(t, 0);
	dprintf(1, "total %ld\n", add(1));
	return *(volatile int *)0;
}
END
gcc -g -pthread -o sum sum.c
gdb -nx -batch -iex 'set debuginfod enabled off' -ex 'break add' -ex run -ex next -ex backtrace -ex 'set var total = 40' \
	-ex continue -ex delete -ex 'print add(1)' -ex 'watch total' -ex continue -ex finish -ex continue -ex 'backtrace' ./sum 2>&1 | tee log
grep -q 'in work' log
grep -q 'hit Hardware watchpoint' log
grep -q 'received signal SIGSEGV' log
grep -q '^total 42' log
