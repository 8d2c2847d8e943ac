/* Just enough of a library for io_uring, so that the cases need none. */
#include "case.h"
#include <linux/io_uring.h>

#define LINK IOSQE_IO_LINK
#define SILENT IOSQE_CQE_SKIP_SUCCESS
#define POINTER(p) ((uintptr_t)(p))
#define LOAD(p) __atomic_load_n(p, __ATOMIC_ACQUIRE)
#define STORE(p, value) __atomic_store_n(p, value, __ATOMIC_RELEASE)

struct ring {
	int fd;
	struct io_uring_params params;
	char *sq, *cq;
	struct io_uring_sqe *requests;
};

#define SQ(r, field) ((unsigned *)((r)->sq + (r)->params.sq_off.field))
#define CQ(r, field) ((unsigned *)((r)->cq + (r)->params.cq_off.field))

static inline int control(struct ring *r, unsigned command, const void *arg, unsigned n)
{
	return syscall(SYS_io_uring_register, r->fd, command, arg, n);
}

static inline void *map_ring(struct ring *r, size_t size, off_t offset)
{
	void *p = mmap(0, size, RW, MAP_SHARED | MAP_POPULATE, r->fd, offset);
	CHECK(p != MAP_FAILED);
	return p;
}

static inline size_t ring_size(struct ring *r) { return r->params.sq_off.array + 4 * r->params.sq_entries; }

/* The cases use what Linux 6.1 has. */
static inline struct ring *new_ring(unsigned entries, unsigned flags)
{
	struct ring *r = map(PAGE, MAP_SHARED, -1);
	int probe = syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){.flags = IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN});
	if (probe < 0 || sizeof(long) < 8)
		SKIP("there is no recent io_uring");
	close(probe);
	r->params.flags = flags;
	CHECK((r->fd = syscall(SYS_io_uring_setup, entries, &r->params)) >= 0);
	r->sq = r->cq = map_ring(r, ring_size(r), IORING_OFF_SQ_RING);
	r->requests = map_ring(r, r->params.sq_entries * sizeof *r->requests, IORING_OFF_SQES);
	return r;
}

static inline void end_ring(struct ring *r)
{
	CHECK(!munmap(r->sq, ring_size(r)) && !munmap(r->requests, r->params.sq_entries * sizeof *r->requests) && !close(r->fd));
}

/* The arguments after the user data are fields of struct io_uring_sqe. */
#define ASK(r, op, data, ...) ask(r, &(struct io_uring_sqe){.opcode = IORING_OP_##op, .user_data = data, __VA_ARGS__})
#define BYTES(p, n) .addr = POINTER(p), .len = n

static inline void ask(struct ring *r, const struct io_uring_sqe *q)
{
	unsigned tail = *SQ(r, tail), last = r->params.sq_entries - 1;
	CHECK(tail - LOAD(SQ(r, head)) <= last);
	r->requests[~tail & last] = *q; /* in reverse, so that the array matters */
	SQ(r, array)[tail & last] = ~tail & last;
	STORE(SQ(r, tail), tail + 1);
}

static inline int enter(struct ring *r, unsigned wanted, unsigned flags, const void *arg, size_t size)
{
	return syscall(SYS_io_uring_enter, r->fd, *SQ(r, tail) - LOAD(SQ(r, head)), wanted, flags, arg, size);
}

static inline int submit(struct ring *r) { return enter(r, 0, 0, 0, 0); }
static inline int await(struct ring *r, unsigned wanted) { return enter(r, wanted, IORING_ENTER_GETEVENTS, 0, 0); }
static inline unsigned ready(struct ring *r) { return LOAD(CQ(r, tail)) - *CQ(r, head); }

/* Takes a completion that must be there. */
static inline struct io_uring_cqe take(struct ring *r)
{
	CHECK(ready(r));
	struct io_uring_cqe c = ((struct io_uring_cqe *)CQ(r, cqes))[*CQ(r, head) & (r->params.cq_entries - 1)];
	STORE(CQ(r, head), *CQ(r, head) + 1);
	return c;
}

static inline struct io_uring_cqe next(struct ring *r)
{
	while (!ready(r))
		CHECK(await(r, 1) >= 0 || errno == EINTR);
	return take(r);
}

#define EXPECT(r, data, result) ({ struct io_uring_cqe c_ = next(r); errno = -c_.res; CHECK(c_.user_data == (data) && c_.res == (result)); c_; })

/* Waits for n completions in any order, and lists their results by user data. */
static inline void gather(struct ring *r, int n, int *results)
{
	while (n--) {
		struct io_uring_cqe c = next(r);
		results[c.user_data] = c.res;
	}
}
