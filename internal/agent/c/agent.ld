SECTIONS {
	. = base;
	.text : { *(.text.entry) *(.text*) *(.rodata*) }
	ASSERT(. <= base + 0x6000, "the agent's code overlaps its stack")
	/DISCARD/ : { *(*) }
}
