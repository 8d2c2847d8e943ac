"""Prints the table of instructions for the CPython that runs it: python3.12 list.py >3.12.txt

A line has a name, the number of cache words, the direction of a jump or 0, and the
opcodes of the instruction and of the forms that replace it while a program runs.
"""

import dis
import opcode

numbers: dict[str, int] = dis._all_opmap
for name, number in sorted(opcode.opmap.items()):
    if number > 255 or name.startswith("INSTRUMENTED_"):
        continue
    sizes = opcode._inline_cache_entries
    caches: int = sizes.get(name, 0) if isinstance(sizes, dict) else sizes[number]
    jump: int = 0 if number not in opcode.hasjrel else -1 if "BACKWARD" in name else 1
    forms: list[str] = [name, *opcode._specializations.get(name, []), "INSTRUMENTED_" + name]
    print(name, caches, jump, *(numbers[form] for form in forms if form in numbers))
