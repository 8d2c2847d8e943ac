// Goes wrong at once, and shows it only when its input ends, long after a window has lost the cause.
#include <pthread.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int value, *pointer = &value;

static void *waiter(void *unused) {
  pthread_mutex_lock(&lock);
  return unused;
}

int main(void) {
  pthread_t thread;
  pointer = NULL;
  pthread_mutex_lock(&lock);
  pthread_create(&thread, NULL, waiter, NULL);
  while (lock.__data.__lock != 2) usleep(1000);
  usleep(1000);
  if (vfork() == 0) {
    while (poll(&(struct pollfd){0, POLLIN}, 1, 5) == 0) write(1, "child\n", 6);
    write(1, "last\n", 5);
    _exit(0);
  }
  puts("parent");
  return *pointer;
}
