// Functions that compilers split, that begin with a loop, that throw, and that return each kind of value.
#include <stdio.h>

#include <memory>
#include <string>

#define KEPT extern "C" __attribute__((noinline, used))

int sink;

void split(int n) {
  if (n == 1) return;
  do {
    printf("%d\n", n), sink += n, printf("%d\n", sink), puts("a"), puts("b"), printf("%d %d\n", n, sink), puts("c");
  } while (--n > 5);
}

KEPT void drain(volatile int *left) {
  do {
  } while (--*left > 0);
}

struct Pair {
  int a;
  double b;
};
struct Floats {
  float x, y, z;
};
struct Large {
  long v[3];
};

KEPT int negate(int n) { return sink++, -n; }
KEPT int relay(int n) { return negate(n + 1); }
KEPT int depth(int n) { return n ? printf("%d\n", depth(n - 1)) + n : 0; }
KEPT int picky(int n) { return n % 2 ? throw n : n * 10; }
KEPT double half(int n) { return n / 2.0; }
KEPT long double third(int n) { return n / 4.0L; }
KEPT Pair pair(int n) { return {n, n + 0.5}; }
KEPT Floats floats(float n) { return {n, n + 1, n + 2}; }
KEPT Large large(int n) { return {{n, n + 1, n + 2}}; }
__attribute__((noinline, used)) std::unique_ptr<int> owned(int n) { return std::make_unique<int>(n); }

int main(int one, char **) {
  void (*volatile indirect)(int) = split;
  for (int n = 1; n <= 3; n++) indirect(n);
  for (volatile int left : {3, 5}) drain(&left);
  printf("%d %d\n", relay(one), depth(one + 1));
  for (int n = one; n < one + 3; n++) try {
      int (*volatile f)(int) = n == 2 ? negate : picky;
      f(n);
    } catch (int) {
    }
  printf("%f %Lf %f %f %ld %d %d\n", half(one), third(one), pair(one).b, floats(one).z, large(one).v[2], *owned(one), picky(one + 1));
}
