package linux

import "golang.org/x/sys/unix"

// Socket options are told apart by their numbers alone, which other levels use too.

// From <linux/netfilter_*/*tables.h> and <linux/sctp.h>.
const (
	ipTablesReplace, arpTablesReplace, bridgeTablesReplace = 64, 96, 128
	bridgeEntries, bridgeFirstEntries                      = 129, 131
	sctpLocalAddresses                                     = 109

	sizeCounter = 16
)

var setOptionCases = cases{
	unix.SO_RCVTIMEO_OLD: fastCase().role(RoleSocketTimeout),
	unix.SO_SNDTIMEO_OLD: fastCase().role(RoleSocketTimeout),
	unix.SO_RCVTIMEO_NEW: fastCase().role(RoleSocketTimeout),
	unix.SO_SNDTIMEO_NEW: fastCase().role(RoleSocketTimeout),
	unix.SO_RCVLOWAT:     tracedCase().role(RoleLowWater),

	ipTablesReplace:     tracedCase(custom(3, tableCounters(84, 88))),
	arpTablesReplace:    tracedCase(custom(3, tableCounters(68, 72))),
	bridgeTablesReplace: tracedCase(custom(3, tableCounters(96, 104))),
}

var getOptionCases = cases{
	unix.SO_GET_FILTER: tracedCase(custom(3, socketFilter), optionLength),
	sctpLocalAddresses: tracedCase(custom(3, wholeOption), optionLength), // the length that it returns leaves out a header
	bridgeEntries:      tracedCase(custom(3, bridgeTable), optionLength),
	bridgeFirstEntries: tracedCase(custom(3, bridgeTable), optionLength),
}

// optionLength is listed apart from the value because a program may ask for
// the size alone, with a null value. It gets the answer along with ERANGE.
var optionLength = fixed(4, sizeInt).always()

func wholeOption(m Memory, args Args) []Range { return buffer(args[3], peekUint(m, args[4], sizeInt)) }

// socketFilter finds the value of SO_GET_FILTER, whose length counts instructions.
func socketFilter(m Memory, args Args) []Range {
	if int32(args[1]) != unix.SOL_SOCKET {
		return wholeOption(m, args)
	}
	return buffer(args[3], peekUint(m, args[4], sizeInt)*sizeSockFilter)
}

// tableCounters finds the counters of a netfilter table's rules, given where the option's value has their number and address.
func tableCounters(count, pointer uint64) func(Memory, Args) []Range {
	return func(m Memory, args Args) []Range {
		if level := int32(args[1]); level != unix.SOL_IP && level != unix.SOL_IPV6 {
			return nil
		}
		return buffer(peekUint(m, args[3]+pointer, sizeLong), peekUint(m, args[3]+count, sizeInt)*sizeCounter)
	}
}

// bridgeTable finds the rules and counters that a struct ebt_replace points to.
func bridgeTable(m Memory, args Args) []Range {
	const size, entries = 40, 112
	if int32(args[1]) != unix.SOL_IP {
		return wholeOption(m, args)
	}
	rules := buffer(peekUint(m, args[3]+entries, sizeLong), peekUint(m, args[3]+size, sizeInt))
	return append(rules, setOptionCases[bridgeTablesReplace].Out[0].Find(m, args)...)
}
