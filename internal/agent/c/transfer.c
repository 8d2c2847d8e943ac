/* Tells how much a call would wait to send, or to receive. */
#include "agent.h"
#include "record.h"

enum { SYS_WRITEV = 20, SYS_SENDTO = 44, SYS_RECVFROM, SYS_SENDMSG, MSG_DONTWAIT = 0x40, MSG_WAITALL = 0x100, MOST_IOVECS = 1024 };

static u64 sum_iovecs(const volatile u64 *list, u64 count)
{
	u64 sum = 0;
	while (count && count <= MOST_IOVECS)
		sum += list[2 * --count + 1];
	return sum;
}

u64 bytes_to_move(const struct rule *rule, u64 nr, const u64 *args)
{
	const volatile u64 *header = (const u64 *)args[1];
	if (rule->block != WRITE)
		return nr == SYS_RECVFROM && (args[3] & (MSG_WAITALL | MSG_DONTWAIT)) == MSG_WAITALL ? args[2] : 0;
	switch (nr) {
	case SYS_WRITEV:
		return sum_iovecs(header, args[2]);
	case SYS_SENDMSG:
		return args[2] & MSG_DONTWAIT ? 0 : sum_iovecs((const u64 *)header[2], header[3]);
	case SYS_SENDTO:
		return args[3] & MSG_DONTWAIT ? 0 : args[2];
	}
	return args[2];
}
