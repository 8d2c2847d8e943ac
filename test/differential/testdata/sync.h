/* Operations on slots, through which actors meet in memory. Each takes SLOT and PARTIES first.
 * A slot is p0, p1... within a process, or s0, s1... between processes, and serves one encounter. */

enum { MOST_SLOTS = 32, SHARED_FD = 9 };

struct slot {
	int stage;
	pthread_barrier_t barrier;
	pthread_mutex_t mutex, inheriting, robust;
	pthread_rwlock_t rwlock;
	pthread_cond_t changed;
	sem_t semaphore;
	int spinlock, words[2];
	volatile long count, racy, item;
	volatile unsigned long order;
	char buffer[1024] __attribute__((aligned(8)));
};

static struct slot private_slots[MOST_SLOTS];
#define shared_slots ((struct slot *)(sizeof(long) == 8 ? 0x200000000000 : 0x30000000))

/* sharing: makes the file that holds the shared slots. A process maps it when it first needs one. */
OPERATION(sharing)
{
	int fd = memfd_create("slots", 0);
	CHECK(!ftruncate(fd, sizeof private_slots) && dup2(fd, SHARED_FD) == SHARED_FD && !close(fd));
}

static void init_slot(struct slot *s, int shared, int parties)
{
	pthread_barrierattr_t barrier;
	pthread_mutexattr_t mutex;
	pthread_rwlockattr_t rwlock;
	pthread_condattr_t cond;
	pthread_barrierattr_init(&barrier), pthread_barrierattr_setpshared(&barrier, shared);
	pthread_mutexattr_init(&mutex), pthread_mutexattr_setpshared(&mutex, shared);
	pthread_rwlockattr_init(&rwlock), pthread_rwlockattr_setpshared(&rwlock, shared);
	pthread_condattr_init(&cond), pthread_condattr_setpshared(&cond, shared);
	CHECK(!pthread_barrier_init(&s->barrier, &barrier, parties) && !pthread_rwlock_init(&s->rwlock, &rwlock));
	CHECK(!pthread_cond_init(&s->changed, &cond) && !sem_init(&s->semaphore, shared, 1) && !pthread_mutex_init(&s->mutex, &mutex));
	CHECK(!pthread_mutexattr_setprotocol(&mutex, PTHREAD_PRIO_INHERIT) && !pthread_mutex_init(&s->inheriting, &mutex));
	CHECK(!pthread_mutexattr_setprotocol(&mutex, PTHREAD_PRIO_NONE) && !pthread_mutexattr_setrobust(&mutex, PTHREAD_MUTEX_ROBUST));
	CHECK(!pthread_mutex_init(&s->robust, &mutex));
}

static int is_shared(const struct line *line) { return line->words[0][0] == 's'; }

static struct slot *slot_of(const struct line *line)
{
	if (is_shared(line))
		CHECK(mmap(shared_slots, sizeof private_slots, RW, MAP_SHARED | MAP_FIXED_NOREPLACE, SHARED_FD, 0) == shared_slots || errno == EEXIST);
	struct slot *s = (is_shared(line) ? shared_slots : private_slots) + atoi(line->words[0] + 1);
	if (__sync_bool_compare_and_swap(&s->stage, 0, 1)) {
		init_slot(s, is_shared(line), NUMBER(1));
		__atomic_store_n(&s->stage, 2, __ATOMIC_RELEASE);
	}
	while (__atomic_load_n(&s->stage, __ATOMIC_ACQUIRE) != 2)
		doze(100);
	return s;
}

static struct slot *meet(const struct line *line)
{
	struct slot *s = slot_of(line);
	pthread_barrier_wait(&s->barrier);
	return s;
}

/* barriers SLOT PARTIES ROUNDS */
OPERATION(barriers)
{
	struct slot *s = slot_of(line);
	long sum = 0;
	for (int i = NUMBER(2); i > 0; i--) {
		__sync_fetch_and_add(&s->count, me.id + i);
		if (pthread_barrier_wait(&s->barrier))
			s->order = mix(s->order, me.id);
		sum += s->count;
		pthread_barrier_wait(&s->barrier);
	}
	certain("%ld", sum), varies("%lx", s->order);
}

/* race SLOT PARTIES LAPS LAPS-PER-CALL */
OPERATION(race)
{
	struct slot *s = meet(line);
	unsigned long seen = 0;
	for (long left = NUMBER(2), between = NUMBER(3); left > 0; left -= between) {
		for (long i = 0; i < between; i++)
			seen = mix(seen, s->racy++);
		__sync_fetch_and_add(&s->count, between);
		getppid();
	}
	pthread_barrier_wait(&s->barrier);
	certain("%ld", s->count), varies("%ld %lx", s->racy, seen);
}

/* spin SLOT PARTIES RANK ROUNDS pause|count|yield|clock: the parties take turns, and spin meanwhile. */
OPERATION(spin)
{
	struct slot *s = meet(line);
	long parties = NUMBER(1), spins = 0, counts = IS(4, "count"), yields = IS(4, "yield"), clocks = IS(4, "clock");
	for (long mine = NUMBER(2); mine < parties * NUMBER(3); mine += parties) {
		while (s->count != mine)
			if (counts)
				spins++;
			else if (yields)
				sched_yield();
			else if (clocks)
				spins += now();
			else
				__builtin_ia32_pause();
		s->order = mix(s->order, me.id);
		certain("%lx", s->order);
		s->count++;
	}
	varies("%ld", spins);
}

