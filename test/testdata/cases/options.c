/* Socket options that write through a pointer in their value. */
#include "case.h"
#include <net/if.h>
#include <netinet/in.h>
#include <linux/netfilter_ipv4/ip_tables.h>

CASE(firewall_is_read_and_replaced)
{
	if (unshare(CLONE_NEWUSER | CLONE_NEWNET))
		SKIP("no network namespace");
	int s = socket(AF_INET, SOCK_RAW, IPPROTO_RAW);
	struct ipt_getinfo info = {"filter"};
	if (getsockopt(s, SOL_IP, IPT_SO_GET_INFO, &info, &(socklen_t){sizeof info}))
		SKIP("no iptables");
	struct ipt_get_entries *old = calloc(1, sizeof *old + info.size);
	*old = (struct ipt_get_entries){"filter", info.size};
	CHECK(!getsockopt(s, SOL_IP, IPT_SO_GET_ENTRIES, old, &(socklen_t){sizeof *old + info.size}));
	see(old->entrytable, info.size);

	struct xt_counters counters[info.num_entries];
	memset(counters, 0xff, sizeof counters);
	struct ipt_replace *new = calloc(1, sizeof *new + info.size);
	*new = (struct ipt_replace){"filter", info.valid_hooks, info.num_entries, info.size, .num_counters = info.num_entries, counters};
	memcpy(new->hook_entry, info.hook_entry, sizeof info.hook_entry);
	memcpy(new->underflow, info.underflow, sizeof info.underflow);
	memcpy(new->entries, old->entrytable, info.size);
	CHECK(!setsockopt(s, SOL_IP, IPT_SO_SET_REPLACE, new, sizeof *new + info.size));
	CHECK(!counters[0].pcnt && !counters[info.num_entries - 1].bcnt);
}
