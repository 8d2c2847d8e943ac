#include <array>
#include <atomic>
#include <memory>
#include <string>
#include <vector>

namespace geo {
enum class Colour { Red, Green };
std::atomic<int> drawn;

struct Named {
	std::string name;
	virtual ~Named() {}
};

struct Shape : Named {
	static int made;
	std::vector<int> sides;
	Colour colour = Colour::Green;
	std::unique_ptr<Shape> inner;
	__attribute__((noinline)) int draw(const std::string &label, std::array<short, 2> &at) {
		drawn += sides.size() + label.size() + at[0]; // @draw
		return drawn;
	}
};
int Shape::made;

template <class T> __attribute__((noinline)) T scale(T x) {
	return x * Shape::made; // @scale
}
} // namespace geo

int main() {
	geo::Shape shape;
	std::array<short, 2> at{7, -8};
	for (const char *name : {"triangle", "a name too long to be kept in place"}) {
		shape.name = name;
		shape.sides.push_back(++geo::Shape::made + 2); // @made
		shape.draw(shape.name + "!", at);
		shape.inner = std::make_unique<geo::Shape>();
		shape.inner->name = "dot";
	}
	volatile int n = 3;
	return geo::scale(n + 0) + geo::scale(n + 0.5) != 13;
}