static void set_lock(const struct line *line, struct slot *s, int held)
{
	pthread_mutex_t *mutex = IS(2, "mutex") ? &s->mutex : IS(2, "inheriting") ? &s->inheriting : IS(2, "robust") ? &s->robust : 0;
	if (mutex)
		CHECK(!(held ? pthread_mutex_lock : pthread_mutex_unlock)(mutex));
	else if (IS(2, "rwlock"))
		CHECK(!(held ? pthread_rwlock_wrlock : pthread_rwlock_unlock)(&s->rwlock));
	else if (IS(2, "semaphore"))
		CHECK(!RETRY((held ? sem_wait : sem_post)(&s->semaphore)));
	else
		while (__atomic_exchange_n(&s->spinlock, held, __ATOMIC_SEQ_CST) && held)
			doze(50);
}

/* lock SLOT PARTIES mutex|inheriting|robust|rwlock|semaphore|polled ROUNDS none|yield|sleep: the last is done with the lock held. */
OPERATION(lock)
{
	struct slot *s = meet(line);
	for (int i = NUMBER(3); i > 0; i--) {
		set_lock(line, s, 1);
		long count = s->count;
		if (IS(4, "yield"))
			sched_yield();
		else if (IS(4, "sleep"))
			doze(20);
		s->count = count + 1, s->order = mix(s->order, me.id);
		set_lock(line, s, 0);
	}
	pthread_barrier_wait(&s->barrier);
	certain("%ld", s->count), varies("%lx", s->order);
}

/* queue SLOT PARTIES put|take ITEMS MICROSECONDS: passes items through one cell. Waits time out, unless the last is 0. */
OPERATION(queue)
{
	struct slot *s = slot_of(line);
	long puts = IS(2, "put"), timeouts = 0;
	for (long i = NUMBER(3); i > 0; i--) {
		CHECK(!pthread_mutex_lock(&s->mutex));
		while ((s->item == 0) != puts)
			if (NUMBER(4)) {
				struct timespec t = microseconds(now() / 1000 + NUMBER(4));
				timeouts += pthread_cond_clockwait(&s->changed, &s->mutex, CLOCK_MONOTONIC, &t) == ETIMEDOUT;
			} else {
				CHECK(!pthread_cond_wait(&s->changed, &s->mutex));
			}
		s->count += s->item, s->item = puts ? i : 0, s->order = mix(s->order, me.id);
		CHECK(!(NUMBER(1) == 2 ? pthread_cond_signal : pthread_cond_broadcast)(&s->changed) && !pthread_mutex_unlock(&s->mutex));
	}
	pthread_barrier_wait(&s->barrier);
	certain("%ld", s->count), varies("%lx %ld", s->order, timeouts);
}

static long futex(const struct line *line, int *word, int op, long value, long second, int *other, int third)
{
	return syscall(SYS_futex, word, op | (is_shared(line) ? 0 : FUTEX_PRIVATE_FLAG), value, second, other, third);
}

/* futex_wait SLOT PARTIES plain|timed|bitset */
OPERATION(futex_wait)
{
	struct slot *s = meet(line);
	struct timespec day = {.tv_sec = 86400};
	certain("%ld", RETRY(futex(line, s->words, IS(2, "bitset") ? FUTEX_WAIT_BITSET : FUTEX_WAIT, 0, IS(2, "timed") ? (long)&day : 0, 0, -1)));
}

/* futex_wake SLOT PARTIES one|all|bitset|requeue|op: goes on until the kernel has counted every other party. */
OPERATION(futex_wake)
{
	struct slot *s = meet(line);
	long woken = 0, most = 0, tries = 0;
	for (int *word = s->words; woken < NUMBER(1) - 1; tries++) {
		long n;
		if (IS(2, "requeue")) {
			CHECK(futex(line, word, FUTEX_CMP_REQUEUE, 0, INT_MAX, word + 1, 0) >= 0);
			n = futex(line, word + 1, FUTEX_WAKE, 1, 0, 0, 0);
		} else if (IS(2, "op")) {
			n = futex(line, word + 1, FUTEX_WAKE_OP, 1, INT_MAX, word, FUTEX_OP(FUTEX_OP_SET, 0, FUTEX_OP_CMP_EQ, 0));
		} else {
			n = futex(line, word, IS(2, "bitset") ? FUTEX_WAKE_BITSET : FUTEX_WAKE, IS(2, "all") ? INT_MAX : 1, 0, 0, 4);
		}
		CHECK(n >= 0);
		woken += n, most = n > most ? n : most;
		if (!n)
			doze(200);
	}
	certain("%ld, at most %ld at once", woken, IS(2, "all") || IS(2, "op") ? woken : most), varies("%ld", tries);
}

/* abandon SLOT PARTIES: takes the robust mutex for good. */
OPERATION(abandon)
{
	CHECK(!pthread_mutex_lock(&slot_of(line)->robust));
	meet(line);
}

/* inherit SLOT PARTIES: waits for the death of the mutex's owner. */
OPERATION(inherit)
{
	struct slot *s = meet(line);
	certain("%d", pthread_mutex_lock(&s->robust));
	CHECK(!pthread_mutex_consistent(&s->robust) && !pthread_mutex_unlock(&s->robust));
}
