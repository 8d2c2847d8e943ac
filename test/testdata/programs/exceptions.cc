#include <future>
#include <iostream>
#include <random>

int main()
{
	try {
		std::async(std::launch::async, [] { throw std::random_device()(); }).get();
	} catch (unsigned n) {
		std::cout << "laps " << n << '\n';
	}
}
