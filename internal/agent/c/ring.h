/* What the agent and the recorder both know of an io_uring. ring.go mirrors these structures, and describes them. */

enum { SQ_VIEW, CQ_VIEW, REQUESTS_VIEW, NUM_VIEWS };
enum { SQ_HEAD, SQ_FLAGS, SQ_DROPPED, CQ_OVERFLOW, CQ_TAIL, NUM_WORDS };
enum { SLOT_UNUSED, SLOT_BUFFER, SLOT_GROUP, SLOT_CLOSE, SLOT_WRITE, SLOT_WRITE_REGISTERED, SLOT_RECORDER };
enum { OP_PLAIN = 1, OP_SENDS, OP_RECEIVES, OP_RECEIVES_FIXED, OP_ACCEPTS, OP_PROVIDES, OP_CLOSES, OP_TIMES, OP_WRITES, OP_OPENS };
enum { MOST_FILLED = 64 << 20, NUM_WRITABLE = 256 };
enum { NUM_OPERATIONS = 64, NUM_GROUPS = 8, NUM_REGISTERED = 1 << 14, NUM_SLOTS = 1 << 18, NUM_PROVIDED = 1 << 16 };

struct word {
	u32 offset, shown;
};

struct window {
	u64 start, end, shift;
};

struct group {
	u64 user, live;
	u32 entries;
	u16 id, tail;
};

struct provided {
	u64 user, live;
	u32 len;
	u8 lent;
};

struct slot {
	u64 token, user_data, user, live;
	u32 len;
	u8 kind, group;
};

struct ring_rule {
	u16 kind, ioprio;
	u32 op_flags;
};

struct ring {
	struct ring *next;
	u64 dev, ino, serial, filled;
	struct range views[NUM_VIEWS];
	u64 real, real_requests;
	u32 sq_entries, cq_entries, request_size, completion_size;
	u32 sq_tail, sq_array, cq_head, cq_flags, completions;
	struct word words[NUM_WORDS];
	u32 tid, index;
	u32 free, nslots, nwindows, ngroups;
	u8 mapped, careful, drains, counts, knows_writable, holds_files;
	struct ring_rule operations[NUM_OPERATIONS];
	struct group groups[NUM_GROUPS];
	u64 writable[NUM_WRITABLE];
	struct window windows[256];
	struct range registered[NUM_REGISTERED];
	struct slot slots[NUM_SLOTS];
	struct provided provided[NUM_GROUPS][NUM_PROVIDED];
};
_Static_assert(sizeof(struct ring) == 0x1642398, "ring.go");

/* These three are from <linux/io_uring.h>. */
struct request {
	u8 opcode, flags;
	u16 ioprio;
	u32 fd;
	u64 offset, addr;
	u32 len, op_flags;
	u64 user_data;
	u16 buffer, personality;
	u32 file_index;
	u64 addr3, attrs;
};

struct completion {
	u64 user_data;
	int result;
	u32 flags;
};

struct ring_buffer {
	u64 addr;
	u32 len;
	u16 id, tail; /* only the first has the tail */
};
