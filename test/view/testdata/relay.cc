// A null pointer is handed on several times within a few instructions, by a function with a long generic name.
#include <map>
#include <string>
#include <unistd.h>
#include <vector>

int *slots[4];

template <typename T> void pass(int from) { slots[from + 1] = slots[from]; }

int main()
{
	using Long = std::map<std::string, std::vector<std::string>>;
	usleep(200000);
	write(1, "first\nsecond\nthird\n", 19);
	slots[0] = nullptr;
	pass<Long>(0);
	pass<Long>(1);
	pass<Long>(2);
	return *slots[3];
}
