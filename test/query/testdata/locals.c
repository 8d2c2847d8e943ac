// With SIZE this is a library with thread-local variables, and without it the program that loads that.
#include <dlfcn.h>
#include <unistd.h>

#ifdef SIZE
__thread int first = 5, second[SIZE];

void count(void) {
  first++, second[0]++;
  getppid();  // @counted
}
#else
int main(int argc, char **argv) {
  void (*count)(void) = dlsym(dlopen(argv[1], RTLD_LAZY), "count");
  count(), count();
}
#endif
