// This is compiled twice, into two units that have types and an inline function in common.
namespace geo {
enum Kind { Square, Round };
struct Point {
  int x, y;
};
struct Box {
  Point low, high;
  Kind kind;
  int area() const { return (high.x - low.x) * (high.y - low.y); }
};
extern int total;
void grow(Box *b, int n);
}  // namespace geo

extern "C" int getpgid(int);

#ifdef SECOND
static __thread volatile int hidden = 7;
int geo::total;

void geo::grow(Box *b, int n) {
  for (int i = 0; i < n; i++) {
    getpgid(i);  // @step
    total += b->area();
    b->high.x++;
    hidden = hidden + 1;
  }
}
#else
static volatile int hidden = 1;

int unused(const geo::Box *b) { return b->area(); }

int main() {
  geo::Box b = {{1, 2}, {3, 4}, geo::Round};
  geo::grow(&b, 2);  // @grow
  return hidden - 1;
}
#endif
