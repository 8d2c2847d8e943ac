// The programs behind the traces in format1. Those hold this file's line numbers, so it must not change.
#define _GNU_SOURCE
#include <cpuid.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static volatile int turn;
static volatile unsigned long laps;
static unsigned long secret;
static int ticks, balance = 100, *volatile account = &balance;

static inline __attribute__((always_inline)) void count(int n) {
  ticks = n;
}

static void tick(int n) {
  count(n);
  getrandom(&secret, sizeof secret, 0);
  printf("tick %d: %016lx after %lu laps\n", n, secret, laps);
}

static void close_account(void) {
  account = NULL;
}

static int read_account(void) {
  return *account;
}

// Only a preemption gets a thread out of the inner loop.
static void *take_turns(void *self) {
  for (int i = 0; i < 3; i++) {
    while (turn % 2 != (long)self) laps++;
    tick(turn + 1);
    turn++;
  }
  return NULL;
}

static int threads(void) {
  pthread_t other;
  pthread_create(&other, NULL, take_turns, (void *)1);
  take_turns(0);
  pthread_join(other, NULL);
  close_account();
  return read_account();
}

static void on_signal(int sig) { turn = sig; }

static int processes(char *self) {
  unsigned long *shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  int ends[2], status;
  char line[100] = "";
  signal(SIGUSR1, on_signal);
  if (fork() == 0) {
    getrandom(shared, sizeof *shared, 0);
    kill(getppid(), SIGUSR1);
    _exit(0);
  }
  while (!turn) laps++;
  wait(NULL);
  memcpy(&secret, shared, turn - 2);
  printf("shared %016lx after %lu laps\n", secret, laps);
  pipe(ends);
  if (fork() == 0) {
    dup2(ends[1], 1);
    execl(self, self, "child", NULL);
  }
  read(ends[0], line, sizeof line - 1);
  wait(&status);
  printf("the child said %s", line);
  if (fork() == 0) pause();
  usleep(20000);
  if (open("/missing", O_RDONLY) < 0) perror("/missing");
  return WEXITSTATUS(status);
}

static int child(void) {
  unsigned a, b, c, d;
  struct timespec now;
  char *memory = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memory = mremap(memory, 8192, 65536, MREMAP_MAYMOVE);
  madvise(memory, 4096, MADV_DONTNEED);
  mprotect(memory, 4096, PROT_READ);
  munmap(memory, 65536);
  __cpuid(1, a, b, c, d);
  clock_gettime(CLOCK_REALTIME, &now);
  printf("%08x %llu %ld\n", c, __builtin_ia32_rdtsc(), now.tv_nsec);
  return 3;
}

static void *sleeper(void *unused) {
  pause();
  return unused;
}

// The cause comes early and the crash late, with snapshots in between.
static int service(int length) {
  pthread_t other;
  pthread_create(&other, NULL, sleeper, NULL);
  for (int n = 1; n <= length; n++) {
    tick(n);
    if (n == 2) close_account();
    usleep(30000);
  }
  return read_account();
}

static pthread_mutex_t left = PTHREAD_MUTEX_INITIALIZER, right = PTHREAD_MUTEX_INITIALIZER;

static void *lock_both(void *first) {
  pthread_mutex_lock(first);
  turn++;
  while (turn < 2) usleep(1000);
  pthread_mutex_lock(first == &left ? &right : &left);
  return NULL;
}

static void *spin(void *unused) {
  while (turn < 2) usleep(1000);
  usleep(50000);
  puts("stuck");
  for (;;) laps++;
  return unused;
}

// Two threads deadlock, one waits for them, and one spins.
static int stuck(void) {
  pthread_t a, b, c;
  pthread_create(&a, NULL, lock_both, &left);
  pthread_create(&b, NULL, lock_both, &right);
  pthread_create(&c, NULL, spin, NULL);
  return pthread_join(a, NULL);
}

int main(int argc, char **argv) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  if (!strcmp(argv[1], "threads")) return threads();
  if (!strcmp(argv[1], "processes")) return processes(argv[0]);
  if (!strcmp(argv[1], "stuck")) return stuck();
  if (!strcmp(argv[1], "child")) return child();
  return service(atoi(argv[2]));
}
