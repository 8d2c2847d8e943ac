// Values whose parts are hard to name or to watch, a thread, and a character that two writes share.
#include <pthread.h>
#include <set>
#include <unistd.h>

struct Base { int x = 1; };
struct Derived : Base { int x = 2; };
static struct { unsigned low : 3, high : 3; } flags;

static void *work(void *unused)
{
	return unused; // work
}

int main()
{
	int number = 5, *pointer = &number, **twice = &pointer;
	std::set<int> members{4, 0};
	Derived both;
	flags.low = 1; // low
	flags.high = 2; // high
	pthread_t thread;
	pthread_create(&thread, nullptr, work, nullptr);
	pthread_join(thread, nullptr);
	return write(1, "caf\xc3", 4) + write(1, "\xa9\n\xc3", 3) != 7; // write
} // end
