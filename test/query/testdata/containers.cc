// Fills the standard containers. Each member of Held is compared with what GDB's printers make of it.
#include <array>
#include <atomic>
#include <cstdlib>
#include <deque>
#include <forward_list>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <queue>
#include <set>
#include <string>
#include <tuple>
#include <unordered_map>
#include <unordered_set>
#include <variant>
#include <vector>

struct Point {
  int x, y;
  bool operator<(const Point &o) const { return x < o.x; }
};
struct Animal {
  virtual ~Animal() {}
  int legs = 4;
};
struct Cat : Animal {
  int lives = 9;
};
// This is no container, whatever its name.
template <class T> struct stack {
  T c, top;
};

struct Held {
  std::map<std::string, int> ages{{"ann", 31}, {"bob", 42}};
  std::map<int, long> tree;
  std::multimap<char, short> repeats{{'a', 1}, {'a', 2}};
  std::map<Point, std::vector<int>> paths{{{1, 2}, {3, 4}}};
  std::set<int> primes{7, 2, 5, 3}, none;
  std::unordered_map<int, std::string> names;
  std::unordered_set<long> ids;
  std::list<int> chain{1, 2, 3};
  std::forward_list<int> single{4, 5};
  std::deque<long> ends;
  std::queue<int> waiting{{8, 9}};
  std::vector<bool> bits{true, false, true};
  std::optional<std::string> some{"here"}, nothing;
  std::variant<int, std::string> either{"text"};
  std::tuple<int, char, double> triple{1, 'c', 2.5};
  std::unique_ptr<Animal> pet{new Cat};
  std::unique_ptr<int, void (*)(void *)> freed{(int *)calloc(1, sizeof(int)), free};
  std::shared_ptr<Point> shared{new Point{5, 6}}, empty;
  std::atomic<int> counter{12};
  stack<int> own{1, 2};
};

__attribute__((noinline)) void look(Held &h, Point p, int round) { asm volatile("" : : "r"(&h), "r"(&p), "r"(round) : "memory"); }

int main() {
  Held h;
  for (int i = 0; i < 60; i++) {
    h.tree[rand() % 1000] = i;
    h.names[i * 37] = std::string(i % 20, 'n');
    h.ids.insert(rand());
    i % 2 ? h.ends.push_back(i) : h.ends.push_front(-i);
  }
  for (int round = 0; round < 3; round++) {
    look(h, {1, 2}, round);
    h.ages["ann"]++;
  }
}
