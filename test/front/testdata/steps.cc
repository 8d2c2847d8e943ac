// Steps through the standard library's templates, and with an exception.
#include <algorithm>
#include <functional>
#include <stdexcept>
#include <vector>

static void check(int n)
{
	if (n > 1) // check
		throw std::range_error("too large"); // throw
}

int main()
{
	std::vector<int> sizes{3, 1, 2}; // first
	std::function<int(int)> twice = [](int n) {
		return 2 * n; // twice
	}; // function
	int result = twice(4); // call
	std::sort(sizes.begin(), sizes.end(), [](int a, int b) { // sort
		return a < b; // compare
	});
	try {
		check(result); // try
		result = 0;
	} catch (const std::exception &) { // catch
		result = -1; // handle
	}
	return result + 1; // return
}
