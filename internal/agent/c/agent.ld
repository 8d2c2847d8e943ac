SECTIONS {
	. = 0x70000000;
	.text : { *(.text.entry) *(.text*) *(.rodata*) }
	ASSERT(. <= 0x70006000, "the agent's code overlaps its stack")
	/DISCARD/ : { *(*) }
}
