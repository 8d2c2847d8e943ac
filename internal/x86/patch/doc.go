// Package patch finds, moves and encodes x86-64 instructions. It works on bytes
// alone and never touches a process. Changing a byte that is not the instruction
// we take it for corrupts the user's program, so whatever is in doubt is left out.
//
// A site is an instruction whose result the recorder must see. A detour is a jump
// written over what precedes a site, which leaves the site itself in place. A pun,
// as in "instruction punning", is a jump whose displacement doubles as invalid
// opcodes, so that a branch to an instruction that the jump overlaps will trap.
package patch
