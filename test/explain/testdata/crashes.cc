// Each case goes wrong at the line marked "at NAME", because of the line marked "by NAME".
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <thread>

#define APART __attribute__((noipa))

namespace shop {
struct Item { int price = 3; };

struct Cart {
	std::unique_ptr<Item> item = std::make_unique<Item>();
	std::mutex guard;
	APART std::unique_ptr<Item> take() {
		return std::move(item); // by moved
	}
	APART int total() {
		return item->price; // at moved
	}
};

Cart cart;

APART void check(int n) {
	if (n > 0) throw std::runtime_error("too many"); // at throw, rethrow, kept
}

APART void harmless() {
	try { throw std::runtime_error("harmless"); } catch (...) {}
}

struct Tagged { virtual ~Tagged() {} long tag = 1; };

template <class T> struct SoldOut : Tagged, std::exception {
	const char *what() const noexcept override { return "no more " "bolts"; }
};

template <class T> APART void order(const T &) {
	throw SoldOut<T>(); // at template
}
}

int main(int argc, char **argv) {
	std::string name = argv[1];
	if (name == "throw") shop::check(argc);
	if (name == "rethrow") try { shop::check(argc); } catch (...) { shop::harmless(); throw; }
	if (name == "kept") {
		std::exception_ptr kept;
		try { shop::check(argc); } catch (...) { kept = std::current_exception(); }
		shop::harmless();
		std::rethrow_exception(kept);
	}
	if (name == "made") shop::harmless(), std::rethrow_exception(std::make_exception_ptr(std::runtime_error("made")));
	if (name == "template") shop::order(name);
	if (name == "moved") return shop::cart.take()->price, shop::cart.total();
	if (name == "lock") {
		std::lock_guard<std::mutex> held(shop::cart.guard);
		std::thread([] { std::lock_guard<std::mutex> again(shop::cart.guard); }).join();
	}
}
